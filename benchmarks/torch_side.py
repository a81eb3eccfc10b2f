"""The same work in PyTorch, in each form that its best user would try."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import torch_capsnet
from benchmarks.timing import Contenders

LAYOUTS = {"eager": torch.contiguous_format, "channels-last": torch.channels_last}


def _images(x: np.ndarray, form: str) -> Tensor:
    layout = LAYOUTS.get(form, torch.channels_last)
    return torch.tensor(x).permute(0, 3, 1, 2).clone(memory_format=layout)


def _model(params: Any, form: str) -> Any:
    model = torch_capsnet.CapsNet(params)
    for layer in (model.conv1, model.primary):
        layer.to(memory_format=LAYOUTS.get(form, torch.channels_last))
    return model


def _maybe_compiled(function: Callable[..., Tensor], form: str) -> Callable[..., Tensor]:
    return torch.compile(function, dynamic=False) if form == "compile" else function


def training(params: Any, images: np.ndarray, labels: np.ndarray) -> Contenders:
    def contender(form: str) -> Callable[[], Tensor]:
        model, x, y = _model(params, form), _images(images, form), torch.tensor(labels)
        adam = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
        loss = _maybe_compiled(model.loss, form)

        def step() -> Tensor:
            adam.zero_grad()
            value = loss(x, y)
            value.backward()
            adam.step()
            return value.detach()

        return step

    return {form: contender(form) for form in (*LAYOUTS, "compile")}


def inference(params: Any, images: np.ndarray) -> Contenders:
    def contender(form: str) -> Callable[[], Tensor]:
        model = _model(params, form)
        scores = _maybe_compiled(lambda x: torch.linalg.vector_norm(model(x), dim=-1), form)
        return partial(torch.inference_mode()(scores), _images(images, form))

    return {form: contender(form) for form in (*LAYOUTS, "compile")}


def _backward(function: Callable[..., Tensor], x: Tensor, *weights: Tensor) -> Callable[[], Tensor]:
    x.requires_grad_()

    def call() -> Tensor:
        value = function(x).square().mean()
        torch.autograd.grad(value, (x, *weights))
        return value.detach()

    return call


def routed_layer(params: Any, poses: np.ndarray) -> Contenders:
    w = torch_capsnet.parameter(params["weights"])
    return {
        form: _backward(
            partial(_maybe_compiled(torch_capsnet.route, form), weights=w), torch.tensor(poses), w
        )
        for form in ("eager", "compile")
    }


def primary_layer(params: Any, features: np.ndarray, stride: int, padding: str) -> Contenders:
    def contender(form: str) -> Callable[[], Tensor]:
        layer = torch_capsnet.convolution(params, stride).to(memory_format=LAYOUTS[form])
        if padding == "SAME":  # PyTorch pads both sides alike, so the features' size must be odd
            layer.padding = (layer.kernel_size[0] // 2,) * 2

        def poses(x: Tensor) -> Tensor:
            return torch_capsnet.squash(layer(x).permute(0, 2, 3, 1).reshape(len(x), -1, 8))

        return _backward(poses, _images(features, form), *layer.parameters())

    return {form: contender(form) for form in LAYOUTS}
