"""Picks a CPU's method for a convolution, by counting multiplications and copies."""

import math

from jax import Array

from capsjax.ops.kernels import convolution_direct as direct
from capsjax.ops.kernels import convolution_transformed as transformed
from capsjax.ops.kernels.convolution_direct import Below, Kernel, Pads
from capsjax.ops.kernels.convolution_transformed import Keep
from capsjax.ops.kernels.fast_or_plain import nominal_batch
from capsjax.ops.windows import Size

DIRECT_COST = 1.35  # for each multiplication, since the kernel's gradient runs at half speed
KERNEL_ROWS = 32  # transforming the kernel for one point costs as much as so many rows of a product
KEPT_KERNEL_ROWS = 8  # and reading one that was kept, as much as so many
COPY_COST = 80  # in multiplications, of the passes over memory that each transformed number takes
MOST_SHRINKAGE = 4  # past this, the input's gradient by passes mostly multiplies zeros
LARGEST_PATCH = 72  # numbers. Larger patches cost more to copy than their gradients save.
HELD = 1.35  # numbers in scratch for each transformed one, since some gradients stand beside them
# These count transformed numbers. Below 8 MiB, memory is no reason to take one row of points at a
# time, and above 64 MiB that is quicker. In between, it adds this share to the cost.
SMALLEST_IN_ROWS, LARGEST_WHOLE, ROWS_COST = 2**21, 2**24, 0.2


def convolve_on_cpu(
    x: Array,
    kernel: Kernel,
    stride: Size,
    pads: Pads,
    below: Below | None = None,
    keep: Keep | None = None,
) -> Array:
    sides, (inputs, features) = x.shape[1:3], kernel.shape[2:]
    if below is not None:
        sides = direct.count_outputs(sides, below[0].shape, below[2])
    padded = [side + sum(pad) for side, pad in zip(sides, pads, strict=True)]
    outputs, batch = direct.count_outputs(padded, kernel.shape, stride), nominal_batch(x.shape[0])

    # Of the three passes, the input's gradient does its work at each input position of a phase.
    shrinkage = math.prod(direct.count_outputs(sides, (1, 1), stride)) / math.prod(outputs)
    few_outputs = math.prod((batch, *outputs)) <= features <= inputs
    each = DIRECT_COST if few_outputs else DIRECT_COST * (2 + shrinkage) / 3
    least, plan = each * math.prod((batch, *outputs, kernel.size)), None

    # Scratch of this many numbers would take twice the plain path's memory in all.
    taken, given = batch * math.prod(sides) * inputs, batch * math.prod(outputs) * features
    arrays = taken + given + kernel.size
    room = 2 * arrays - given + 2 * max(taken + given, kernel.size)
    room += 2 * taken * (below is not None)  # which the plain path holds before its ReLU, too
    kernel_rows = KEPT_KERNEL_ROWS if keep else KERNEL_ROWS
    if x.dtype.itemsize >= 4:  # the transform's rounding would swamp anything coarser
        for tiling in transformed.tilings(outputs, kernel.shape, stride):
            (down, across), copies = tiling.points, tiling.tiles[0]
            products, rows = copies * down * across, tiling.tiles[1] * batch
            moving = (COPY_COST + sum(outputs)) * (inputs + features)
            cost: float = products * ((rows + kernel_rows) * inputs * features + rows * moving)
            size = products * (inputs * features + rows * (inputs + features))
            by_rows = not keep and size > min(max(room / HELD, SMALLEST_IN_ROWS), LARGEST_WHOLE)
            cost *= 1 + ROWS_COST * (by_rows and size < LARGEST_WHOLE)
            if cost < least:
                least, plan = cost, (tiling.tiles, by_rows)

    # The transform can compute `below` from patches, which must not dwarf its result.
    if plan and below is not None and below[0][..., 0].size <= 2 * inputs:
        return transformed.convolve(x, kernel, stride, pads, *plan, below, keep)
    x = direct.through(below, convolve_on_cpu, x)
    if plan:
        return transformed.convolve(x, kernel, stride, pads, *plan, None, keep)
    if few_outputs or shrinkage > MOST_SHRINKAGE or kernel.shape[:2] == (1, 1):
        return direct.by_taps(x, kernel, stride, pads)
    if kernel[..., 0].size <= min(2 * features, LARGEST_PATCH):  # at most twice the result's size
        return direct.by_patches(x, kernel, stride, pads)
    return direct.by_passes(x, kernel, stride, pads)
