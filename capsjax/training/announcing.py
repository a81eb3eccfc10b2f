"""What a launch says before it trains, and after."""

import numpy as np
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.models.anatomy import Anatomy
from capsjax.tasks.base import Figures, Task
from capsjax.training.devices import describe_devices


def banner(config: ConfigDict, data: Dataset, task: Task, anatomy: Anatomy, folder: object) -> str:
    train, validation, test = (len(x.labels) for x in (data.train, data.validation, data.test))
    cut = " and ".join(name for name, ids in data.held_out.items() if ids)
    cut = cut and f" ({cut} cut with split seed {config.data.split_seed})"
    size = "x".join(map(str, data.preprocessing.shape))
    epochs = config.num_steps * config.batch_size / train
    length = f"{config.num_steps:,} steps of {config.batch_size} images ({epochs:.1f} epochs)"
    lines = [
        ("Devices", describe_devices()),
        ("Data", data.description),
        ("Images", f"{train:,} train, {validation:,} validation, {test:,} test, at {size}{cut}"),
        task.describe(data.draw(np.arange(train)).labels),
        ("Network", f"{anatomy.describe(config.model.name)}, under the {config.model.loss} loss"),
        ("Parameters", f"{anatomy.parameters:,}"),
        ("Training", length + ", classes drawn evenly" * config.data.balanced),
        ("Run folder", folder),
    ]
    return "\n".join(f"{title:12}{text}" for title, text in lines)


def conclusion(summary: Figures, data: Dataset, task: Task) -> str:
    metric, time = task.headline, f"Trained for {summary['train_seconds']:,.0f} s."
    if not summary["test_examples"]:
        return f"{time} No images were held out for testing."
    figure, count = metric.show(summary[f"test_{metric.name}"]), summary["test_examples"]
    lines = [f"Test {metric.name} {figure} on {count:,} images ({data.description})"]
    lines.append(f"{task.remarks(summary)} {time}".strip())
    if "test" in data.held_out and "validation" not in data.held_out:
        figure = metric.show(summary[f"validation_{metric.name}"])
        lines[0] += (
            f"\nThe data has no test split, so those {count:,} were cut from its training images. "
            f"On its own {len(data.validation.labels):,} validation images, "
            f"{metric.name} is {figure}."
        )
    for name in data.other_tests:
        figure = metric.show(summary[f"{name}_test_{metric.name}"])
        lines.append(f"On the {name} test images, {metric.name} is {figure}.")
    return "\n".join(lines)
