"""Routed capsules on a pretrained backbone, for your own photos or scans, grey or colour.

python train.py --config=configs/photos.py --config.data.path=FOLDER_OR_FILE

It needs the extra named pretrained, and downloads 88 MB of weights once. `:linear` has one dense
layer in place of the capsules. docs/sweeps.md walks through a study.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.model.update(backbone="dinov2_small", feature_grid=4, feature_dropout=0.3)
    config.model.update(primary_kernel=1, primary_stride=1, primary_types=8, normalise_primary=True)
    config.model.padding = "SAME"  # so that model.name=matrix fits so small a map
    config.loss.reconstruction_weight = 0.0
    config.augment.shift = 0  # with no augmentation, an image's features are computed once
    config.batch_size = 64
    config.learning_rate = 3e-3
    if variant == "linear":
        config = capsjax.load_config(config, {"model.name": "linear"})
    elif variant:
        raise ValueError(f"the only variant is linear, not {variant}")
    return config
