"""The paper's network on Fashion-MNIST.

python train.py --config=configs/fashion_mnist.py

Under an hour on two cores. It has not been run to its end. mnist_fast.py:fashion is quicker.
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
