"""Stacked capsule layers on one convolution, for the question of whether routing helps.

python -m benchmarks.viewpoint_split eth80.npz viewpoints.npz
capsjax sweep --config=viewpoint --config.data.path=viewpoints.npz --tune learning_rate=3e-3,1e-2 \\
    --vary model.num_iterations=3,1 --variant config=viewpoint:cnn

That sweep tests on new viewpoints of ETH-80 (Leibe and Schiele 2003), but the config suits any
small images. The rule is EM, or that of the variant `:variational` or `:dynamic`. `:cnn` is an
ordinary CNN on the same batches.
"""

from ml_collections import ConfigDict

import capsjax


def get_config(variant: str = "") -> ConfigDict:
    config = capsjax.default_config()
    config.data.image_size = 32
    # No flips or turns, which would show a network some of the viewpoints that it is tested on.
    config.augment.update(shift=2, zoom=0.1, brightness=0.1, contrast=0.3, fill="edge")
    config.update(batch_size=32, learning_rate=1e-2, num_steps=600, eval_every_steps=600)
    if variant == "cnn":
        config.model.update(name="linear", feature_grid=1)
        config.model.update(block_channels=(64, 64, 128), block_kernels=(8, 3, 3))
        config.model.block_strides = (3, 2, 1)  # the capsule layers' windows
        return config
    if variant not in ("", "em", "variational", "dynamic"):
        raise ValueError(f"the variants are em, variational, dynamic and cnn, not {variant}")
    config.model.update(name="matrix", routing=variant or "em", normalise_primary=True)
    config.model.update(conv_channels=64, conv_kernel=8, conv_stride=3)
    config.model.update(primary_types=4, capsule_types=(8, 8))
    config.model.options.add_coordinates = False  # as dynamic routing needs, so that all are alike
    config.loss.reconstruction_weight = 0.0
    if config.model.routing == "em":  # whose usual minimum variance keeps it from learning
        config.model.routing_options.variance_floor = 0.3
    return config
