"""The paper's network on MNIST.

python train.py --config=configs/mnist.py

Under an hour on two cores. One epoch, with --config.num_epochs=1, reaches 98.5%. `:official` is the
authors' released recipe, which would take days. docs/results.md says how the two differ.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist"
    config.data.validation_fraction = 0.05
    config.loss.reconstruction_weight = 0.0005
    if variant == "":
        config.num_epochs = 6
    elif variant == "official":
        config.num_steps = 300_000
        config.schedule.name = "exponential"
        config.loss.reconstruction_weight = 0.01
        config.model.official_init = True
        config.model.routing_bias = True
    else:
        raise ValueError(f"the only variant is official, not {variant}")
    return config
