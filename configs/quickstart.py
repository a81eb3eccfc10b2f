"""A narrow CapsNet on the sample of MNIST that ships with capsjax. It needs no network.

python train.py --config=configs/quickstart.py
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist_sample"
    config.data.validation_fraction = 0.05
    config.model.conv_channels = 64
    config.model.primary_types = 8
    config.batch_size = 64
    config.learning_rate = 3e-3
    config.num_epochs = 5
    return config
