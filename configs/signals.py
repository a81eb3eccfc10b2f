"""Routed capsules on your own signals: an .npz, a table with a series in each row, or UCR's folder.

python train.py --config=configs/signals.py --config.data.path=FOLDER_OR_FILE

`:linear` has one dense layer in place of the capsules. docs/signals.md describes the formats.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.signals = True
    config.model.update(name="deep", padding="SAME", stem_channels=())
    config.model.update(block_channels=(32, 64, 64, 128), block_kernels=(9, 5, 5, 3))
    config.model.update(block_strides=(2, 1, 2, 1))
    config.model.feature_grid = 1  # a pattern counts wherever in time it comes
    config.model.update(primary_kernel=1, primary_stride=1, primary_types=16)
    config.loss.update(for_one_class="cross_entropy", reconstruction_weight=0.0)
    config.augment.update(
        shift=0, slide=0.02, zoom=0.05, contrast=0.1, fill="edge", classes_only=True
    )
    config.augment.brightness = 0.2  # or a recording's constant offset can give its class away
    config.update(batch_size=16, learning_rate=3e-3, num_steps=2000)
    if variant == "linear":
        config = capsjax.load_config(config, {"model.name": "linear"})
    elif variant:
        raise ValueError(f"the only variant is linear, not {variant}")
    return config
