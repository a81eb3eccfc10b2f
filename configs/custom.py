"""A narrow CapsNet on your own images. The data decides the size, classes and length.

python train.py --config=configs/custom.py --config.data.path=FOLDER_OR_FILE
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.default_config()
    config.model.conv_channels = 64
    config.model.primary_types = 8
    config.batch_size = 64
    config.learning_rate = 3e-3
    config.augment.fill = "edge"
    return config
