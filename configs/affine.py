"""affNIST-style: trains on digits that are only shifted, and tests on affine distortions.

python train.py --config=configs/affine.py

The test images are made here, and are not the published affNIST. The network is the paper's,
narrowed. `:cnn` is an ordinary CNN. Their lengths are set so that the two do equally well on
undistorted validation images. docs/results.md has their accuracies.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist"
    config.data.validation_fraction = 0.05
    config.scene.update(name="affine", side=40)
    config.augment.shift = 0  # the scene has placed the digit already
    config.optimiser.update(name="muon", weight_decay=0.02)
    config.batch_size = 64
    config.learning_rate = 3e-3
    if variant == "":
        config.model.update(conv_channels=64, conv_stride=2, primary_kernel=8, primary_types=8)
        config.model.decoder_widths = (128, 256)
        config.num_steps = 5000
    elif variant == "cnn":
        config.model.name = "cnn"
        config.num_steps = 3000
    else:
        raise ValueError(f"the only variant is cnn, not {variant}")
    return config
