"""How exactly an accelerator multiplies float32 numbers. docs/runs.md has the table."""

from contextlib import AbstractContextManager, nullcontext

import jax


def products_at(precision: str | None) -> AbstractContextManager[None]:
    """Sets the precision of the products that are traced inside it. None leaves JAX's own."""
    return nullcontext() if precision is None else jax.default_matmul_precision(precision)
