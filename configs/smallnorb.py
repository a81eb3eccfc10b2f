"""The paper's recipe for smallNORB, which it reports at 2.7% error.

python train.py --config=configs/smallnorb.py

It has never been run on the real smallNORB, only on a small stand-in. It needs an accelerator, and
TensorFlow to prepare the data. The length and schedule are those of mnist.py:official. The amounts
of jitter are our choice. Validation images show the same toys as training ones, so they flatter.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.default_config()
    config.data.update(name="smallnorb", stereo=True, image_size=48, validation_fraction=0.05)
    config.scene.update(name="crop", side=32)
    config.augment.update(shift=0, brightness=0.25, contrast=0.5)
    config.model.standardise = True
    config.num_steps = 300_000
    config.schedule.name = "exponential"
    return config
