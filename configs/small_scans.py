"""Capsules on four convolutions, from scratch, for a few hundred scans of about 28x28 pixels.

python train.py --config=configs/small_scans.py --config.data.path=breastmnist.npz

Such scans have too little detail for a pretrained backbone to gain from. It mirrors the images, so
set augment.flip to false if left and right matter. docs/photos.md has its result.
"""

from ml_collections import ConfigDict

import capsjax


def get_config() -> ConfigDict:
    config = capsjax.default_config()
    config.model.update(name="deep", padding="SAME", block_channels=(32, 64, 64, 128))
    config.model.update(block_kernels=(3, 3, 3, 3), block_strides=(1, 2, 2, 2))
    config.model.update(primary_types=8, primary_kernel=1, primary_stride=1, normalise_primary=True)
    # The paper's margins leave all the scores beyond them in no order, which costs AUC.
    config.loss.update(m_plus=1.0, m_minus=0.0, absent_weight=1.0, reconstruction_weight=0.0)
    config.augment.update(shift=3, rotate=15.0, zoom=0.25, flip=True, fill="edge")
    config.augment.update(contrast=0.3, brightness=0.15)
    config.optimiser.update(name="muon", weight_decay=0.1)
    config.schedule.warmup_fraction = 0.1
    config.update(batch_size=32, learning_rate=5e-3, num_steps=2400, eval_every_steps=200)
    return config
