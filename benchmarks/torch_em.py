"""Matrix capsules with EM routing in PyTorch, written for speed, with a capsjax model's weights."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.torch_capsnet import convolution, parameter
from benchmarks.torch_layers import across_windows, windows_of
from benchmarks.torch_routing import Products, em_routing


class Layer(nn.Module):
    """`windows` lists the children of each position, out of a `total` of them."""

    def __init__(self, params: Any, windows: Tensor, total: int, offsets: Any = None) -> None:
        super().__init__()
        self.weights = parameter(params["weights"])
        self.beta_u, self.beta_a = (parameter(params["rule"][x]) for x in ("beta_u", "beta_a"))
        self.windows, self.softmax = (
            windows,
            partial(across_windows, windows=windows, children=total),
        )
        self.offsets = None if offsets is None else torch.tensor(offsets, dtype=torch.float32)
        self.cost_scale = 100 * len(windows) * self.weights.shape[1] / total

    def forward(self, poses: Tensor, activations: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.weights.repeat(self.windows.shape[1] // len(self.weights), 1, 1, 1)
        children = poses[:, self.windows].flatten(0, 1).unflatten(-1, (4, 4))
        votes = torch.einsum("bimk,ijkn->bjimn", children, weights).flatten(-2).contiguous()
        if self.offsets is not None:
            votes = votes + self.offsets
        u = Products(votes.transpose(1, 2), self.softmax)
        present = activations[:, self.windows].flatten(0, 1)
        means, scores = em_routing(u, present, self.beta_u, self.beta_a, self.cost_scale)
        return means.reshape(len(poses), -1, 16), scores.reshape(len(poses), -1)


class MatrixCapsNet(nn.Module):
    """This is the network of `em.py:paper`, for images of (batch, 1, 28, 28)."""

    def __init__(self, params: Any) -> None:
        super().__init__()
        self.conv1, self.primary = (
            convolution(params["conv1"], 2),
            convolution(params["primary"], 1),
        )
        self.layers = nn.ModuleList()
        for name, side, types, stride in (("capsules_0", 12, 8, 2), ("capsules_1", 5, 16, 1)):
            windows = windows_of(side, types, 3, stride)
            self.layers.append(Layer(params[name], windows, side * side * types))
        centres = (np.indices((3, 3, 16))[:2].reshape(2, -1).T + 0.5) / 3
        offsets = np.pad(centres, ((0, 0), (0, 14)))
        self.layers.append(Layer(params["classes"], torch.arange(144)[None], 144, offsets))

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        x = self.primary(F.relu(self.conv1(images), inplace=True))
        x = x.permute(0, 2, 3, 1).reshape(len(images), -1, 17)
        poses, scores = x[..., :16], x[..., 16].sigmoid()
        for layer in self.layers:
            poses, scores = layer(poses, scores)
        shortfall = F.relu(0.5 - (scores.gather(1, labels[:, None]) - scores)).square()
        return shortfall.scatter(1, labels[:, None], 0.0).sum() / len(images)
