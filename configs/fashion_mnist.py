"""The paper's network on Fashion-MNIST.

python train.py --config=configs/fashion_mnist.py

As long as mnist.py: under an hour on two cores. Its final accuracy is unmeasured.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "fashion_mnist"
    config.data.validation_fraction = 0.05
    config.loss.reconstruction_weight = 0.0005
    config.num_epochs = 6
    return config
