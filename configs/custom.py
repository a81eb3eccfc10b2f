"""A narrow CapsNet on your own images. The data decides the size, classes and length.

python train.py --config=configs/custom.py --config.data.path=FOLDER_OR_FILE

At most about five minutes on two fast cores. It shrinks large images, for which photos.py is the
better start. docs/results.md compares the two.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.default_config()
    config.model.conv_channels = 128
    config.model.conv_kernel = 5
    config.model.conv_stride = 2  # a coarse grid keeps routing to many classes cheap
    config.model.primary_kernel = 5
    config.model.primary_types = 8
    config.model.normalise_primary = True
    config.batch_size = 64
    config.learning_rate = 5e-3
    config.schedule.warmup_fraction = 0.1
    config.augment.update(fill="edge", classes_only=True)
    return config
