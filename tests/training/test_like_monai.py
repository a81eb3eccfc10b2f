"""Compares the metrics of masks with those that MONAI 1.6.2 gave for the same masks.

To get them again, install monai and run this file.
"""

import numpy as np
import pytest
from scipy import ndimage

from capsjax.tasks.assessment import metrics_of
from capsjax.tasks.mask_metrics import compare
from capsjax.tasks.segmentation import Segmentation

GRIDS = {"image": ((40, 56), (1, 1)), "volume": ((12, 20, 16), (2.5, 0.8, 1.0))}
# Dice, IoU and HD95 of the classes 1 and 2.
MONAI = {
    "image": [[0.67561168, 0.78163374], [0.51013111, 0.64154251], [4.1231055, 3.1622777]],
    "volume": [[0.66793375, 0.66528067], [0.50142682, 0.49844237], [3.2015622, 4.3628802]],
}


def masks(shape):
    """A mask of blobs of three classes, and a prediction that is near it."""
    fields = ndimage.gaussian_filter(
        np.random.RandomState(0).normal(size=(2, 3, *shape)), 3, axes=range(2, 2 + len(shape))
    )
    return fields[0].argmax(0), (fields[0] + 0.6 * fields[1]).argmax(0)


def ours(pairs, spacing):
    task = Segmentation(("0", "1", "2"), {x: x for x in "012"})
    each = [compare([np.eye(3)[said]], true, task.foreground, spacing) for true, said in pairs]
    statistics = {name: np.stack([x[name] for x in each]) for name in each[0]}
    measured = metrics_of(task, statistics)
    return [measured[f"class_{name}"][1:] for name in ("dice", "iou", "hd95")]


@pytest.mark.parametrize("name", GRIDS)
def test_where_both_masks_have_a_class_its_metrics_are_monais(name):
    shape, spacing = GRIDS[name]
    np.testing.assert_allclose(ours([masks(shape)], spacing), MONAI[name], rtol=1e-6)


def test_a_false_alarm_on_an_empty_mask_counts_where_monai_skips_it():
    true, said = masks((40, 56))
    dice, _, hd95 = ours([(true, said), (0 * true, said), (0 * true, 0 * true)], (1, 1))
    np.testing.assert_allclose(dice, np.divide(MONAI["image"][0], 2), rtol=1e-6)
    np.testing.assert_allclose(hd95, np.add(MONAI["image"][2], np.hypot(40, 56)) / 2, rtol=1e-6)


if __name__ == "__main__":
    import torch
    from monai import metrics

    for name, (shape, spacing) in GRIDS.items():
        true, said = (torch.tensor(np.eye(3)[x]).movedim(-1, 0)[None] for x in masks(shape))
        found = (
            metrics.compute_dice(said, true, include_background=False),
            metrics.compute_iou(said, true, include_background=False),
            metrics.compute_hausdorff_distance(said, true, percentile=95, spacing=spacing),
        )
        print(f'"{name}": {[[float(f"{y:.8g}") for y in x[0]] for x in found]},')
