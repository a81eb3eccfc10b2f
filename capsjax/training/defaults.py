"""Every config key and its default. A file in configs/ is a short difference from these.

A key that a run's config.json lacks takes the default here, so the default of a new key must
give the behaviour from before it existed.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def default_config() -> ConfigDict:
    """The paper's network with no data named. docs/config.md explains each key."""
    config = ConfigDict(
        {
            "seed": 0,
            "batch_size": 128,
            "accumulate_steps": 1,
            "num_epochs": placeholder(float),
            "num_steps": placeholder(int),
            "learning_rate": 1e-3,
            "init_from": placeholder(str),
            "log_every_steps": 10,
            "eval_every_steps": placeholder(int),
            "checkpoint_every_steps": placeholder(int),
            "optimiser": {"name": "adam", "weight_decay": 0.0},
            "schedule": {
                "name": "cosine",
                "warmup_fraction": 0.05,
                "decay_rate": 0.96,
                "decay_steps": 2000,
                "minimum": 1e-6,
            },
            "data": {
                "name": placeholder(str),
                "path": placeholder(str),
                "image_size": placeholder(object),  # a side, or (height, width)
                "channels": placeholder(int),
                "test_fraction": 0.15,
                "validation_fraction": 0.1,
                "train_fraction": 1.0,
                "split_seed": 0,
                "balanced": placeholder(bool),
                "stereo": False,
            },
            "scene": {
                "name": placeholder(str),
                "side": placeholder(int),
                "rotate": 20.0,
                "shear": 0.2,
                "zoom": 0.2,
            },
            "augment": {
                "shift": 2,
                "rotate": 0.0,
                "zoom": 0.0,
                "flip": False,
                "brightness": 0.0,
                "contrast": 0.0,
                "fill": "zero",
            },
            "loss": {
                "m_plus": 0.9,
                "m_minus": 0.1,
                "absent_weight": 0.5,
                "spread_start": 0.2,
                "spread_end": 0.9,
                "reconstruction_weight": placeholder(float),
            },
            "model": {
                "name": "capsnet",
                "routing": "dynamic",
                "loss": placeholder(str),
                "backbone": placeholder(str),
                "num_iterations": 3,
                "leaky": False,
                "stop_gradient": False,
                "routing_bias": False,
                "stem_channels": placeholder(tuple),
                "conv_channels": 256,
                "conv_kernel": 9,
                "conv_stride": 1,
                "primary_types": 32,
                "primary_dim": 8,
                "primary_kernel": 9,
                "primary_stride": 2,
                "capsule_types": (16, 16),
                "cnn_channels": (32, 64),
                "cnn_widths": (128,),
                "block_channels": (32, 64, 128),
                "block_kernels": (5, 3, 3),
                "block_strides": (2, 1, 2),
                "standardise": False,
                "padding": "VALID",
                "class_dim": 16,
                "decoder_widths": (512, 1024),
                "decoder_max_side": 64,
                "official_init": False,
                "fast": placeholder(bool),
                "dtype": "float32",
            },
        }
    )
    return config.lock()
