"""A narrow CapsNet on the sample of MNIST that ships with capsjax. It needs no network.

python train.py --config=configs/quickstart.py

Under 90 s on two cores, to over 98% of the sample's test images. See docs/results.md.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist_sample"
    config.data.validation_fraction = 0.05
    config.model.conv_channels = 64
    config.model.conv_kernel = 7
    config.model.conv_stride = 2
    config.model.primary_types = 16
    config.model.decoder_widths = (128, 256)
    config.batch_size = 64
    config.learning_rate = 6e-3
    config.num_epochs = 6
    return config
