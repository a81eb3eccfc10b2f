"""A narrow SegCaps on your own images and masks.

python train.py --config=configs/segmentation.py --config.data.path=FOLDER_OR_FILE

`:unet` is a U-Net of as many parameters. `:paper` has the sizes and the decoder of LaLonde and
Bagci (2018), which are slow on a CPU. docs/segmentation.md describes the formats.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.task = "segmentation"
    config.data.max_side = 128
    config.model.update(name="segcaps", narrow=True, stem_channels=())
    config.loss.reconstruction_weight = 0.0
    # No flip, since left and right may be different classes.
    config.augment.update(shift=6, rotate=15.0, zoom=0.15, fill="edge")
    config.augment.update(brightness=0.1, contrast=0.3)
    config.optimiser.update(name="muon", weight_decay=0.05)
    config.update(batch_size=8, learning_rate=1e-2)
    if variant == "unet":
        config.model.name = "unet"
    elif variant == "paper":
        config.model.update(narrow=False, routing_bias=True)
        config.loss.reconstruction_weight = None
        config.learning_rate = 1e-3
    elif variant:
        raise ValueError(f"the variants are unet and paper, not {variant}")
    return config
