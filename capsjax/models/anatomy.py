"""Finds out what any network is made of, a user's included, by tracing it on one image."""

import inspect
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from capsjax.errors import CapsjaxError, failure_in
from capsjax.layers import Decoder, DenseCapsules, RoutingRule
from capsjax.layers.notes import INTERMEDIATES, PENALTIES, Note
from capsjax.layers.routed import RoutedLayer
from capsjax.layers.rules import ROUTING_RULES
from capsjax.layers.standardiser import Standardiser
from capsjax.models.output import Output
from capsjax.models.pretrained.base import GIVEN, Pretrained
from capsjax.ops.kernels.fast_or_plain import for_platform, platform
from capsjax.registry import Registry

WEIGHT_COST = 4  # of updating one weight, in multiply-adds of a convolution on a CPU


@dataclass(frozen=True, eq=False)
class Anatomy:
    """Arrays are shapes alone. A part that the network lacks is None.

    Attributes:
      notes: those that our layers have sown, in the order of their calls.
      other_work: the multiply-adds of any other convolutions, such as `nn.Conv`'s.
    """

    image_shape: tuple[int, ...]
    output: Any
    variables: Any
    notes: list[Note]
    other_work: int

    def layers(self, kind: type) -> list[Note]:
        return [x for x in self.notes if isinstance(x.module, kind)]

    @property
    def rule(self) -> RoutingRule | None:
        """This is the rule of the last routed layer."""
        return last.module.make_rule() if (last := _last(self.layers(RoutedLayer))) else None

    @property
    def classes(self) -> Note | None:
        """This is the last `DenseCapsules` that has one capsule for each class."""
        count = self.output.scores.shape[-1]
        return _last([x for x in self.layers(DenseCapsules) if x.module.num_capsules == count])

    @property
    def decoder(self) -> Note | None:
        return _last(self.layers(Decoder))

    @property
    def backbone(self) -> Note | None:
        """This is a pretrained backbone."""
        return _last(self.layers(Pretrained))

    @property
    def standardisers(self) -> list[Note]:
        return self.layers(Standardiser)

    @property
    def frozen_work(self) -> int:
        """These are the multiply-adds of the backbone's frozen part, for one image."""
        backbones = self.layers(Pretrained)
        return sum(x.work * x.module.frozen_stages // (x.module.num_blocks + 2) for x in backbones)

    @property
    def work(self) -> int:
        """This is a rough cost of training on one image, which follows from the layers' sizes."""
        layers = sum(x.work for x in self.notes) + self.other_work - self.frozen_work
        return layers + WEIGHT_COST * self.parameters

    @property
    def parameters(self) -> int:
        return sum(x.size for x in jax.tree.leaves(self.variables["params"]))

    @property
    def slow_in_loops(self) -> bool:
        """On a CPU, XLA's gradients of a convolution take up to 100 times as long inside a loop."""
        learning = (x.module for x in self.notes if getattr(x.module, "fine_tune", True))
        plain = self.other_work or any(getattr(x, "fast", None) is False for x in learning)
        return bool(plain) and platform() == "cpu"

    def given(self, features: Any) -> dict[str, Any]:
        """Gives the collection in which the backbone finds its frozen part's `features`."""
        if features is None or self.backbone is None:
            return {}
        return {GIVEN: self.backbone.placed({"features": features})}

    def describe(self, name: str) -> str:
        """Names the network, its rule and any iterations."""
        if self.rule is None:
            return f"{name}, with no routing"
        count = getattr(self.rule, "num_iterations", None)
        passes = f" with {count} iteration{'s' * (count != 1)}" if count else ""
        return f"{name}, {ROUTING_RULES.name_of(type(self.rule))} routing{passes}"


def dissect(model: nn.Module, image_shape: tuple[int, ...], num_outputs: int) -> Anatomy:
    """Also refuses a network that fails, or that does not keep to `register_model`'s terms."""
    try:
        hash(model)
    except TypeError:
        raise CapsjaxError(
            f"A field of {type(model).__name__} is a list, a dict or an array, which `jax.jit` "
            "cannot take as a constant. Make it a tuple."
        ) from None
    return _dissect(model, image_shape, num_outputs, Registry.changes)


@lru_cache(maxsize=8)  # a launch or a report asks several times
def _dissect(model: nn.Module, image_shape: tuple[int, ...], num_outputs: int, _: int) -> Anatomy:
    name = type(model).__name__

    @for_platform
    def trace() -> Any:
        images = jnp.zeros((1, *image_shape))
        return model.init_with_output(jax.random.key(0), images, None, train=False, mutable=True)

    try:
        inspect.signature(model.__call__).bind("images", "labels", train=False)
    except TypeError:
        raise CapsjaxError(
            f"{name} takes other arguments than the trainer passes. "
            "Define __call__(self, images, labels=None, *, train=False)."
        ) from None
    try:
        program, (output, variables) = jax.make_jaxpr(trace, return_shape=True)()
    except CapsjaxError:
        raise
    except Exception as error:  # the network, its rule or its backbone is the user's code
        file = inspect.unwrap(type(model).__call__).__code__.co_filename
        raise CapsjaxError(f"Cannot build {name}{failure_in(file, error)}") from error
    scores = output.scores if isinstance(output, Output) else None
    if getattr(scores, "shape", ())[-1:] != (num_outputs,) or "params" not in variables:
        raise CapsjaxError(
            f"{name} must have parameters, and return capsjax.Output(scores) with scores of shape "
            f"(batch, {num_outputs}). Its first field is the number of classes."
        )
    variables.pop(PENALTIES, None)
    sown = jax.tree.leaves(variables.pop(INTERMEDIATES, {}), lambda x: isinstance(x, Note))
    notes = sorted((x for x in sown if isinstance(x, Note)), key=lambda x: x.order)
    return Anatomy(image_shape, output, variables, notes, _other_work(program.jaxpr))


def _other_work(program: Any) -> int:
    total = 0
    for equation in program.eqns:
        if "convolve" in str(equation.source_info.name_stack):  # the scope of our own convolutions
            continue
        if equation.primitive.name == "conv_general_dilated":
            y, kernel = equation.outvars[0].aval, equation.invars[1].aval
            features = y.shape[equation.params["dimension_numbers"].out_spec[1]]
            total += y.size // features * kernel.size
        total += sum(map(_other_work, jaxprs_in_params(equation.params)))
    return total


def _last(notes: list[Note]) -> Note | None:
    return notes[-1] if notes else None
