"""Routed capsules on five convolutions: the most accuracy for a few minutes on a CPU.

python train.py --config=configs/mnist_fast.py

`:minute` is a smaller network for one minute, and `:long` is a larger one for under an hour.
`:fashion` trains on Fashion-MNIST. `:linear` has one dense layer in place of the capsules.
docs/results.md has the results on MNIST.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist"
    config.data.validation_fraction = 0.05
    config.model.update(
        name="deep",
        block_channels=(48, 64, 96, 128, 128),
        block_kernels=(6, 3, 3, 3, 3),  # 3x3 at stride 1 gains most from the fast path
        block_strides=(2, 1, 1, 1, 1),
        primary_types=16,
        primary_kernel=4,  # all that is left of the image
        primary_stride=1,
    )
    config.loss.reconstruction_weight = 0.0
    config.augment.update(rotate=12.0, zoom=0.1)
    config.optimiser.update(name="muon", weight_decay=0.2)
    config.learning_rate = 8e-3
    config.num_steps = 9000
    if variant == "minute":
        config.model.update(block_channels=(32, 64, 128), block_kernels=(6, 4, 3))
        config.model.update(block_strides=(2, 2, 1), primary_kernel=3)
        config.augment.update(shift=1, rotate=0.0, zoom=0.0)
        config.optimiser.update(name="adam", weight_decay=0.0)  # Muon takes longer to compile
        config.update(batch_size=64, learning_rate=5e-3, num_steps=2000)
    elif variant == "long":
        # Together, a first layer of stride 1, SiLU and averaged weights made the fewest errors on
        # validation. Stronger augmentation made more.
        config.data.validation_fraction = 0.01
        config.model.update(block_channels=(32, 48, 64, 96, 128, 128), block_activation="silu")
        config.model.update(block_kernels=(5, 4, 3, 3, 3, 3), block_strides=(1, 2, 1, 1, 1, 1))
        config.model.primary_kernel = 3  # all that is left of the image
        config.optimiser.average_fraction = 0.5
        config.num_steps = 18_000
    elif variant == "fashion":
        config.data.name = "fashion_mnist"
        config.data.validation_fraction = 0.02
        config.model.update(block_channels=(32, 64, 96, 192, 192), padding="SAME")
        config.model.update(block_kernels=(3,) * 5, block_strides=(1,) * 5, pooled_blocks=(1, 3))
        config.model.update(feature_grid=1, primary_types=32, primary_kernel=1)
        config.model.normalise_primary = True
        config.augment.update(shift=1, rotate=0.0, zoom=0.0, flip=True, fill="edge")
        config.num_steps = 9000
    elif variant == "linear":
        config = capsjax.load_config(config, {"model.name": "linear"})
    elif variant:
        raise ValueError(f"the variants are minute, long, fashion and linear, not {variant}")
    return config
