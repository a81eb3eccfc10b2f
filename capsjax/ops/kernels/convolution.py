"""A convolution, and its fast twin that picks a method for the shapes at hand."""

import math

import jax
from jax import Array, lax
from jaxtyping import Float

from capsjax.ops.kernels import convolution_direct as direct
from capsjax.ops.kernels import convolution_transformed as transformed
from capsjax.ops.kernels.convolution_direct import Below, Kernel
from capsjax.ops.kernels.fast_or_plain import nominal_batch

Images = Float[Array, "batch _height _width _channels"]  # only the batch is the same in and out

DIRECT_COST = 1.35  # for each multiplication, since the kernel's gradient runs at half speed
MOST_SHRINKAGE = 4  # past this, the input's gradient by passes mostly multiplies zeros


def convolve_plain(
    x: Images, kernel: Kernel, *, stride: int, padding: str, below: Below | None = None
) -> Images:
    """Convolves `x` with XLA. `below` first passes it through a valid convolution and a ReLU."""
    if below is not None:
        x = convolve_plain(x, below[0], stride=below[2], padding="VALID")
        x = jax.nn.relu(x + below[1][None, None, None])
    return direct.convolve(x, kernel, stride, padding)


def convolve_fast(
    x: Images, kernel: Kernel, *, stride: int, padding: str, below: Below | None = None
) -> Images:
    """Equals `convolve_plain`, by a method that suits the shapes. Derivatives are reverse-mode."""
    sides, window = x.shape[1:3], kernel.shape[:2]
    if below is not None:
        sides = direct.count_outputs(sides, below[0].shape, below[2])
    pads = tuple(lax.padtype_to_pads(sides, window, (stride, stride), padding))
    padded = [side + sum(pad) for side, pad in zip(sides, pads, strict=True)]
    outputs, batch = direct.count_outputs(padded, window, stride), nominal_batch(x.shape[0])

    # Of the three passes, the input's gradient does its work at each input position of a phase.
    shrinkage = math.prod(-(-side // stride) for side in sides) / math.prod(outputs)
    few_outputs = math.prod((batch, *outputs)) <= kernel.shape[3] <= kernel.shape[2]
    each = DIRECT_COST if few_outputs else DIRECT_COST * (2 + shrinkage) / 3

    costs: dict[int | None, float] = {None: each * math.prod((batch, *outputs, kernel.size))}
    if x.dtype.itemsize >= 4:  # the transform's rounding would swamp anything coarser
        costs |= transformed.costs(batch, outputs, kernel.shape, stride).items()
    if most_points := min(costs, key=costs.__getitem__):
        return transformed.convolve(x, kernel, stride, pads, below, most_points)

    if below is not None:
        x = convolve_fast(x, below[0], stride=below[2], padding="VALID")
        x = jax.nn.relu(x + below[1][None, None, None])
    method = direct.by_taps if few_outputs or shrinkage > MOST_SHRINKAGE else direct.by_passes
    return method(x, kernel, stride, pads)
