"""Matrix capsules with EM routing in PyTorch, written for speed, with a capsjax model's weights.

Votes are (batch, positions, parents, children, 16), so that the sums of an M step are batched
matmuls over contiguous memory. The E step reuses the M step's squared differences.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.torch_capsnet import convolution, parameter
from capsjax.ops.em import VARIANCE_FLOOR
from capsjax.ops.votes import LEAST_MASS


class Layer(nn.Module):
    """`windows` lists the children of each position: (positions, children)."""

    def __init__(self, params: Any, windows: np.ndarray, total: int, offsets: Any = None) -> None:
        super().__init__()
        self.weights = parameter(params["weights"])
        self.beta_u, self.beta_a = (parameter(params["rule"][x]) for x in ("beta_u", "beta_a"))
        self.windows, self.total = torch.tensor(windows), total
        self.offsets = None if offsets is None else torch.tensor(offsets, dtype=torch.float32)
        self.cost_scale = 100 * len(windows) * self.weights.shape[1] / total

    def _softmax(self, logits: Tensor) -> Tensor:
        """Normalises over all the parents of a child, at whichever position."""
        index = self.windows.flatten().expand(len(logits), -1)
        blank = logits.new_zeros(len(logits), self.total)
        tops = logits.detach().amax(2).flatten(1)
        tops = blank.scatter_reduce(1, index, tops, "amax", include_self=False)
        weights = (logits - tops[:, self.windows][:, :, None]).exp()
        totals = blank.scatter_add(1, index, weights.sum(2).flatten(1))
        return weights / totals[:, self.windows][:, :, None]

    def forward(self, poses: Tensor, activations: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.weights.repeat(self.windows.shape[1] // len(self.weights), 1, 1, 1)
        children = poses[:, self.windows].unflatten(-1, (4, 4))
        votes = torch.einsum("bpimk,ijkn->bpjimn", children, weights).flatten(-2).contiguous()
        if self.offsets is not None:
            votes = votes + self.offsets
        present = activations[:, self.windows][:, :, None]
        r = self._softmax(votes.new_zeros(1, *votes.shape[1:4]))
        for iteration in range(3):
            w = r * present
            mass = w.sum(-1, keepdim=True)
            share = (w / mass.clamp(LEAST_MASS)).unsqueeze(-2)
            mean = share @ votes
            squares = (votes - mean).square()
            variance = share @ squares + VARIANCE_FLOOR
            spread = 0.5 * variance.log().sum(-1)
            cost = self.cost_scale * mass * (16 * self.beta_u[:, None] + spread)
            logit = 0.01 * (1 - 0.95 ** (iteration + 1)) * (self.beta_a[:, None] - cost)
            if iteration < 2:
                distance = (variance.reciprocal() @ squares.mT).squeeze(-2)
                r = self._softmax(F.logsigmoid(logit) - spread - 0.5 * distance)
        return mean.reshape(len(poses), -1, 16), logit.sigmoid().flatten(1)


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
            grid = np.arange(side * side * types).reshape(side, side, types)
            windows = np.lib.stride_tricks.sliding_window_view(grid, (3, 3, types))
            windows = windows[::stride, ::stride].reshape(-1, 9 * types)
            self.layers.append(Layer(params[name], windows, grid.size))
        centres = (np.indices((3, 3, 16))[:2].reshape(2, -1).T + 0.5) / 3
        offsets = np.pad(centres, ((0, 0), (0, 14)))
        self.layers.append(Layer(params["classes"], np.arange(144)[None], 144, offsets))

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        x = self.primary(F.relu(self.conv1(images), inplace=True))
        x = x.permute(0, 2, 3, 1).reshape(len(images), -1, 17)
        poses, scores = x[..., :16], x[..., 16].sigmoid()
        for layer in self.layers:
            poses, scores = layer(poses, scores)
        shortfall = F.relu(0.5 - (scores.gather(1, labels[:, None]) - scores)).square()
        return shortfall.scatter(1, labels[:, None], 0.0).sum() / len(images)
