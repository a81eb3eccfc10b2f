"""Dynamic routing of children that share their matrices, which never forms the votes.

If û_ij = u_i W_j, then W can be taken out of both sums of an iteration:

    b_ij = u_i · (W_j V_j)        s_j = (Σ_i c_ij u_i) W_j

Here V_j (`total`) sums v_j over earlier iterations. So W meets one vector for each parent, however
many children there are. Axes: t type of child, i child of that type, j parent, k and d their poses.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from capsjax.ops.capsules import squash, widen
from capsjax.ops.kernels.sharding import on_each_device
from capsjax.ops.votes import UNROLLED, couple


@on_each_device
def route_shared(
    poses: Float[Array, "batch children k"],
    weights: Float[Array, "types parents k d"],
    bias: Float[Array, "parents d"],
    *,
    num_iterations: int,
    leaky: bool = False,
    stop_gradient: bool = False,
) -> Float[Array, "batch parents d"]:
    """Equals `routing` of the votes. The children take the types in turn, as those of a grid do."""
    (types, parents, k, _), w = weights.shape, widen(weights)

    def route_one(pose: Array) -> Array:
        u = pose.reshape(-1, types, k).swapaxes(0, 1)

        def iterate(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            total = carry[0] + carry[1]
            b = _times_children(jnp.einsum("tjkd,jd->tjk", w, total), u, 2)
            c = lax.optimization_barrier(couple(b, axis=1, leaky=leaky))
            c = lax.stop_gradient(c) if stop_gradient else c
            s = jnp.einsum("tjk,tjkd->jd", _times_children(c, u, 1), w)
            return total, squash(s + widen(bias))

        v = squash(jnp.einsum("tk,tjkd->jd", u.sum(1), w) / (parents + leaky) + widen(bias))
        return lax.fori_loop(1, num_iterations, iterate, (jnp.zeros_like(v), v), unroll=UNROLLED)[1]

    return jax.vmap(route_one)(widen(poses))


def _times_children(x: Array, u: Array, axis: int) -> Array:
    """Contracts the last axis of `x` with this one of `u`, for each type.

    Spelt with `@` and a transpose, this would make XLA copy the children, which doubles the time.
    """
    return lax.dot_general(x, u, (((2,), (axis,)), ((0,), (0,))))
