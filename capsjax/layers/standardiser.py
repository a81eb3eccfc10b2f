"""Standardises over the batch, which keeps capsules from saturating."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from capsjax.layers.notes import note

DEVICE_AXIS = "capsjax_devices"
OFFSET = "capsule_offset"
OFFSET_DEVIATION = 0.7  # of a standardised channel's own, which still leaves the squash unsaturated


def device_axis() -> str | None:
    """Names the axis along which the trainer has divided the batch, or gives None on one device.

    Pass it as `nn.BatchNorm(axis_name=device_axis())`, and the statistics are those of the whole
    batch on any number of devices.
    """
    try:
        lax.axis_size(DEVICE_AXIS)
    except NameError:  # which is how JAX says that no such axis is mapped
        return None
    return DEVICE_AXIS


class Standardiser(nn.BatchNorm):
    """This is BatchNorm with nothing to learn. The trainer measures its statistics afresh before
    it validates or saves."""

    momentum: float = 0.9  # so that a short run's averages keep up with its weights
    use_bias: bool = False
    use_scale: bool = False

    def __call__(self, x: Array) -> Array:  # type: ignore[override]
        note(self)
        return super().__call__(x)


def with_offset(module: nn.Module, x: Array) -> Array:
    """Adds a learned offset to each channel of what a `Standardiser` gave.

    Centring turns two classes into about +v and -v. Squashing and routing give those the same
    lengths, so without an offset no class capsule could prefer one. Weights that were saved without
    it go on without it.
    """
    if not (module.is_initializing() or module.has_variable("params", OFFSET)):
        return x
    offset = module.param(
        OFFSET, nn.initializers.normal(OFFSET_DEVIATION), x.shape[-1:], jnp.float32
    )
    return x + offset[(None,) * (x.ndim - 1)]
