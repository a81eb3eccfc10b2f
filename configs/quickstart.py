"""A narrow CapsNet on the sample of MNIST that ships with capsjax. It needs no network.

python train.py --config=configs/quickstart.py

It takes about a minute, and its decoder draws sharp digits. `:plain` keeps the paper's PrimaryCaps,
which saturate, and its light reconstruction weight. The manual's comparisons with the paper use
that one. `:cnn` is an ordinary CNN with the same decoder. See docs/results.md.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist_sample"
    config.data.validation_fraction = 0.05
    config.model.update(conv_stride=2, decoder_widths=(128, 256))
    config.batch_size = 64
    if variant in ("", "cnn"):
        config.model.update(conv_channels=32, conv_kernel=6)
        config.model.update(primary_types=8, primary_kernel=6, primary_stride=3)
        config.model.normalise_primary = True  # so that a primary capsule's length says something
        config.loss.reconstruction_weight = 0.01  # as in the authors' code
        config.augment.shift = 1
        config.update(learning_rate=1.2e-2, num_epochs=8)
    elif variant == "plain":
        config.model.update(conv_channels=64, conv_kernel=7, primary_types=16)
        config.update(learning_rate=6e-3, num_epochs=6)
    else:
        raise ValueError(f"the variants are plain and cnn, not {variant}")
    if variant == "cnn":
        config = capsjax.load_config(config, {"model.name": "cnn_decoder"})
        config.model.cnn_channels = 16, 32
    return config
