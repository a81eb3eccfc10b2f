"""Classifies or segments your own volumes, as their labels decide: NIfTI files, or arrays.

python train.py --config=configs/volumes.py --config.data.path=FOLDER_OR_FILE

`:control` has ordinary convolutions in place of the capsules. docs/results.md has the results.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.volumes = True
    config.model.update(name="ucaps", stem_channels=())
    config.loss.reconstruction_weight = 0.0
    # No flip, since left and right may be different classes.
    config.augment.update(
        shift=1, rotate=10.0, zoom=0.1, brightness=0.1, contrast=0.2, fill="edge", classes_only=True
    )
    config.optimiser.update(name="muon", weight_decay=0.05)
    config.update(batch_size=4, learning_rate=1e-2)
    if variant == "control":
        config.model.name = "uconv"
    elif variant:
        raise ValueError(f"the only variant is control, not {variant}")
    return config
