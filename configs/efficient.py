"""Efficient-CapsNet on MNIST.

python train.py --config=configs/efficient.py

docs/results.md has its accuracy.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist"
    config.data.validation_fraction = 0.05
    config.model.name = "efficient"
    config.batch_size = 64
    config.learning_rate = 3e-3
    config.num_epochs = 2
    return config
