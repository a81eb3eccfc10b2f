"""What a launch says before it trains, and after."""

import numpy as np
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.data.preprocess import Preprocessing
from capsjax.errors import IN_SHELL, argument, by
from capsjax.models.anatomy import Anatomy
from capsjax.models.options import pretrained_backbone
from capsjax.models.pretrained.base import Pretrained
from capsjax.runs.seen import WHY
from capsjax.tasks.base import OF_CLASS, Metrics, Task
from capsjax.tasks.formatting import describe, how_groups_count, remarks
from capsjax.training.devices import describe_devices
from capsjax.training.feed import features_last


def banner(config: ConfigDict, data: Dataset, task: Task, anatomy: Anatomy, folder: object) -> str:
    train, validation, test = (len(x.labels) for x in (data.train, data.validation, data.test))
    cut = " and ".join(name for name, ids in data.held_out.items() if ids)
    cut = cut and f" ({cut} held out with split seed {config.data.split_seed})"
    cut += f", testing on fold {config.data.fold} of {config.data.folds}" * bool(config.data.folds)
    to, groups = data.preprocessing, data.settled.get("groups")
    size = (
        f"{to.height:,} samples x {to.channels}"
        if to.signal_length
        else "x".join(map(str, to.shape))
    )
    size = f"{'their own scale, in patches of ' * to.windowed}{size}"
    size += f", with voxels of {by(f'{x:g}' for x in to.spacing)} mm" if to.spacing else ""
    epochs = config.num_steps * config.batch_size / train
    length = f"{config.num_steps:,} steps of {config.batch_size} "
    length += "patches" if to.windowed else f"{to.noun} ({epochs:.1f} epochs)"
    lines = [
        ("Devices", describe_devices()),
        ("Data", data.description),
        (
            to.noun.title(),
            f"{train:,} train, {validation:,} validation, {test:,} test, at {size}{cut}",
        ),
        *([("Groups", f"by {groups}, each kept in one split")] if groups else []),
        *([("Left out", _left_out(data.left_out))] if any(data.left_out.values()) else []),
        *([("Example", "{} has the mask {}".format(*data.first_pair))] if data.first_pair else []),
        ("Scaling", _scaling(to)),
        describe(task, data.draw(np.arange(train)).labels),
        ("Network", f"{anatomy.describe(config.model.name)}, under the {config.model.loss} loss"),
        *([("Backbone", _backbone(config, anatomy.backbone.module))] if anatomy.backbone else []),
        ("Parameters", f"{anatomy.parameters:,}"),
        ("Training", length + ", classes drawn evenly" * config.data.balanced),
        ("Run folder", folder),
    ]
    return "\n".join(f"{title:12}{text}" for title, text in lines) + _hint_at_backbone(data)


def _left_out(counts: dict[str, int]) -> str:
    each = " and ".join(f"{count:,} {split}" for split, count in counts.items() if count)
    return f"{each} examples, since {WHY}"


def _scaling(to: Preprocessing) -> str:
    if to.mean is None or to.deviation is None:
        if to.value_range:
            return "{:g} to {:g} as black to white, in 8 bits".format(*to.value_range)
        return "bytes, or floats in [0, 1], as black to white, in 8 bits"
    if to.each_standardised:
        return "each volume standardised on its own, since their units differ"
    means, deviations = (
        " to ".join(dict.fromkeys(f"{end:.4g}" for end in (min(x), max(x))))
        for x in (to.mean, to.deviation)
    )
    return (
        f"kept as floats; each channel standardised by its training mean ({means}) and "
        f"deviation ({deviations}){'; shorter signals are padded with the mean' * to.padded}"
    )


def _backbone(config: ConfigDict, backbone: Pretrained) -> str:
    name, tuned = f"{pretrained_backbone(config)} ({backbone.repository})", backbone.fine_tune
    rate = f"fine-tuned at {config.optimiser.backbone_rate:g} of the learning rate"
    if tuned == "all":
        return f"{name}, all {rate}"
    text = (
        f"{name}, with {tuned} of its {backbone.num_blocks} blocks {rate}"
        if tuned
        else f"{name}, frozen"
    )
    return text + (
        ""
        if features_last(config)
        else ". Augmentation runs all of it at every step, which is slow"
    )


def _hint_at_backbone(data: Dataset) -> str:
    """Points to the config for photos, if the images lost most of their pixels."""
    if not data.shrunk_from:
        return ""
    config = "--config=photos" if IN_SHELL.get() else 'the config "photos"'
    return (
        f"\nThe images were shrunk from about {data.shrunk_from[0]}x{data.shrunk_from[1]}. For "
        f"photos and scans, {config} sees more of them and usually does far better."
    )


def already_finished(summary: Metrics) -> str:
    remedy = (
        "Choose" if summary.get("stopped_early") else "Raise its length to extend it, or choose"
    )
    return (
        f"This run has already finished, at step {summary['steps']}. "
        f"{remedy} another {argument('workdir')}."
    )


def conclusion(summary: Metrics, config: ConfigDict, data: Dataset, task: Task) -> str:
    metric, time = task.headline, f"Trained for {summary['train_seconds']:,.0f} s."
    if summary.get("stopped_early"):
        time += f" Stopped early, at step {summary['steps']}."
    if "best_step" in summary:
        time += f" Kept the weights of step {summary['best_step']}."
    if not summary["test_examples"]:
        return f"{time} No images were held out for testing."
    value, count = metric.show(summary[f"test_{metric.name}"]), summary["test_examples"]
    lines = [
        f"Test {metric.title} {value} on {count:,} {data.preprocessing.noun} ({data.description})"
    ]
    for x in (x for x in task.metrics if f"test_{x.name}" in summary):  # an old run has fewer
        interval = summary.get(f"test_{x.name}_interval")
        beside = f"  95% interval {x.show_range(interval)}" if interval else ""
        lines.append(f"  {x.title:18}{x.show(summary[f'test_{x.name}']):>7}{beside}")
    if task.output_metrics and task.num_outputs > 1:
        for index, name in enumerate(task.class_names):
            own = (
                f"{x.title} {x.show(summary[f'test_{OF_CLASS}{x.name}'][index])}"
                for x in task.output_metrics
                if f"test_{OF_CLASS}{x.name}" in summary
            )
            lines.append(f"  {task.output_nouns[0]} {name}: {', '.join(own)}")
    lines.append(f"{remarks(task, summary)} {time}".strip())
    if groups := summary.get("test_groups"):
        how = how_groups_count(task, summary["test_per_group_combined"])
        own = (f"{x.title} {x.show(summary[f'test_per_group_{x.name}'])}" for x in task.metrics)
        lines.append(
            f"With each of the {groups:,} test groups counted once, {how}: {', '.join(own)}."
        )
    if left_out := summary.get("test_left_out"):
        lines.append(f"The metrics leave out another {_left_out({'test': left_out})}.")
    if "test" in data.held_out and "validation" not in data.held_out and not config.data.folds:
        value = metric.show(summary[f"validation_{metric.name}"])
        lines[0] += (
            f"\nThe data has no test split, so those {count:,} were held out from its "
            "training images. "
            f"On its own {len(data.validation.labels):,} validation images, "
            f"{metric.name} is {value}."
        )
    for name in data.other_tests:
        value = metric.show(summary[f"{name}_test_{metric.name}"])
        lines.append(f"On the {name} test images, {metric.name} is {value}.")
    return "\n".join(lines)
