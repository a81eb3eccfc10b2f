"""An ordinary CNN on MNIST, with the images, steps and schedule of efficient.py.

python train.py --config=configs/cnn.py

docs/results.md has its accuracy.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist"
    config.data.validation_fraction = 0.05
    config.model.name = "cnn"
    config.batch_size = 64
    config.learning_rate = 3e-3
    config.num_epochs = 2
    return config
