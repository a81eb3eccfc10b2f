"""MultiMNIST: two overlapping digits in each image, made afresh for each step.

python train.py --config=configs/multimnist.py
capsjax report runs/multimnist

Four convolutions stand in for the paper's one, which learns this far more slowly. `:cnn` is an
ordinary CNN, trained for about as long. `:long` gives up the decoder for wider, pooled
convolutions. docs/results.md compares the default with its control.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist"
    config.data.validation_fraction = 0.05
    config.scene.update(name="overlap", side=36)  # so each digit moves up to 4 pixels
    config.augment.shift = 0
    config.optimiser.update(name="muon", weight_decay=0.1)
    config.batch_size = 64
    config.learning_rate = 5e-3
    config.num_steps = 36_000
    if variant == "":
        config.model.update(
            name="deep",
            block_channels=(32, 64, 96, 128),
            block_kernels=(6, 3, 4, 3),
            block_strides=(2, 1, 2, 1),
            primary_types=8,
            primary_kernel=3,
            primary_stride=2,
            decoder_widths=(128, 256),
        )
        config.loss.reconstruction_weight = 0.0005
    elif variant == "long":
        config.data.validation_fraction = 0.02
        config.model.update(
            name="deep",
            block_channels=(48, 64, 128, 192, 256),
            block_kernels=(6, 3, 3, 3, 3),
            block_strides=(2, 1, 1, 1, 1),
            pooled_blocks=(3,),
            feature_grid=1,  # so that what is learnt of a digit holds wherever it lies
            primary_types=32,
            primary_kernel=1,
            normalise_primary=True,
        )
        config.loss.reconstruction_weight = 0.0
        config.update(batch_size=128, num_steps=20_000)
    elif variant == "cnn":
        config.model.name = "cnn"
        config.num_steps = 24_000  # about the same time
    else:
        raise ValueError(f"the variants are long and cnn, not {variant}")
    return config
