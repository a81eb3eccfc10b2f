"""MultiMNIST: two overlapping digits in each image, made afresh for each step.

python train.py --config=configs/multimnist.py
capsjax report runs/multimnist

The network is the paper's, narrowed. `:cnn` is an ordinary CNN on the same batches.
docs/results.md has their errors and times.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist"
    config.data.validation_fraction = 0.05
    config.scene.update(name="overlap", side=36)  # so each digit moves up to 4 pixels
    config.augment.shift = 0
    config.optimiser.update(name="muon", weight_decay=0.02)
    config.batch_size = 64
    config.learning_rate = 3e-3
    config.num_steps = 10_000
    if variant == "":
        config.model.update(conv_channels=96, conv_stride=2, primary_kernel=6, primary_types=8)
        config.model.decoder_widths = (128, 256)
        config.loss.reconstruction_weight = 0.0005
    elif variant == "cnn":
        config.model.name = "cnn"
    else:
        raise ValueError(f"the only variant is cnn, not {variant}")
    return config
