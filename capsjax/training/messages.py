"""What a launch says before it trains, and after."""

import math
from collections import Counter

import numpy as np
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.data.examples import EXAMPLES, SEEN, SPLITS
from capsjax.data.preprocess import KEPT_AREA, Preprocessing
from capsjax.errors import IN_SHELL, argument, by
from capsjax.models.anatomy import Anatomy
from capsjax.models.options import pretrained_backbone
from capsjax.models.pretrained.base import Pretrained
from capsjax.runs.held_out import split_in_words
from capsjax.runs.seen import WHY
from capsjax.tasks.base import OF_CLASS, Metrics, Task
from capsjax.tasks.by_group import how_groups_count
from capsjax.training.devices import describe_devices
from capsjax.training.feed import features_last
from capsjax.training.validation import watched_metric


def banner(config: ConfigDict, data: Dataset, task: Task, anatomy: Anatomy, folder: object) -> str:
    to, train = data.preprocessing, len(data.train.labels)
    epochs = config.num_steps * config.batch_size / train
    length = f"{config.num_steps:,} steps of {config.batch_size} "
    length += "patches" if to.windowed else f"{to.noun} ({epochs:.1f} epochs)"
    length += ", classes drawn evenly" if config.data.balanced else ""
    lines = [
        ("Devices", describe_devices()),
        *decisions(data, task),
        ("Network", f"{anatomy.describe(config.model.name)}, under the {config.model.loss} loss"),
        *([("Backbone", _backbone(config, anatomy.backbone.module))] if anatomy.backbone else []),
        ("Parameters", f"{anatomy.parameters:,}"),
        ("Training", length),
        ("Run folder", folder),
    ]
    return aligned(lines) + ("" if pretrained_backbone(config) else _hint_at_backbone(config, data))


def aligned(lines: list[tuple[str, object]]) -> str:
    return "\n".join(f"{title:12}{text}" for title, text in lines)


def decisions(data: Dataset, task: Task) -> list[tuple[str, object]]:
    """Gives a title and a line for each decision of the plan, with its reason."""
    (table, plan, opener), to = data.planned, data.preprocessing

    def since(section: str) -> str:
        return f", since {plan.reasons[section]}" if plan.reasons.get(section) else ""

    size = f"{to.height:,} samples x {to.channels}" if to.signal_length else by(to.shape)
    size = f"their own scale, in patches of {size}" if to.windowed else size
    size += f", with voxels of {by(f'{x:g}' for x in to.spacing)} mm" if to.spacing else ""
    counts = ", ".join(f"{len(getattr(data, x).labels):,} {x}" for x in SPLITS)
    notes = Counter(x for x in table["note"].tolist() if x and not x.startswith(SEEN))
    left_out = [_left_out(data.left_out)] if any(data.left_out.values()) else []
    left_out += [f"{count:,} ({note})" for note, count in notes.most_common(3)]
    first, groups, example = table.used("train"), "none, so each example stands alone", None
    if table["group"].any():
        groups = f"by {plan.reasons.get('groups') or 'the column group'}, each kept in one split"
    if first["mask"][0] and not (first["row"][0] or first["tile"][0]):
        example = f"{opener.file(first['path'][0])} has the mask {opener.file(first['mask'][0])}"
    title, labels = task.describe(data.draw(np.arange(len(first))).labels)
    lines: list[tuple[str, object]] = [
        ("Data", data.description),
        ("Reading", plan.reasons.get("reading")),
        ("Task", plan.task + since("task")),
        (title, labels),
        ("Labels", plan.reasons.get("masks" if plan.values else "classes")),
        ("Groups", None if plan.dataset else groups),
        (to.noun.title(), f"{counts} ({plan.reasons.get('splits') or 'as examples.csv has them'})"),
        ("Left out", left_out and f"{'; '.join(left_out)}. {EXAMPLES} names them"),
        ("Example", example),
        ("Size", size + since("size")),
        ("Scaling", _scaling(to) + since("scaling")),
    ]
    return [x for x in lines if x[1]]


def _left_out(counts: dict[str, int]) -> str:
    each = " and ".join(f"{count:,} {split}" for split, count in counts.items() if count)
    return f"{each} examples, since {WHY}"


def _scaling(to: Preprocessing) -> str:
    if to.mean is None or to.deviation is None:
        if to.value_range:
            return "{:g} to {:g} as black to white, in 8 bits".format(*to.value_range)
        return "0 to 255, or 0 to 1, as black to white, in 8 bits"
    if to.each_standardised:
        return "each volume standardised on its own"
    means, deviations = (
        " to ".join(dict.fromkeys(f"{end:.4g}" for end in (min(x), max(x))))
        for x in (to.mean, to.deviation)
    )
    return (
        f"kept as floats; each channel standardised by its training mean ({means}) and deviation "
        f"({deviations}){', and shorter signals padded with the mean' if to.padded else ''}"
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


def _hint_at_backbone(config: ConfigDict, data: Dataset) -> str:
    """Points to the config for photos, if the images lost most of their pixels."""
    to = data.planned.plan.preprocessing
    given = to.given_sides or ()
    if (
        config.data.max_side
        or to.keeps_floats
        or math.prod(to.sides) > KEPT_AREA
        or math.prod(given) <= KEPT_AREA
    ):
        return ""
    name = "--config=photos" if IN_SHELL.get() else 'the config "photos"'
    return (
        f"\nThe images were shrunk from about {by(given)}. For photos and scans, {name} sees more "
        "of them and usually does far better."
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
        by_what = watched_metric(config, task, 1) or metric
        time += f" Kept the weights of step {summary['best_step']}, the best by {by_what.title}."
    if not summary["test_examples"]:
        return f"{time} No images were held out for testing."
    value, count = metric.show(summary[f"test_{metric.name}"]), summary["test_examples"]
    source = split_in_words(data, config, "test") if config.data.folds else data.description
    lines = [f"Test {metric.title} {value} on {count:,} {data.preprocessing.noun} ({source})"]
    metrics = [x for x in task.metrics if f"test_{x.name}" in summary]  # an old run has fewer
    width = max(18, *(len(x.title) + 1 for x in metrics))
    for x in metrics:
        interval = summary.get(f"test_{x.name}_interval")
        beside = f"  95% interval {x.show_range(interval)}" if interval else ""
        lines.append(f"  {x.title:{width}}{x.show(summary[f'test_{x.name}']):>7}{beside}")
    if task.output_metrics and task.num_outputs > 1:
        for index, name in enumerate(task.class_names):
            own = (
                f"{x.title} {x.show(summary[f'test_{OF_CLASS}{x.name}'][index])}"
                for x in task.output_metrics
                if f"test_{OF_CLASS}{x.name}" in summary
            )
            lines.append(f"  {task.output_nouns[0]} {name}: {', '.join(own)}")
    lines.append(f"{task.remarks(summary)} {time}".strip())
    if groups := summary.get("test_groups"):
        how = how_groups_count(task, summary["test_per_group_combined"])
        own = (f"{x.title} {x.show(summary[f'test_per_group_{x.name}'])}" for x in metrics)
        lines.append(
            f"With each of the {groups:,} test groups counted once, {how}: {', '.join(own)}."
        )
    if left_out := summary.get("test_left_out"):
        lines.append(f"The metrics leave out another {_left_out({'test': left_out})}.")
    if data.planned.plan.held_out == ("test",) and not config.data.folds:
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
