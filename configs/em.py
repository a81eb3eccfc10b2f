"""Matrix capsules with EM routing on MNIST, narrowed to suit a CPU.

python train.py --config=configs/em.py

docs/results.md has its accuracy.

`:paper` has the sizes of the paper's small network. It has not been run on full MNIST.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist"
    config.data.validation_fraction = 0.05
    config.model.name = "matrix"
    config.model.conv_channels = 64
    config.model.conv_stride = 2
    config.loss.reconstruction_weight = 0.0
    config.augment.shift = 1
    config.batch_size = 32
    config.learning_rate = 2e-2
    config.num_epochs = 2
    if variant == "":
        config.model.conv_kernel = 9  # leaves 20 windows to route, in place of 34
        config.model.primary_types = 4
        config.model.capsule_types = (6, 16)
        config.model.num_iterations = 2
    elif variant == "paper":
        config.model.conv_kernel = 5
        config.model.primary_types = 8
        config.model.capsule_types = (16, 16)
        config.model.options.add_coordinates = True
    else:
        raise ValueError(f"the only variant is paper, not {variant}")
    return config
