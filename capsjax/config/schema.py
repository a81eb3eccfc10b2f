"""Every config key. The defaults, the checks, `--help` and docs/config.md all come from here.

A key of `model` that is unset leaves the network or its rule its own default. If you change what a
key's default does, give older runs the old value in `runs/old_formats`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ml_collections import ConfigDict, config_dict

from capsjax.config.checks import (
    AMOUNT,
    BLOCKS,
    COUNT,
    COUNTS,
    FRACTION,
    POSITIVE,
    SHARE,
    SIZE,
    SWITCH,
    TEXT,
    UNIT,
    WINDOW,
    WINDOWS,
    Check,
    one_of,
    whole,
)

Condition = tuple[Callable[[ConfigDict], bool], str]  # a test, and the words for its failure


class Key(NamedTuple):
    """A key whose default is None may be unset.

    Attributes:
      applies: when the key has an effect. Setting it at other times is an error.
      free_on_resume: whether a run may go on with another value.
    """

    default: Any
    check: Check
    doc: str
    applies: Condition | None = None
    free_on_resume: bool = False


def _when(key: str, value: str) -> Condition:
    return lambda config: config[key] == value, f"unless {key} is {value}"


def _free(default: Any, check: Check, doc: str, applies: Condition | None = None) -> Key:
    return Key(default, check, doc, applies, free_on_resume=True)


_COSINE, _EXPONENTIAL = _when("schedule.name", "cosine"), _when("schedule.name", "exponential")
_AFFINE, _MARGIN = _when("scene.name", "affine"), _when("model.loss", "margin")
_SPREAD = _when("model.loss", "spread")
_NAMED: Condition = lambda config: config.data.path is None, "when data.path is set"
_PATH: Condition = lambda config: config.data.path is not None, "unless data.path is set"
_SIGNALS: Condition = lambda config: config.data.signals, "unless data.signals is set"
_IMAGES: Condition = lambda config: not config.data.signals, "on signals"
_UNSIZED: Condition = (
    lambda config: config.data.image_size is None and not config.data.signals,
    "on signals, or when data.image_size is set",
)
_SCENE: Condition = lambda config: config.scene.name is not None, "unless scene.name is set"
_FOLDS: Condition = lambda config: config.data.folds is not None, "unless data.folds is set"
_NO_FOLDS: Condition = lambda config: config.data.folds is None, "when data.folds is set"
_TUNED: Condition = lambda config: bool(config.model.fine_tune), "unless model.fine_tune is set"
_WATCHED: Condition = (
    lambda config: config.keep_best or config.patience is not None,
    "unless keep_best or patience is set",
)
_DECODER: Condition = (
    lambda config: config.loss.reconstruction_weight != 0,
    "when loss.reconstruction_weight is 0",
)

# fmt: off
SECTIONS: dict[str, dict[str, Key]] = {
    "Training": {
        "task": Key(None, TEXT, "`classification`, `multi_label`, [`regression`](regression.md) or [`segmentation`](segmentation.md); unset, the labels decide"),
        "seed": Key(0, whole(0), "of the weights, the order of the images and the augmentation"),
        "batch_size": Key(128, COUNT, "over all devices"),
        "accumulate_steps": Key(1, COUNT, "computes each batch in this many pieces, to save memory"),
        "num_epochs": _free(None, POSITIVE, "the run's length, in passes over the training images"),
        "num_steps": _free(None, COUNT, "the run's length, in batches"),
        "learning_rate": Key(1e-3, POSITIVE, "at its peak"),
        "optimiser.name": Key("adam", one_of("adam", "muon"), "or `muon`, which makes each convolution's update nearly orthogonal, at the size of Adam's, and leaves the other weights to Adam"),
        "optimiser.weight_decay": Key(0.0, AMOUNT, "of the convolutions' kernels, as in AdamW"),
        "optimiser.backbone_rate": Key(0.02, SHARE, "the share of the learning rate at which a pretrained backbone is fine-tuned", _TUNED),
        "schedule.name": Key("cosine", one_of("cosine", "exponential", "constant"), "or `exponential`, or `constant`"),
        "schedule.warmup_fraction": Key(0.05, FRACTION, "of the run, for `cosine`", _COSINE),
        "schedule.decay_rate": Key(0.96, POSITIVE, "the factor of `exponential`", _EXPONENTIAL),
        "schedule.decay_steps": Key(2000, COUNT, "the steps over which that factor applies", _EXPONENTIAL),
        "schedule.minimum": Key(1e-6, AMOUNT, "the least rate of `exponential`", _EXPONENTIAL),
        "precision": _free(None, one_of("default", "high", "highest"), "of [float32 products](devices.md#precision): `default`, `high` or `highest`; unset, JAX's own setting"),
        "init_from": Key(None, TEXT, "a run whose weights to start from"),
        "keep_best": Key(False, SWITCH, "tests and loads the weights of the [best validation](runs.md#keeping-the-best-and-stopping-early), and not the last"),
        "patience": Key(None, COUNT, "stops after this many validations in a row that are not the best"),
        "best_by": Key(None, TEXT, "the metric for `keep_best` and `patience`: `loss`, or a figure such as `auc`; unset, accuracy, RMSE or Dice", _WATCHED),
        "log_every_steps": _free(10, COUNT, "between lines of metrics"),
        "eval_every_steps": _free(None, COUNT, "unset, about once an epoch, and more often in a short run"),
        "checkpoint_every_steps": _free(None, COUNT, "unset, every 45 seconds"),
    },
    "Data": {
        "data.name": _free(None, TEXT, "a tensorflow-datasets name, or `mnist_sample`", _NAMED),
        "data.path": _free(None, TEXT, "[a folder or file](data.md) to read in its place"),
        "data.path_column": Key(None, TEXT, "of a CSV, with the image files; unset, by [its usual names](data.md#csv-files)", _PATH),
        "data.label_column": Key(None, TEXT, "of a CSV, with the classes or the targets, as in `a,b`; without a header, `first` or `last`", _PATH),
        "data.split_column": Key(None, TEXT, "of a CSV, with train, val or test", _PATH),
        "data.group_column": Key(None, TEXT, "of a CSV or an `.npz`, with what must stay in one split, such as a patient; `none` for no groups; unset, [any repeated ID](data.md#groups)", _PATH),
        "data.group_folders": Key(None, one_of("inner", "outer", "none"), "`inner` for `CLASS/GROUP/image`, `outer` for `GROUP/CLASS/image`, or `none`; unset, [numbered folders](data.md#groups) are groups", _PATH),
        "data.header": Key(None, SWITCH, "whether a table's first line names its columns; unset, [the table shows it](signals.md#tables)", _PATH),
        "data.decimal_mark": Key(None, one_of("point", "comma"), "of a table's numbers, `point` or `comma`; unset, the numbers show it", _PATH),
        "data.pages": Key(None, one_of("first", "channels"), "of a TIFF file with several, or a NIfTI file with a fourth axis: `first` reads one and `channels` stacks them all", _PATH),
        "data.signals": Key(False, SWITCH, "reads arrays and tables as [signals](signals.md)"),
        "data.volumes": Key(False, SWITCH, "reads NIfTI files and arrays as [volumes](volumes.md)"),
        "data.patches": Key(None, SWITCH, "trains on [patches](segmentation.md#size) of `data.image_size` at the images' own scale; unset, if shrinking would damage the masks"),
        "data.signal_columns": Key(None, TEXT, "of a table, with the samples: `FIRST:LAST` or `all`; unset, [those with numbered names](signals.md#tables)", _PATH),
        "data.ignore_label": Key(None, TEXT, "the value in [masks](segmentation.md#masks), such as `255` or `#e0e0c0`, of pixels that do not count, or `none`; unset, 255 beside numbered classes"),
        "data.background": Key(None, TEXT, "the class in masks that Dice and IoU leave out, or `none`; unset, [the masks show it](segmentation.md#masks)"),
        "data.smoothed": Key(None, SWITCH, "whether values on the edges of masks come from smoothing, and are no classes; unset, the masks show it"),
        "data.mask_folder": Key(None, TEXT, "the name of the folders that hold the true masks; unset, by [its usual names](segmentation.md#layouts)", _PATH),
        "data.mask_orientation": Key(None, one_of("upright", "stored"), "whether masks were drawn on images after their EXIF rotation, `upright`, or before it, `stored`", _PATH),
        "data.image_size": Key(None, SIZE, "a side, or height and width; for signals, a length; for volumes, a side or three; unset, from the training images"),
        "data.max_side": Key(None, COUNT, "in place of that: images keep their size, unless their longer side is above this", _UNSIZED),
        "data.channels": Key(None, COUNT, "unset, from the training images"),
        "data.test_fraction": Key(0.15, FRACTION, "to hold out, if the data has no test split", _NO_FOLDS),
        "data.validation_fraction": Key(0.1, FRACTION, "of the rest, if it has no validation split"),
        "data.folds": Key(None, whole(2), "cuts the training images into this many [folds](sweeps.md#cross-validation), and tests on one"),
        "data.fold": Key(0, whole(0), "which one, counted from 0", _FOLDS),
        "data.train_fraction": Key(1.0, SHARE, "trains on this share of each class, and at least one image"),
        "data.split_seed": Key(0, whole(0), "of both cuts and of that share; `seed` does not move them"),
        "data.balanced": Key(None, SWITCH, "draws classes evenly; unset, if one class has over 3 times the images of another"),
        "data.positive_class": Key(None, TEXT, "of two classes, the one that sensitivity and F1 are of; unset, the second"),
        "data.stereo": Key(False, SWITCH, "adds smallNORB's second image as a channel", _NAMED),
        "augment.shift": Key(2, whole(0), "the most pixels or samples each way"),
        "augment.slide": Key(0.0, FRACTION, "adds this share of a signal's length to that", _SIGNALS),
        "augment.rotate": Key(0.0, AMOUNT, "the most degrees each way", _IMAGES),
        "augment.zoom": Key(0.0, FRACTION, "the largest change of size, or of a signal's duration, as a fraction"),
        "augment.stretch": Key(0.0, FRACTION, "the largest change of width alone, as a fraction", _IMAGES),
        "augment.brightness": Key(0.0, UNIT, "the largest offset, as a share of white, or for [floats](spectra.md), in standard deviations"),
        "augment.contrast": Key(0.0, UNIT, "the largest change, as a fraction"),
        "augment.noise": Key(0.0, AMOUNT, "the standard deviation of noise on each value, in the same units as brightness"),
        "augment.erase": Key(0.0, FRACTION, "the largest side of a box that is blanked out, as a share of the image's or the signal's"),
        "augment.flip": Key(False, SWITCH, "left to right, or back in time"),
        "augment.fill": Key("zero", one_of("zero", "edge"), "what comes into view at the border; or `edge`"),
    },
    "Scenes": {
        "scene.name": Key(None, one_of("overlap", "affine", "crop"), "`overlap`, `affine` or `crop`"),
        "scene.side": Key(None, COUNT, "of the square canvas or crop", _SCENE),
        "scene.rotate": Key(20.0, AMOUNT, "the most degrees either way, for `affine`", _AFFINE),
        "scene.shear": Key(0.2, FRACTION, "the most either way on each axis, for `affine`", _AFFINE),
        "scene.zoom": Key(0.2, FRACTION, "the most either way on each axis, for `affine`", _AFFINE),
    },
    "Loss": {
        "model.loss": Key(None, TEXT, "`margin`, `spread`, `cross_entropy` or `binary_cross_entropy`; for masks, also `dice`; for regression, `squared_error` or `absolute_error`; or [your own](extending.md#a-loss); unset, the one that suits the task, the network and its rule"),
        "loss.for_one_class": Key(None, one_of("margin", "spread", "cross_entropy"), "stands in for an unset `model.loss` if each example has one class, so that a config can serve other tasks too"),
        "loss.m_plus": Key(0.9, UNIT, "the margin loss's m⁺", _MARGIN),
        "loss.m_minus": Key(0.1, UNIT, "its m⁻", _MARGIN),
        "loss.absent_weight": Key(0.5, AMOUNT, "its λ", _MARGIN),
        "loss.spread_start": Key(0.2, UNIT, "the spread loss's first margin, which rises linearly", _SPREAD),
        "loss.spread_end": Key(0.9, UNIT, "its margin at the end of the run", _SPREAD),
        "loss.reconstruction_weight": Key(None, AMOUNT, "times the squared error summed over pixels; unset, 0.0005 × 784 / pixels, or a sixteenth of that for floats; 0 removes the decoder"),
    },
    "Model": {
        "model.name": Key("capsnet", TEXT, "one of the [networks](networks.md), or [your own](extending.md#a-network)"),
        "model.routing": Key(None, TEXT, "one of the [rules](routing.md), or [your own](extending.md#a-rule)"),
        "model.backbone": Key(None, TEXT, "in place of the network's convolutions, a [pretrained one](photos.md#backbones): `resnet18`, `resnet50` or `dinov2_small`; or [your own](extending.md#a-backbone)"),
        "model.backbone_weights": _free(None, TEXT, "a pretrained backbone's `model.safetensors`; unset, it is downloaded"),
        "model.fine_tune": Key(None, BLOCKS, "how many of its last blocks learn, or `all`"),
        "model.backbone_dtype": Key(None, one_of("float32", "bfloat16"), "in which a pretrained backbone computes; unset, `model.dtype`"),
        "model.feature_grid": Key(None, COUNT, "averages the map of a backbone, or of the blocks of `deep` and `linear`, down to at most this many rows and columns"),
        "model.feature_dropout": Key(None, FRACTION, "the share of that map's channels that each step drops"),
        "model.num_iterations": Key(None, COUNT, "for the rules that iterate"),
        "model.leaky": Key(None, SWITCH, "as in `capsjax.routing`"),
        "model.stop_gradient": Key(None, SWITCH, "as in `capsjax.routing`"),
        "model.routing_bias": Key(None, SWITCH, "learns the bias of `capsjax.routing`"),
        "model.stem_channels": Key(None, COUNTS, "3x3 stride-2 convolutions ahead of all else; unset, enough for the image size"),
        "model.conv_channels": Key(None, COUNT, "of Conv1"),
        "model.conv_kernel": Key(None, WINDOW, "of Conv1. Any kernel or stride may be rows and columns, as in `9x1`"),
        "model.conv_stride": Key(None, WINDOW, "of Conv1"),
        "model.primary_types": Key(None, COUNT, "primary capsules at each position"),
        "model.primary_dim": Key(None, COUNT, "numbers in a primary capsule"),
        "model.primary_kernel": Key(None, WINDOW, "of PrimaryCaps"),
        "model.primary_stride": Key(None, WINDOW, "of PrimaryCaps"),
        "model.normalise_primary": Key(None, SWITCH, "keeps PrimaryCaps from [saturating](data.md#if-a-run-collapses)"),
        "model.share_weights": Key(None, SWITCH, "gives all positions of a primary type [the same W](networks.md#sharing-w) in the class layer"),
        "model.capsule_types": Key(None, COUNTS, "of each convolutional capsule layer of `matrix`"),
        "model.cnn_channels": Key(None, COUNTS, "of the convolutions of `cnn`"),
        "model.cnn_widths": Key(None, COUNTS, "of the hidden layers of `cnn`"),
        "model.block_channels": Key(None, COUNTS, "of each convolution of `deep` and `linear`"),
        "model.block_kernels": Key(None, WINDOWS, "of the same; or pairs, as in `(7,1),(5,1)`"),
        "model.block_strides": Key(None, WINDOWS, "of the same"),
        "model.pooled_blocks": Key(None, COUNTS, "those of the same, counted from 1, that are max-pooled to half their size"),
        "model.narrow": Key(None, SWITCH, "sizes `segcaps` and `unet` for a CPU"),
        "model.standardise": Key(None, SWITCH, "gives each image a mean of 0 and a variance of 1, inside the model"),
        "model.padding": Key(None, one_of("VALID", "SAME"), "`VALID` or `SAME`"),
        "model.class_dim": Key(None, COUNT, "numbers in a class capsule; in `matrix`, in every pose, and a square"),
        "model.decoder_widths": Key(None, COUNTS, "of the decoder's hidden layers", _DECODER),
        "model.decoder_max_side": Key(None, COUNT, "a larger image is drawn at this size and enlarged", _DECODER),
        "model.official_init": Key(None, SWITCH, "the initial weights and PrimaryCaps scaling of the authors' code"),
        "model.fast": Key(None, SWITCH, "`false` takes the plain path, in place of the [fast one](performance.md)"),
        "model.dtype": Key(None, one_of("float32", "bfloat16"), "in which the network computes: `float32` or `bfloat16`"),
    },
}
# fmt: on
KEYS = {name: key for section in SECTIONS.values() for name, key in section.items()}
# The keys under these belong to their owners, which declare them as fields.
OPEN_GROUPS = {
    "model.options": "any field of the network",
    "model.routing_options": "any field of the routing rule",
}


class Options(ConfigDict):
    """A group that takes new keys, even inside a locked config."""

    def lock(self) -> "Options":
        return self


def default_config() -> ConfigDict:
    """Gives the paper's network with no data named. docs/config.md explains each key."""
    config = ConfigDict()
    for name, key in KEYS.items():
        group, _, last = name.rpartition(".")
        if group and group not in config:
            config[group] = ConfigDict()
        loose = key.default is None or key.check.kind is object  # the default shows no one type
        value = config_dict.FieldReference(key.default, key.check.kind) if loose else key.default
        (config[group] if group else config)[last] = value
    for name in OPEN_GROUPS:
        config.model[name.removeprefix("model.")] = Options(type_safe=False)
    return config.lock()
