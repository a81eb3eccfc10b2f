"""The paper's network on MNIST.

python train.py --config=configs/mnist.py

Under an hour on two cores. `:notebook` is the well-known short recipe: 2 iterations, batch 100,
5 epochs and plain Adam. `:official` is the authors' released recipe, which would take days.
docs/results.md has the results, and says how the recipes differ.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.name = "mnist"
    config.data.validation_fraction = 0.05
    config.loss.reconstruction_weight = 0.0005
    if variant == "":
        config.update(num_steps=2400, learning_rate=4e-3)
        config.optimiser.update(name="muon", weight_decay=0.1)
        config.augment.update(shift=1, rotate=10.0, zoom=0.1)
    elif variant == "notebook":
        config.model.num_iterations = 2
        config.batch_size = 100
        config.num_epochs = 5
        config.schedule.name = "constant"
    elif variant == "official":
        config.num_steps = 300_000
        config.schedule.name = "exponential"
        config.loss.reconstruction_weight = 0.01
        config.model.official_init = True
        config.model.routing_bias = True
    else:
        raise ValueError(f"the variants are notebook and official, not {variant}")
    return config
