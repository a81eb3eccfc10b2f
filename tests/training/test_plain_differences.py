"""Each config for users' data learns two classes that differ in one plain way."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from support import load_data, steps_for

import capsjax
from capsjax.training.devices import local_batch

COUNT, STEPS = 32, 40
LABELS = np.arange(COUNT) % 2


class Small(nn.Module):
    """Stands in for a pretrained backbone, which a test cannot download."""

    @nn.compact
    def __call__(self, images):
        return nn.relu(nn.Conv(16, (3, 3))(images - 0.5))


capsjax.register_backbone("small", Small)
NARROW = {
    "model.block_channels": (8, 16),
    "model.block_kernels": (3, 3),
    "model.block_strides": (1, 2),
}
CONFIGS = {
    "custom": ((20, 20, 3), {"model.conv_channels": 8, "model.decoder_widths": (8,)}),
    "photos": ((8, 8, 3), {"model.backbone": "small", "data.image_size": 8}),
    "regression": ((12, 12, 3), NARROW | {"optimiser.name": "adam", "augment.shift": 1}),
    "signals": ((16, 3), NARROW),
    "spectra": ((5, 5, 3), NARROW),
}


def examples(kind, shape, seed):
    """Gives bytes. The spot is two pixels wide, and in the middle."""
    x = 0.4 + 0.2 * np.random.default_rng(seed).random((COUNT, *shape))
    stripes = np.sign(np.sin(np.arange(shape[0]) + 0.5)).reshape(-1, *[1] * (len(shape) - 1))
    spot = np.zeros(shape)
    spot[tuple(slice(side // 2, side // 2 + 2) for side in shape[:-1])] = 2.5
    change = {"brightness": 1, "colour": np.array([1, -1, 0]), "sign": stripes, "spot": spot}[kind]
    x += 0.15 * change * (2 * LABELS - 1).reshape(-1, *[1] * len(shape))
    return np.uint8(255 * x)


@pytest.mark.parametrize("name", CONFIGS)
def test_brightness_colour_sign_and_a_small_spot_are_each_learned(name, tmp_path):
    """One compiled step serves all four, so the loop here stands in for the trainer's."""
    shape, keys = CONFIGS[name]
    np.savez(tmp_path / "x.npz", x=examples("brightness", shape, 0), y=LABELS)
    keys |= {"data.path": tmp_path / "x.npz", "model.fast": False, "learning_rate": 0.02}
    keys |= {"data.test_fraction": 0.0, "data.validation_fraction": 0.0, "num_steps": STEPS}
    config = capsjax.load_config(name, keys | {"batch_size": COUNT})
    data = load_data(config)
    steps, batch = steps_for(config, data), local_batch(data.dataset.train, None, data.origin)
    init, train, settle, evaluate = map(
        jax.jit, (steps.init, steps.train, steps.settle, steps.evaluate)
    )
    for kind in ("brightness", "colour", "sign", "spot"):
        own, new = (examples(kind, shape, seed).reshape(batch["images"].shape) for seed in (0, 1))
        own, new = (batch | {"images": x.astype(batch["images"].dtype)} for x in (own, new))
        state = init()
        for _ in range(STEPS):
            state = train(state, own)[0]
        statistics = settle(state, own, {}, 0.0)
        state = state._replace(variables=state.variables | {"batch_stats": statistics})
        values, found, _ = evaluate(state, new)
        right = found["accuracy"] if "accuracy" in found else found["rmse"] < 0.25
        assert right.mean() > 0.95 and values["primary_length"].mean() < 0.9, kind
