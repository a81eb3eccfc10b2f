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
_FLIPPED: Condition = lambda config: config.augment.flip, "unless augment.flip is set"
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
        "task": Key(None, TEXT, "What to predict: `classification`, `multi_label`, [`regression`](signals.md#regression) or [`segmentation`](segmentation.md). If unset, the labels decide."),
        "seed": Key(0, whole(0), "Seeds the first weights, the order of the examples and the augmentation."),
        "batch_size": Key(128, COUNT, "The examples in one training step, over all devices together."),
        "accumulate_steps": Key(1, COUNT, "Computes each batch in this many pieces, to save memory."),
        "num_epochs": _free(None, POSITIVE, "The length of the run, in passes over the training split."),
        "num_steps": _free(None, COUNT, "The length of the run, in batches."),
        "learning_rate": Key(1e-3, POSITIVE, "The learning rate at the peak of its schedule."),
        "optimiser.name": Key("adam", one_of("adam", "muon"), "`adam` or `muon`. Muon makes each convolution's update nearly orthogonal, at the size of Adam's, and leaves the other weights to Adam."),
        "optimiser.weight_decay": Key(0.0, AMOUNT, "The weight decay of the convolutions' kernels, as in AdamW."),
        "optimiser.average_fraction": Key(0.0, FRACTION, "Ends the run at the mean of its weights over this last share of its steps, which evens out the noise of single steps."),
        "optimiser.backbone_rate": Key(0.02, SHARE, "The share of the learning rate at which a pretrained backbone is fine-tuned.", _TUNED),
        "schedule.name": Key("cosine", one_of("cosine", "exponential", "constant"), "How the learning rate changes: `cosine`, `exponential` or `constant`."),
        "schedule.warmup_fraction": Key(0.05, FRACTION, "The share of the run in which `cosine` rises to its peak.", _COSINE),
        "schedule.decay_rate": Key(0.96, POSITIVE, "The factor by which `exponential` multiplies the learning rate.", _EXPONENTIAL),
        "schedule.decay_steps": Key(2000, COUNT, "The number of steps over which `exponential` applies its factor once.", _EXPONENTIAL),
        "schedule.minimum": Key(1e-6, AMOUNT, "The lowest learning rate of `exponential`.", _EXPONENTIAL),
        "precision": _free(None, one_of("default", "high", "highest"), "How exactly an accelerator [multiplies float32 numbers](runs.md#precision): `default`, `high` or `highest`. If unset, JAX's own setting holds."),
        "init_from": Key(None, TEXT, "A run folder whose weights the new run starts from."),
        "keep_best": Key(False, SWITCH, "Tests and loads the weights of the [best validation](runs.md#keeping-the-best-weights-and-stopping-early), in place of the last weights."),
        "patience": Key(None, COUNT, "Stops after this many validations in a row that are not the best."),
        "best_by": Key(None, TEXT, "The metric for `keep_best` and `patience`, such as `loss` or `auc`. If unset, it is accuracy, RMSE or Dice.", _WATCHED),
        "log_every_steps": _free(10, COUNT, "The steps between two lines of the log."),
        "eval_every_steps": _free(None, COUNT, "The steps between validations. If unset, they come about once an epoch, and more often in a short run."),
        "checkpoint_every_steps": _free(None, COUNT, "The steps between checkpoints. If unset, one is saved every 45 seconds."),
    },
    "Data": {
        "data.name": _free(None, TEXT, "A data set of tensorflow-datasets, or `mnist_sample`.", _NAMED),
        "data.path": _free(None, TEXT, "[A folder or file](data.md), or [a plan](data.md#the-plan), to read in place of a named data set."),
        "data.path_column": Key(None, TEXT, "The CSV column that lists the files, or one for each channel, as in `t1,t2`. If unset, [its header](data.md#csv-files) shows it.", _PATH),
        "data.label_column": Key(None, TEXT, "The CSV column of the classes or targets, or several, as in `a,b`. Without a header, give `first` or `last`.", _PATH),
        "data.split_column": Key(None, TEXT, "The CSV column that says train, val or test.", _PATH),
        "data.group_column": Key(None, TEXT, "The CSV column or `.npz` array of what must stay in one split, such as a patient, or `none`. If unset, it is [any repeated ID](data.md#groups).", _PATH),
        "data.group_folders": Key(None, one_of("inner", "outer", "none"), "`inner` for `CLASS/GROUP/image`, `outer` for `GROUP/CLASS/image`, or `none`. If unset, [numbered folders](data.md#groups) are groups.", _PATH),
        "data.group_pattern": Key(None, TEXT, "A regular expression that finds the [group](data.md#groups) in a file's name. If it has brackets, the group is what the first pair matches.", _PATH),
        "data.header": Key(None, SWITCH, "Whether a table's first line names its columns. If unset, [the table shows it](signals.md#tables).", _PATH),
        "data.decimal_mark": Key(None, one_of("point", "comma"), "Whether a table's numbers have a decimal `point` or `comma`. If unset, the numbers show it.", _PATH),
        "data.pages": Key(None, one_of("first", "channels"), "For a TIFF file of several pages or a NIfTI file of four axes, `first` reads one, and `channels` stacks them all.", _PATH),
        "data.signals": Key(False, SWITCH, "Reads arrays and tables as [signals](signals.md)."),
        "data.volumes": Key(False, SWITCH, "Reads scans and arrays as [volumes](segmentation.md#volumes)."),
        "data.patches": Key(None, SWITCH, "Trains a segmentation on [patches](segmentation.md#large-images) of `data.image_size`, at the images' own scale. If unset, it does so when shrinking would damage the masks."),
        "data.signal_columns": Key(None, TEXT, "The columns of a table that hold a signal's samples: `FIRST:LAST` or `all`. If unset, they are [those with numbered names](signals.md#tables).", _PATH),
        "data.ignore_label": Key(None, TEXT, "The value of the pixels in [masks](segmentation.md#masks) that do not count, such as `255` or `#e0e0c0`, or `none`. If unset, it is 255 when the other classes are small numbers."),
        "data.background": Key(None, TEXT, "The class in masks that Dice and IoU leave out, or `none`. If unset, [the masks show it](segmentation.md#masks)."),
        "data.smoothed": Key(None, SWITCH, "Whether the values on the edges of masks come from smoothing, and so are not classes. If unset, the masks show it."),
        "data.instances": Key(None, SWITCH, "Whether masks number each object, so that every value but 0 is one class. If unset, masks that look so are asked about."),
        "data.mask_folder": Key(None, TEXT, "The name of the folders that hold the true masks. If unset, [the usual names](segmentation.md#layouts) are tried.", _PATH),
        "data.mask_orientation": Key(None, one_of("upright", "stored"), "`upright` if the masks were drawn after their images' EXIF rotation, and `stored` if before.", _PATH),
        "data.image_size": Key(None, SIZE, "The size that inputs are resized to: one side, or each side, or a signal's length. If unset, it is chosen from the training split."),
        "data.max_side": Key(None, COUNT, "In place of `data.image_size`, shrinks only the images whose longer side is above this.", _UNSIZED),
        "data.channels": Key(None, COUNT, "The number of channels. If unset, it is that of the training images."),
        "data.scaling": Key(None, one_of("full", "clip", "each", "shared"), "Answers a question about [scaling](data.md#how-values-are-scaled). `full` keeps values that lie far from all others, and `clip` cuts them off. `each` standardises each volume on its own, and `shared` all alike."),
        "data.test_fraction": Key(0.15, FRACTION, "The share that is held out for testing, if the data has no test split.", _NO_FOLDS),
        "data.validation_fraction": Key(0.1, FRACTION, "The share of the rest that is held out for validation, if the data has no validation split."),
        "data.folds": Key(None, whole(2), "Divides the training examples into this many [folds](sweeps.md#cross-validation), and tests on one."),
        "data.fold": Key(0, whole(0), "The fold to test on, counted from 0.", _FOLDS),
        "data.train_fraction": Key(1.0, SHARE, "Trains on only this share of each class, and on at least one example of it."),
        "data.split_seed": Key(0, whole(0), "Seeds the splits and `data.train_fraction`. `seed` does not change them."),
        "data.balanced": Key(None, SWITCH, "Draws every class equally often in training. If unset, it does so when one class has over 3 times the examples of another."),
        "data.positive_class": Key(None, TEXT, "Of two classes, the one that sensitivity and F1 refer to. If unset, both are given by name."),
        "data.stereo": Key(False, SWITCH, "Adds the image of smallNORB's second camera as a channel.", _NAMED),
        "augment.shift": Key(2, whole(0), "The largest random shift each way, in pixels or samples."),
        "augment.slide": Key(0.0, FRACTION, "Adds this share of a signal's length to `augment.shift`.", _SIGNALS),
        "augment.rotate": Key(0.0, AMOUNT, "The largest random rotation each way, in degrees.", _IMAGES),
        "augment.zoom": Key(0.0, FRACTION, "The largest random change of an image's size or a signal's duration, as a fraction."),
        "augment.brightness": Key(0.0, UNIT, "The largest random offset, as a share of white, or for [standardised data](data.md#how-values-are-scaled), in standard deviations."),
        "augment.contrast": Key(0.0, UNIT, "The largest random change of contrast, as a fraction."),
        "augment.noise": Key(0.0, AMOUNT, "The standard deviation of the noise on each value, in the units of `augment.brightness`."),
        "augment.erase": Key(0.0, FRACTION, "The largest side of a random box that is blanked out, as a share of the input's side."),
        "augment.flip": Key(False, SWITCH, "Mirrors half of the images from left to right, or reverses half of the signals."),
        "augment.classes_only": Key(False, SWITCH, "Keeps the config's own augmentation from a regression, whose target it might change. An override still applies."),
        "augment.fill": Key("zero", one_of("zero", "edge"), "What comes into view at the border: `zero`, or `edge` to repeat the nearest pixel."),
    },
    "Scenes": {
        "scene.name": Key(None, one_of("overlap", "affine", "crop"), "The kind of scene: `overlap`, `affine` or `crop`."),
        "scene.side": Key(None, COUNT, "The side of the square canvas or crop, in pixels.", _SCENE),
        "scene.rotate": Key(20.0, AMOUNT, "The largest rotation each way under `affine`, in degrees.", _AFFINE),
        "scene.shear": Key(0.2, FRACTION, "The largest shear along each axis under `affine`.", _AFFINE),
        "scene.zoom": Key(0.2, FRACTION, "The largest change of size along each axis under `affine`, as a fraction.", _AFFINE),
    },
    "Loss": {
        "model.loss": Key(None, TEXT, "`margin`, `spread`, `cross_entropy` or `binary_cross_entropy`. Masks also take `dice`, and a regression takes `squared_error` or `absolute_error`. It may be [your own](extending.md#a-loss). If unset, it is the one that suits the task, the network and its rule."),
        "loss.for_one_class": Key(None, one_of("margin", "spread", "cross_entropy"), "The loss to use if `model.loss` is unset and each example has one class. Other tasks ignore it, so one config can serve them all."),
        "loss.m_plus": Key(0.9, UNIT, "The score that the margin loss asks the true class to reach, m⁺.", _MARGIN),
        "loss.m_minus": Key(0.1, UNIT, "The score that the margin loss asks other classes to stay below, m⁻.", _MARGIN),
        "loss.absent_weight": Key(0.5, AMOUNT, "The weight of those other classes in the margin loss, λ.", _MARGIN),
        "loss.spread_start": Key(0.2, UNIT, "The spread loss's margin at the start of the run. It rises linearly.", _SPREAD),
        "loss.spread_end": Key(0.9, UNIT, "The spread loss's margin at the end of the run.", _SPREAD),
        "loss.reconstruction_weight": Key(None, AMOUNT, "The weight of the decoder's squared error, summed over pixels. 0 removes the decoder. If unset, it is the paper's 0.0005 scaled by 784 / pixels, or a sixteenth of that for standardised data."),
    },
    "Model": {
        "model.name": Key("capsnet", TEXT, "One of the [networks](capsules.md#networks), or [your own](extending.md#a-network)."),
        "model.routing": Key(None, TEXT, "One of the [routing rules](capsules.md#routing-rules), or [your own](extending.md#a-rule)."),
        "model.backbone": Key(None, TEXT, "Replaces the network's convolutions with a [pretrained backbone](data.md#photos-and-scans), `resnet18`, `resnet50` or `dinov2_small`, or with [your own](extending.md#a-backbone)."),
        "model.backbone_weights": _free(None, TEXT, "The path of a pretrained backbone's `model.safetensors`. If unset, the file is downloaded."),
        "model.fine_tune": Key(None, BLOCKS, "How many of a pretrained backbone's last blocks learn, or `all`."),
        "model.backbone_dtype": Key(None, one_of("float32", "bfloat16"), "The type in which a pretrained backbone computes. If unset, it is `model.dtype`."),
        "model.feature_grid": Key(None, COUNT, "Averages the feature map of a backbone, or of `deep` and `linear`, down to at most this many rows and columns."),
        "model.feature_dropout": Key(None, FRACTION, "The share of that feature map's channels that each training step drops."),
        "model.num_iterations": Key(None, COUNT, "The number of routing iterations, for the rules that iterate."),
        "model.leaky": Key(None, SWITCH, "Lets a child in dynamic routing withhold some of its output from every parent."),
        "model.stop_gradient": Key(None, SWITCH, "Keeps gradients from flowing through dynamic routing's couplings."),
        "model.routing_bias": Key(None, SWITCH, "Learns a bias for each parent in dynamic routing."),
        "model.stem_channels": Key(None, COUNTS, "The channels of extra 3x3 convolutions of stride 2, which shrink the image first. If unset, there are enough for the image's size."),
        "model.conv_channels": Key(None, COUNT, "The channels of the first convolution, Conv1."),
        "model.conv_kernel": Key(None, WINDOW, "The kernel size of Conv1. Any kernel or stride may give rows and columns, as in `9x1`."),
        "model.conv_stride": Key(None, WINDOW, "The stride of Conv1."),
        "model.primary_types": Key(None, COUNT, "The number of primary capsules at each position."),
        "model.primary_dim": Key(None, COUNT, "The number of dimensions of a primary capsule."),
        "model.primary_kernel": Key(None, WINDOW, "The kernel size of the convolution that makes the primary capsules."),
        "model.primary_stride": Key(None, WINDOW, "The stride of that convolution."),
        "model.normalise_primary": Key(None, SWITCH, "Keeps the primary capsules from [saturating](runs.md#if-a-run-collapses)."),
        "model.share_weights": Key(None, SWITCH, "Makes all positions of a primary capsule type [share their matrices](capsules.md#sharing-the-matrices) in the class layer."),
        "model.capsule_types": Key(None, COUNTS, "The number of types in each convolutional capsule layer of `matrix`."),
        "model.cnn_channels": Key(None, COUNTS, "The channels of each convolution of `cnn`."),
        "model.cnn_widths": Key(None, COUNTS, "The width of each hidden layer of `cnn`."),
        "model.block_channels": Key(None, COUNTS, "The channels of each block of `deep` and `linear`. A block is a convolution, BatchNorm and an activation function."),
        "model.block_kernels": Key(None, WINDOWS, "The kernel size of each block, or pairs, as in `(7,1),(5,1)`."),
        "model.block_strides": Key(None, WINDOWS, "The stride of each block."),
        "model.pooled_blocks": Key(None, COUNTS, "The blocks, counted from 1, whose output is max-pooled to half its size."),
        "model.block_activation": Key(None, one_of("relu", "silu"), "The blocks' activation function: `relu`, or `silu`, which is a smooth curve of much the same shape."),
        "model.residual": Key(None, SWITCH, "Makes each block that keeps the shape of its input add that input to its output."),
        "model.average_mirror": Key(None, SWITCH, "Outside training, gives the head of `deep` or `linear` the mean of the features of an image and of its mirror image. It needs `augment.flip`, and doubles the work of a prediction.", _FLIPPED),
        "model.narrow": Key(None, SWITCH, "Makes `segcaps` and `unet` small enough for a CPU."),
        "model.standardise": Key(None, SWITCH, "Gives each image a mean of 0 and a variance of 1, inside the model."),
        "model.padding": Key(None, one_of("VALID", "SAME"), "`VALID` for no padding, or `SAME` to keep the feature map's size."),
        "model.class_dim": Key(None, COUNT, "The number of dimensions of a class capsule. In `matrix` it is that of every pose, and must be a square number."),
        "model.decoder_widths": Key(None, COUNTS, "The width of each hidden layer of the decoder.", _DECODER),
        "model.decoder_max_side": Key(None, COUNT, "The decoder draws a larger image at this size, and then enlarges it.", _DECODER),
        "model.official_init": Key(None, SWITCH, "Uses the first weights and the scaling of primary capsules from the paper's authors' code."),
        "model.fast": Key(None, SWITCH, "`false` takes the plain path, which follows the formulas, in place of the [fast one](performance.md)."),
        "model.dtype": Key(None, one_of("float32", "bfloat16"), "The type in which the network computes: `float32` or `bfloat16`."),
    },
}
# fmt: on
KEYS = {name: key for section in SECTIONS.values() for name, key in section.items()}
# The keys under these belong to their owners, which declare them as fields.
OPEN_GROUPS = {
    "model.options": "Sets any field of the network.",
    "model.routing_options": "Sets any field of the routing rule.",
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
