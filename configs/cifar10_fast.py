"""Routed capsules on six convolutions, for the whole of CIFAR-10 on a CPU.

python train.py --config=configs/cifar10_fast.py

`:long` is a larger network with stronger augmentation, which trains for longer and scores each
image together with its mirror image. docs/results.md has its accuracy and time.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "cifar10"
    config.data.validation_fraction = 0.02
    config.model.update(
        name="deep",
        padding="SAME",
        block_channels=(64, 64, 128, 128, 256, 256),
        block_kernels=(4, 3, 3, 3, 3, 3),
        block_strides=(2, 1, 1, 1, 1, 1),
        pooled_blocks=(3, 5),
        feature_grid=1,
        primary_types=32,
        primary_kernel=1,
        primary_stride=1,
        normalise_primary=True,
    )
    config.loss.reconstruction_weight = 0.0
    config.augment.update(shift=2, flip=True, fill="edge")
    config.optimiser.update(name="muon", weight_decay=0.2)
    config.learning_rate = 8e-3
    config.num_steps = 8000
    if variant == "long":
        config.model.block_channels = 64, 128, 128, 256, 256, 320, 320
        # In a short trial, pooling the first block beat a stride of 2 by two points on validation.
        config.model.update(block_kernels=(3,) * 7, block_strides=(1,) * 7, pooled_blocks=(1, 3, 5))
        # In short trials, SiLU with residual links gained a point, and the mirror image another.
        config.model.update(block_activation="silu", residual=True, average_mirror=True)
        # These make it harder for the larger network to learn its training images by heart.
        config.augment.update(shift=3, erase=0.5, brightness=0.1, contrast=0.1)
        # Muon's work is the same for any batch, so a larger batch takes less time for each image.
        config.update(batch_size=256, num_steps=5400)
        # At a fixed product of these two, short trials favoured a high rate. That product sets how
        # fast the weights forget, and is a little lower here because this run is longer.
        config.learning_rate, config.optimiser.weight_decay = 2e-2, 0.06
    elif variant:
        raise ValueError(f"the only variant is long, not {variant}")
    return config
