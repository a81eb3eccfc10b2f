"""Predicts one or several numbers for each of your own images, from the poses of routed capsules.

python train.py --config=configs/regression.py --config.data.path=FILE

`:linear` has one dense layer in place of the capsules. docs/results.md has the results.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.task = "regression"
    config.data.max_side = 64
    config.model.update(name="deep", padding="SAME", stem_channels=(), loss="absolute_error")
    config.model.update(block_channels=(24, 48, 48, 96, 96), block_kernels=(5, 3, 3, 3, 3))
    config.model.update(block_strides=(2, 2, 1, 2, 1), feature_grid=4)
    config.model.update(primary_kernel=1, primary_stride=1, primary_types=8, normalise_primary=True)
    config.loss.reconstruction_weight = 0.0
    # Nothing is augmented, since the target may be a place, a direction, a size or a brightness.
    config.augment.update(shift=0, fill="edge")
    config.optimiser.update(name="muon", weight_decay=0.1)
    config.update(batch_size=32, learning_rate=5e-3, num_steps=2000)
    if variant == "linear":
        config = capsjax.load_config(config, {"model.name": "linear"})
    elif variant:
        raise ValueError(f"the only variant is linear, not {variant}")
    return config
