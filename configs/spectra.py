"""Routed capsules on small patches of many channels, as from a hyperspectral camera.

python train.py --config=configs/spectra.py --config.data.path=FILE.npz

`:linear` has one dense layer in place of the capsules. docs/results.md has the results.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.max_side = 32
    config.data.update(validation_fraction=0.05, balanced=False)  # labelled pixels are scarce
    config.model.update(name="deep", padding="SAME", stem_channels=(), feature_grid=3)
    # The first block mixes the channels of each pixel into a few, and the others look around it.
    config.model.update(
        block_channels=(48, 64, 64), block_kernels=(1, 3, 3), block_strides=(1, 1, 2)
    )
    config.model.update(primary_kernel=1, primary_stride=1, primary_types=8, normalise_primary=True)
    config.loss.reconstruction_weight = 0.0
    config.augment.update(shift=0, fill="edge")
    config.update(batch_size=32, learning_rate=5e-3, num_steps=2500)
    if variant == "linear":
        config = capsjax.load_config(config, {"model.name": "linear"})
    elif variant:
        raise ValueError(f"the only variant is linear, not {variant}")
    return config
