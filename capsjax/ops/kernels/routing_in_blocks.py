"""Dynamic routing from poses and weights, and a fast version that never forms the votes.

The logits are b_ij = û_ij · V_j, where V_j (`total`) sums v_j over earlier iterations. With
û_ij = u_i W_ij, both sums of an iteration need only u and W:

    b_ij = u_i · (W_ij V_j)        s_j = Σ_i (c_ij u_i) W_ij

The softmax runs over parents, so children are independent and one sweep takes them a block at a
time, which stays in cache. Axes: i child, j parent, k child's pose, d parent's pose, b batch,
n the pair (i, k) within a block.
"""

import itertools
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Float

from capsjax.ops.capsules import squash, widen
from capsjax.ops.dynamic import routing
from capsjax.ops.kernels.fast_or_plain import nominal_batch
from capsjax.ops.kernels.own_gradient import with_own_gradient
from capsjax.ops.kernels.sharding import on_each_device
from capsjax.ops.kernels.sums import fused_sum
from capsjax.ops.kernels.vote_products import Poses, Weights, cast_votes
from capsjax.ops.votes import check_iterations, couple

BLOCK_FLOATS = 700_000  # a block's largest array: enough to share between cores, yet in cache
KEPT_FLOATS = 2**25  # 128 MiB: to bound memory, the backward pass recomputes larger couplings

Bias = Float[Array, "parents d"]
Blocks = tuple[Float[Array, "blocks i k b"], Float[Array, "blocks j n d"]]  # of u and of W


def repays_blocks(poses: tuple[int, ...], parents: int, d: int) -> bool:
    """Says whether poses of this shape are better routed without forming their votes.

    The votes of a few examples are no larger than W. A block's arrays have k numbers where a vote
    has d, so unless d is larger, blocks save only memory.
    """
    batch, children, k = nominal_batch(poses[0]), *poses[1:]
    return batch > k and (d > k or batch * children * parents * d > KEPT_FLOATS)


def route_plain(
    poses: Poses,
    weights: Weights,
    bias: Bias,
    *,
    num_iterations: int,
    leaky: bool = False,
    stop_gradient: bool = False,
) -> Float[Array, "batch parents d"]:
    """Forms the votes and calls `routing`."""
    votes = cast_votes(poses, weights)
    return routing(votes, num_iterations, bias=bias, leaky=leaky, stop_gradient=stop_gradient)


@on_each_device
def route_blocked(
    poses: Poses,
    weights: Weights,
    bias: Bias,
    *,
    num_iterations: int,
    leaky: bool = False,
    stop_gradient: bool = False,
) -> Float[Array, "batch parents d"]:
    """Equals `route_plain`, but never forms the votes."""
    check_iterations(num_iterations)
    children, parents, k, _ = weights.shape
    num_blocks = _count_blocks(children, parents * k * nominal_batch(poses.shape[0]))
    spare = -children % num_blocks  # children with pose 0 add nothing
    poses = jnp.pad(widen(poses), ((0, 0), (0, spare), (0, 0)))
    weights = jnp.pad(widen(weights), ((0, spare), (0, 0), (0, 0), (0, 0)))
    options: Any = {"num_iterations": num_iterations, "leaky": leaky}
    return with_own_gradient(
        partial(route_plain, stop_gradient=stop_gradient, **options),
        partial(_forward, num_blocks=num_blocks, stop_gradient=stop_gradient, **options),
        partial(_backward, leaky=leaky, stop_gradient=stop_gradient),
        *(poses, weights, widen(bias)),
    )


def _count_blocks(children: int, floats_per_child: int) -> int:
    """Counts blocks that fit BLOCK_FLOATS. It prefers a near divisor, since padding copies W."""
    least = min(children, -(-children * floats_per_child // BLOCK_FLOATS))
    return next((n for n in range(least, 2 * least + 1) if children % n == 0), least)


def _agreement(
    u: Float[Array, "i k b"], w: Float[Array, "j n d"], v: Float[Array, "j d b"]
) -> Float[Array, "j i b"]:
    """Computes û_ij · v_j for a block of children."""
    return fused_sum(jnp.einsum("jnd,jdb->jnb", w, v).reshape(-1, *u.shape) * u[None], 2)


def _couplings(
    u: Float[Array, "i k b"], w: Float[Array, "j n d"], total: Float[Array, "j d b"], leaky: bool
) -> Float[Array, "j i b"]:
    # Without the barrier, XLA joins the softmax to the next product, which then takes far longer.
    return lax.optimization_barrier(couple(_agreement(u, w, total), axis=0, leaky=leaky))


def _weighted_sum(
    u: Float[Array, "i k b"], w: Float[Array, "j n d"], c: Float[Array, "j i b"]
) -> Float[Array, "j d b"]:
    """Computes Σ_i c_ij û_ij over a block of children."""
    weighted = (c[:, :, None] * u[None]).reshape(*w.shape[:2], -1)
    return jnp.einsum("jnd,jnb->jdb", w, weighted)


def _forward(
    poses: Poses,
    weights: Weights,
    bias: Bias,
    *,
    num_blocks: int,
    num_iterations: int,
    leaky: bool,
    stop_gradient: bool,
) -> tuple[Array, Any]:
    children, parents, k, d = weights.shape
    in_blocks = weights.reshape(num_blocks, -1, parents, k, d)
    by_parent = in_blocks.swapaxes(1, 2).reshape(num_blocks, parents, -1, d)
    flat = lax.optimization_barrier(weights.swapaxes(1, 2).reshape(children * k, -1))  # one copy
    by_child = flat.reshape(num_blocks, -1, k, parents * d)
    keep = children * parents * nominal_batch(poses.shape[0]) <= KEPT_FLOATS

    def lanes(poses: Array) -> Array:
        return poses.reshape(-1, children * k).T.reshape(*by_child.shape[:3], -1)

    def sweep_batch(poses: Array, ws: Array, total: Array) -> tuple[Array, Array]:
        """Computes one iteration's s and c, with the batch along the vector lanes inside."""
        total = _batch_last(total)

        def add_block(s: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
            c = _couplings(*block, total, leaky)
            c = lax.stop_gradient(c) if stop_gradient else c
            return s + _weighted_sum(*block, c), c

        s, c = lax.scan(add_block, jnp.zeros_like(total), (lanes(poses), ws))
        return jnp.moveaxis(s, -1, 0), jnp.moveaxis(c, -1, 0)

    @custom_vmap
    def sweep(pose: Array, ws: Array, total: Array) -> tuple[Array, Array]:
        s, c = sweep_batch(pose[None], ws, total[None])
        return s[0], c[0]

    sweep.def_vmap(lambda _, __, *arrays: (sweep_batch(*arrays), (True, True)))

    def route_one(pose: Array) -> Any:
        """Gives each iteration's s for one example, and the couplings of all but the first."""

        def iterate(_: int, carry: Any) -> Any:
            total, sums, couplings = carry
            s, c = sweep(pose, by_parent, total)
            s += bias
            return total + squash(s), [*sums, s][1:], [*couplings, c][1:]

        s = (pose.ravel() @ flat).reshape(bias.shape) / (parents + leaky) + bias  # b = 0
        c = jnp.zeros_like(s, shape=(num_blocks, parents, children // num_blocks))
        # Each iteration pushes its results into these lists. Unrolled, that copies nothing.
        start = squash(s), [s] * num_iterations, [c] * (num_iterations - 1) * keep
        return lax.fori_loop(1, num_iterations, iterate, start, unroll=True)[1:]

    sums, couplings = jax.vmap(route_one)(poses)
    couplings = [_batch_last(c) for c in couplings]
    return squash(sums[-1]), ((lanes(poses), by_parent), by_child, sums, couplings)


def _batch_last(x: Array) -> Array:
    return jnp.moveaxis(x, 0, -1)


def _scalars(
    u: Array, w: Array, c: Array | None, *, total: Array, ds: Array, leaky: bool
) -> tuple[Array, Array]:
    """Gives a block's couplings, unless they were kept, and the cotangent of their logits."""
    c = _couplings(u, w, total, leaky) if c is None else c
    dc = _agreement(u, w, ds)
    return c, c * (dc - fused_sum(c * dc, 0)[None])


def _sweep_backward(
    blocks: Blocks, kept: Array | None, *, total: Array, ds: Array, leaky: bool
) -> tuple[Array, tuple[Array, Array] | None]:
    """Returns the cotangent of `total`, and each block's `_scalars` if its couplings were kept."""

    def add_block(d_total: Array, block: Any) -> tuple[Array, Array]:
        db = _scalars(*block, total=total, ds=ds, leaky=leaky)[1]
        return d_total + _weighted_sum(block[0], block[1], db), db

    d_total, db = lax.scan(add_block, jnp.zeros_like(total), (*blocks, kept))
    return d_total, None if kept is None else (kept, db)


def _backward(
    saved: Any, dv: Array, *, leaky: bool, stop_gradient: bool
) -> tuple[Array, Array, Array]:
    """Walks the iterations backwards, then turns the votes' cotangent into those of u and W.

    That cotangent is a short sum, δû_ij = Σ_t c_ij δs_j + δb_ij V_j, so a block of it is cheap
    to form from its `scalars` (c, δb) and `vectors` (δs, V). It serves the whole batch at once:
    under `vmap`, each image would get a δW of its own.
    """
    blocks, by_child, sums, couplings = saved
    (_, size, k, _), (_, parents, d) = by_child.shape, dv.shape
    totals = [_batch_last(x) for x in itertools.accumulate(map(squash, sums))]
    scalars, vectors = [], []
    d_totals, d_bias = jnp.zeros_like(dv), jnp.zeros_like(dv)
    for t in reversed(range(len(sums))):
        (ds,) = jax.vjp(squash, sums[t])[1](dv)
        d_bias, ds = d_bias + ds, _batch_last(ds)
        if t == 0:
            break
        c = couplings[t - 1] if couplings else None
        d_total, kept = _sweep_backward(blocks, c, total=totals[t - 1], ds=ds, leaky=leaky)
        scalars.append(kept)
        vectors.append((ds, totals[t - 1]))
        if stop_gradient:
            ds = jnp.zeros_like(ds)
            break
        dv = d_totals = d_totals + jnp.moveaxis(d_total, -1, 0)
    uniform = ds / (parents + leaky)

    def one_block(block: Any) -> tuple[Array, Array]:
        (u, by_parent), w, scalars = block
        d_votes = jnp.broadcast_to(uniform, (size, *uniform.shape))
        for kept, (ds, total) in zip(scalars, vectors, strict=True):
            c, db = kept or _scalars(u, by_parent, None, total=total, ds=ds, leaky=leaky)
            c = lax.stop_gradient(c) if stop_gradient else c
            d_votes += c.swapaxes(0, 1)[:, :, None] * ds[None]
            if not stop_gradient:
                d_votes += db.swapaxes(0, 1)[:, :, None] * total[None]
        d_votes = d_votes.reshape(size, parents * d, -1)
        dw = d_votes @ u.swapaxes(1, 2)
        return w @ d_votes, dw.reshape(size, parents, d, k).swapaxes(2, 3)

    du, dw = lax.map(one_block, (blocks, by_child, scalars))
    du = du.reshape(len(du) * size * k, -1).T.reshape(-1, len(du) * size, k)
    return du, dw.reshape(-1, parents, k, d), d_bias.sum(0)
