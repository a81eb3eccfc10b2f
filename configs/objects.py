"""Trains on your own pictures of single objects, and then finds several in a larger picture.

python train.py --config=configs/objects.py --config.data.path=FOLDER_OR_FILE
capsjax predict RUN PICTURES --no-resize --top=3

`:control` has an ordinary head in place of the capsules. docs/results.md has the results.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.model.update(name="objects", stem_channels=())
    config.augment.update(rotate=8.0, zoom=0.1, fill="edge", classes_only=True)
    config.optimiser.update(name="muon", weight_decay=0.1)
    config.update(batch_size=64, learning_rate=8e-3, num_steps=4000)  # minutes, on small images
    if variant == "":
        # An absent class should get no votes at all, and not votes that happen to cancel.
        config.loss.update(m_minus=0.0, absent_weight=1.0)
    elif variant == "control":
        config.model.update(name="positions", loss="binary_cross_entropy")
        config.learning_rate = 2e-2
    else:
        raise ValueError(f"the only variant is control, not {variant}")
    return config
