"""The paper's CapsNet in PyTorch, written for speed, with the weights of a capsjax model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.torch_routing import Products, routing, squash


def parameter(array: Any, *axes: int) -> nn.Parameter:
    array = np.asarray(array)
    return nn.Parameter(torch.tensor(array.transpose(axes) if axes else array).contiguous())


def convolution(params: Any, stride: int) -> nn.Conv2d:
    size, _, inputs, outputs = params["kernel"].shape
    layer = nn.Conv2d(inputs, outputs, size, stride)
    layer.weight, layer.bias = parameter(params["kernel"], 3, 2, 0, 1), parameter(params["bias"])
    return layer


def linear(params: Any) -> nn.Linear:
    layer = nn.Linear(*params["kernel"].shape)
    layer.weight, layer.bias = parameter(params["kernel"], 1, 0), parameter(params["bias"])
    return layer


class CapsNet(nn.Module):
    """Takes images as (batch, channels, height, width)."""

    def __init__(self, params: Any) -> None:
        super().__init__()
        self.conv1 = convolution(params["conv1"], 1)
        self.primary = convolution(params["primary"], 2)
        self.weights = parameter(params["classes"]["weights"])
        first, second, last = (
            linear(params["decoder"][name]) for name in ("hidden_0", "hidden_1", "output")
        )
        self.decoder = nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True), last)

    def forward(self, images: Tensor) -> Tensor:
        features = self.primary(F.relu(self.conv1(images), inplace=True))
        poses = features.permute(0, 2, 3, 1).reshape(len(images), -1, self.weights.shape[2])
        return routing(Products(torch.einsum("bik,ijkd->bijd", squash(poses), self.weights)))

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        capsules = self(images)
        lengths = torch.linalg.vector_norm(capsules, dim=-1)
        present = F.one_hot(labels, lengths.shape[1]).float()
        margin = present * F.relu(0.9 - lengths) ** 2
        margin = margin + 0.5 * (1 - present) * F.relu(lengths - 0.1) ** 2
        drawn = self.decoder((capsules * present[..., None]).flatten(1)).sigmoid()
        error = (drawn - images.permute(0, 2, 3, 1).flatten(1)) ** 2
        return (margin.sum() + 0.0005 * error.sum()) / len(images)
