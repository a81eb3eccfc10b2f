"""Dynamic routing from poses and weights, and its fast twin that never forms the votes.

The logits are b_ij = û_ij · V_j, where V_j (`total`) sums v_j over earlier iterations. With
û_ij = u_i W_ij, both sums of an iteration need only u and W:

    b_ij = u_i · (W_ij V_j)        s_j = Σ_i (c_ij u_i) W_ij

The softmax runs over parents, so children are independent and one sweep takes them a block at a
time, which stays in cache. Axes: i child, j parent, k child's pose, d parent's pose, b batch,
n the pair (i, k) within a block.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Float

from capsjax.ops.capsules import squash, widen
from capsjax.ops.dynamic import routing
from capsjax.ops.kernels.fast_or_plain import fused_sum, nominal_batch, varying_together
from capsjax.ops.kernels.vote_products import Poses, Weights, cast_votes
from capsjax.ops.votes import check_iterations, couple

BLOCK_FLOATS = 700_000  # a block's largest array: enough to share between cores, yet in cache
KEPT_FLOATS = 2**25  # 128 MiB: to bound memory, the backward pass recomputes larger couplings

Bias = Float[Array, "parents d"]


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


def route_blocked(
    poses: Poses,
    weights: Weights,
    bias: Bias,
    *,
    num_iterations: int,
    leaky: bool = False,
    stop_gradient: bool = False,
) -> Float[Array, "batch parents d"]:
    """Equals `route_plain`, but never forms the votes. It has reverse-mode derivatives only."""
    check_iterations(num_iterations)
    poses, weights, bias = varying_together(widen(poses), widen(weights), widen(bias))
    children, parents, k, d = weights.shape
    num_blocks = _count_blocks(children, parents * k * nominal_batch(poses.shape[0]))
    spare = -children % num_blocks  # children with pose 0 add nothing
    flat = jnp.pad(poses, ((0, 0), (0, spare), (0, 0))).reshape(-1, (children + spare) * k)
    ws = jnp.pad(weights, ((0, spare), (0, 0), (0, 0), (0, 0)))
    ws = ws.reshape(num_blocks, -1, parents, k, d)
    return _route(flat, ws, bias, num_iterations, leaky=leaky, stop_gradient=stop_gradient)


def _count_blocks(children: int, floats_per_child: int) -> int:
    """Counts blocks that fit BLOCK_FLOATS. It prefers a near divisor, since padding copies W."""
    least = min(children, -(-children * floats_per_child // BLOCK_FLOATS))
    return next((n for n in range(least, 2 * least + 1) if children % n == 0), least)


def _in_blocks(flat: Float[Array, "b numbers"], ws: Array) -> Float[Array, "blocks i k b"]:
    return flat.T.reshape(*ws.shape[:2], ws.shape[3], -1)


def _by_parent(w: Float[Array, "i j k d"]) -> Float[Array, "j n d"]:
    return w.swapaxes(0, 1).reshape(w.shape[1], -1, w.shape[3])


def _agreement(
    u: Float[Array, "i k b"], w: Float[Array, "j n d"], v: Float[Array, "j d b"]
) -> Float[Array, "j i b"]:
    """Computes û_ij · v_j for a block of children."""
    return fused_sum(jnp.einsum("jnd,jdb->jnb", w, v).reshape(-1, *u.shape) * u[None], 2)


def _weighted_sum(
    u: Float[Array, "i k b"], w: Float[Array, "j n d"], c: Float[Array, "j i b"]
) -> Float[Array, "j d b"]:
    """Computes Σ_i c_ij û_ij over a block of children."""
    weighted = (c[:, :, None] * u[None]).reshape(*w.shape[:2], -1)
    return jnp.einsum("jnd,jnb->jdb", w, weighted)


def _sweep(us: Array, ws: Array, total: Float[Array, "j d b"], *, leaky: bool) -> Array:
    """Computes one iteration's s, without the bias."""

    def add_block(s: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        u, w = block[0], _by_parent(block[1])
        return s + _weighted_sum(u, w, couple(_agreement(u, w, total), axis=0, leaky=leaky)), None

    return lax.scan(add_block, jnp.zeros_like(total), (us, ws))[0]


def _forward(
    flat: Array, ws: Array, bias: Array, num_iterations: int, leaky: bool, stop_gradient: bool
) -> tuple[Array, Any]:
    @custom_vmap
    def sweep(flat: Array, ws: Array, total: Array) -> Array:
        return _sweep(_in_blocks(flat[None], ws), ws, total[..., None], leaky=leaky)[..., 0]

    @sweep.def_vmap
    def sweep_batch(_: int, __: Any, flat: Array, ws: Array, total: Array) -> tuple[Array, bool]:
        """The batch goes last, along the vector lanes, where `vmap` would put it first."""
        us, total = _in_blocks(flat, ws), jnp.moveaxis(total, 0, -1)
        return jnp.moveaxis(_sweep(us, ws, total, leaky=leaky), -1, 0), True

    def route_one(flat: Array) -> Array:
        """Computes every iteration's s for one example."""

        def iterate(t: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            total, sums = carry
            s = sweep(flat, ws, total) + bias
            return total + squash(s), sums.at[t].set(s)

        votes_sum = flat @ ws.swapaxes(2, 3).reshape(flat.size, -1)
        s = votes_sum.reshape(bias.shape) / (len(bias) + leaky) + bias  # b = 0
        start = squash(s), jnp.broadcast_to(s, (num_iterations, *s.shape))
        return lax.fori_loop(1, num_iterations, iterate, start)[1]

    sums = jax.vmap(route_one)(flat)
    return squash(sums[:, -1]), (flat, ws, sums)


def _scalars(u: Array, w: Array, *, total: Array, ds: Array, leaky: bool) -> tuple[Array, Array]:
    """Computes a block's couplings, and the cotangent of their logits."""
    c = couple(_agreement(u, w, total), axis=0, leaky=leaky)
    dc = _agreement(u, w, ds)
    return c, c * (dc - jnp.sum(c * dc, axis=0, keepdims=True))


def _sweep_backward(
    us: Array, ws: Array, *, total: Array, ds: Array, leaky: bool
) -> tuple[Array, tuple[Array, Array] | None]:
    """Returns the cotangent of `total`, and each block's `_scalars` if they are small enough."""
    keep = math.prod(ws.shape[:3]) * nominal_batch(us.shape[-1]) <= KEPT_FLOATS

    def add_block(d_total: Array, block: tuple[Array, Array]) -> tuple[Array, Any]:
        u, w = block[0], _by_parent(block[1])
        c, db = _scalars(u, w, total=total, ds=ds, leaky=leaky)
        return d_total + _weighted_sum(u, w, db), (c, db) if keep else None

    return lax.scan(add_block, jnp.zeros_like(total), (us, ws))


def _backward(
    num_iterations: int, leaky: bool, stop_gradient: bool, saved: Any, dv: Array
) -> tuple[Array, Array, Array]:
    """Walks the iterations backwards, then turns the votes' cotangent into those of u and W.

    That cotangent is a short sum, δû_ij = Σ_t c_ij δs_j + δb_ij V_j, so a block of it is cheap
    to form from its `scalars` (c, δb) and `vectors` (δs, V). It serves the whole batch at once:
    under `vmap`, each image would get a δW of its own.
    """
    flat, ws, sums = saved
    us = _in_blocks(flat, ws)
    _, size, parents, k, d = ws.shape
    sums, dv = jnp.moveaxis(sums, 0, -1), jnp.moveaxis(dv, 0, -1)
    totals = jnp.cumsum(squash(sums, axis=2), axis=0)
    scalars, vectors = [], []
    d_totals, d_bias = jnp.zeros_like(dv), jnp.zeros_like(dv)
    for t in reversed(range(num_iterations)):
        (ds,) = jax.vjp(partial(squash, axis=1), sums[t])[1](dv)
        d_bias += ds
        if t == 0:
            break
        d_total, kept = _sweep_backward(us, ws, total=totals[t - 1], ds=ds, leaky=leaky)
        scalars.append(kept)
        vectors.append((ds, totals[t - 1]))
        if stop_gradient:
            ds = jnp.zeros_like(ds)
            break
        dv = d_totals = d_totals + d_total
    uniform = ds / (parents + leaky)

    def one_block(block: Any) -> tuple[Array, Array]:
        u, w, scalars = block
        d_votes = jnp.broadcast_to(uniform, (size, *uniform.shape))
        for kept, (ds, total) in zip(scalars, vectors, strict=True):
            c, db = kept or _scalars(u, _by_parent(w), total=total, ds=ds, leaky=leaky)
            d_votes += c.swapaxes(0, 1)[:, :, None] * ds[None]
            if not stop_gradient:
                d_votes += db.swapaxes(0, 1)[:, :, None] * total[None]
        d_votes = d_votes.reshape(size, parents * d, -1)
        du = w.swapaxes(1, 2).reshape(size, k, -1) @ d_votes
        dw = d_votes @ u.swapaxes(1, 2)
        return du, dw.reshape(size, parents, d, k).swapaxes(2, 3)

    du, dw = lax.map(one_block, (us, ws, scalars))
    return du.reshape(flat.shape[::-1]).T, dw, d_bias.sum(-1)


@partial(jax.custom_vjp, nondiff_argnums=(3, 4, 5))
def _route(
    flat: Array, ws: Array, bias: Array, num_iterations: int, leaky: bool, stop_gradient: bool
) -> Array:
    return _forward(flat, ws, bias, num_iterations, leaky=leaky, stop_gradient=stop_gradient)[0]


_route.defvjp(_forward, _backward)
