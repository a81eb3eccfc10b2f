"""The paper's recipe for CIFAR-10, which it reports at 10.6% error for seven models together.

python train.py --config=configs/cifar10.py

It has never been run on the real CIFAR-10, only on a small stand-in. It needs an accelerator, and
TensorFlow to prepare the data. The length and schedule are those of mnist.py:official. The amounts
of jitter are our choice.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "cifar10"
    config.data.validation_fraction = 0.05
    config.scene.update(name="crop", side=24)
    config.augment.update(shift=0, flip=True, brightness=0.25, contrast=0.8)
    config.model.update(standardise=True, padding="SAME", primary_types=64, leaky=True)
    config.loss.reconstruction_weight = 0.0
    config.num_steps = 300_000
    config.schedule.name = "exponential"
    return config
