"""The same work in PyTorch, in each form that its best user would try."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import torch_capsnet, torch_em, torch_ordinary
from benchmarks.timing import Contenders

LAYOUTS = {"eager": torch.contiguous_format, "channels-last": torch.channels_last}
FORMS = (*LAYOUTS, "compile")
TWINS: dict[str, Callable[[Any, Any], Any]] = {
    "CapsNet": lambda _, params: torch_capsnet.CapsNet(params),
    "MatrixCapsNet": lambda _, params: torch_em.MatrixCapsNet(params),
    "DeepLinear": torch_ordinary.blocks,
    "CNN": torch_ordinary.cnn,
}


def _images(x: np.ndarray, form: str) -> Tensor:
    layout = LAYOUTS.get(form, torch.channels_last)
    return torch.tensor(x).permute(0, 3, 1, 2).clone(memory_format=layout)


def _twin(model: Any, params: Any, form: str) -> Any:
    twin = TWINS[type(model).__name__](model, params)
    for layer in twin.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.to(memory_format=LAYOUTS.get(form, torch.channels_last))
    return twin


def maybe_compiled(function: Callable[..., Tensor], form: str) -> Callable[..., Tensor]:
    if form == "CUDA graphs":
        return torch.compile(function, dynamic=False, mode="reduce-overhead")
    return torch.compile(function, dynamic=False) if form.startswith("compile") else function


def training(
    model: Any, params: Any, images: np.ndarray, labels: np.ndarray, forms: tuple[str, ...] = FORMS
) -> Contenders:
    """A model in bfloat16 gets a twin under autocast."""
    halved = np.dtype(model.dtype).itemsize == 2

    def contender(form: str) -> Callable[[], Tensor]:
        twin = _twin(model, params, form)
        turned = isinstance(twin, torch_ordinary.Ordinary)
        x, y = (
            _images(images[:, ::-1, ::-1].copy() if turned else images, form),
            torch.tensor(labels),
        )
        adam = torch.optim.Adam(twin.parameters(), 1e-4, fused=True)
        loss = maybe_compiled(twin.loss, form)

        def step() -> Tensor:
            adam.zero_grad()
            with torch.autocast(x.device.type, torch.bfloat16, halved):
                value = loss(x, y)
            value.backward()
            adam.step()
            return value.detach()

        return step

    return {form: contender(form) for form in forms}


def inference(model: Any, params: Any, images: np.ndarray) -> Contenders:
    def contender(form: str) -> Callable[[], Tensor]:
        twin = _twin(model, params, form)
        scores = maybe_compiled(lambda x: torch.linalg.vector_norm(twin(x), dim=-1), form)
        return partial(torch.inference_mode()(scores), _images(images, form))

    return {form: contender(form) for form in FORMS}
