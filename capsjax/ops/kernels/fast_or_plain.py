"""What the fast paths share: the choice among them and the plain path, and a few helpers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
from jax import lax

# Inside `with known_platform("cpu")`, or any other name, only that platform's path is traced.
known_platform = jax.make_user_context()
PLAIN = "plain"  # as such a name, it keeps the sums of `sums.py` as ordinary ones


def platform() -> str:
    """Names the platform whose paths this process runs."""
    return known_platform.value or jax.default_backend()


def choose(
    fast: bool | None,
    *args: Any,
    plain: Callable[..., Any],
    cpu: Callable[..., Any],
    accelerator: Callable[..., Any] | None = None,
) -> Any:
    """Calls `plain` if `fast` is False, and otherwise the path for the platform.

    Unless the platform is known, both paths are traced, and JAX keeps one when it lowers the
    program. So an export gets its target's path. The accelerator's is `plain` by default.
    """
    accelerator = accelerator or plain
    if (fast is not None and not fast) or cpu is accelerator is plain:
        return plain(*args)
    if known_platform.value:
        return (cpu if known_platform.value == "cpu" else accelerator)(*args)
    paths = {"cpu": for_platform(cpu, "cpu"), "default": for_platform(accelerator, "gpu")}
    return lax.platform_dependent(*args, **paths)


def for_platform(function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """Makes `function` trace one platform's paths alone, by default those of this process."""

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        with known_platform(name or platform()):
            return function(*args, **options)

    return call


def nominal_batch(size: Any) -> int:
    """Returns the batch size to plan for. An export's symbolic size counts as a large batch."""
    return size if isinstance(size, int) else 128  # the batch of the paper's network
