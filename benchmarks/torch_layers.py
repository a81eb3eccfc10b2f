"""Each public layer in PyTorch, as a function of capsjax's parameters and input.

A twin gets the layer, the form of its routing, and then its tensors. Kernels come in PyTorch's own
order of axes, as `stored` gives them, and maps have their channels last in memory.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.torch_routing import Sums, routing, squash
from capsjax.layers import UpCapsules

Params = dict[str, Any]


def stored(layer: Any, array: np.ndarray, is_kernel: bool) -> Tensor:
    if not is_kernel:
        return torch.tensor(array)
    if array.ndim == 2:
        return torch.tensor(array.T.copy())
    up = isinstance(layer, UpCapsules)
    array = array[::-1, ::-1].transpose(2, 3, 0, 1) if up else array.transpose(3, 2, 0, 1)
    return torch.tensor(array.copy()).contiguous(memory_format=torch.channels_last)


def across_windows(logits: Tensor, windows: Tensor, children: int) -> Tensor:
    """Normalises (batch * positions, children, parents) over all the parents of a child.

    `windows` lists the children of each position, out of so many `children`.
    """
    logits = logits.unflatten(0, (-1, len(windows)))
    index, blank = (
        windows.flatten().expand(len(logits), -1),
        logits.new_zeros(len(logits), children),
    )
    tops = logits.detach().amax(3).flatten(1)
    tops = blank.scatter_reduce(1, index, tops, "amax", include_self=False)
    weights = (logits - tops[:, windows][..., None]).exp()
    totals = blank.scatter_add(1, index, weights.sum(3).flatten(1))
    return (weights / totals[:, windows][..., None]).flatten(0, 1)


def windows_of(side: int, types: int, size: int, stride: int) -> Tensor:
    grid = torch.arange(side * side * types).view(side, side, types)
    windows = grid.unfold(0, size, stride).unfold(1, size, stride)
    return windows.permute(0, 1, 3, 4, 2).reshape(-1, size * size * types)


def primary_capsules(layer: Any, _: type[Sums], params: Params, x: Tensor) -> Tensor:
    y = F.conv2d(x.permute(0, 3, 1, 2), params["kernel"], params["bias"], layer.stride)
    return squash(y.permute(0, 2, 3, 1).unflatten(-1, (-1, layer.dim)))


def dense_capsules(layer: Any, form: type[Sums], params: Params, x: Tensor) -> Tensor:
    return routing(form(torch.einsum("bik,ijkd->bijd", x, params["weights"])))


def sets(layer: Any, _: type[Sums], params: Params, x: Tensor) -> Tensor:
    """Like capsjax, it takes the shared W out of the sums, and never forms the votes."""
    x, w = torch.where(padding_mask(x)[..., None], x, 0), params["weights"][0]
    v = total = squash(torch.einsum("bk,jkd->bjd", x.sum(1), w) / len(w))
    for _step in range(2):
        c = (torch.einsum("jkd,bjd->bjk", w, total) @ x.mT).softmax(1)
        v = squash(torch.einsum("bjk,jkd->bjd", c @ x, w))
        total = total + v
    return v


def padding_mask(x: Any) -> Any:
    """Calls about half of the children real, in either library."""
    return x[..., 0] > 0


def conv_capsules(layer: Any, form: type[Sums], params: Params, x: Tensor) -> Tensor:
    batch, side, _, types, _ = x.shape
    windows = windows_of(side, types, layer.kernel_size, layer.stride)
    votes = torch.einsum("bpik,ijkd->bpijd", x.flatten(1, 3)[:, windows], params["weights"])
    u = form(votes.flatten(0, 1), lambda b: across_windows(b, windows, side * side * types))
    rows = (side - layer.kernel_size) // layer.stride + 1
    return routing(u).unflatten(0, (batch, rows, rows))


def local_capsules(layer: Any, form: type[Sums], params: Params, x: Tensor) -> Tensor:
    """PyTorch pads both sides alike, as SAME does for the sizes that `public.py` draws."""
    batch, types = len(x), x.shape[3]
    maps = x.movedim(3, 1).flatten(0, 1).permute(0, 3, 1, 2)
    margin = layer.kernel_size // 2
    if isinstance(layer, UpCapsules):
        y = F.conv_transpose2d(maps, params["kernel"], None, 2, margin - 1)
    else:
        y = F.conv2d(maps, params["kernel"], None, layer.stride, margin)
    votes = y.unflatten(0, (batch, types)).permute(0, 3, 4, 1, 2)
    u = form(votes.reshape(-1, types, layer.num_types, layer.dim))
    return routing(u).unflatten(0, (batch, *y.shape[2:]))


def decoder(layer: Any, _: type[Sums], params: Params, x: Tensor) -> Tensor:
    longest = torch.linalg.vector_norm(x, dim=-1).argmax(-1)
    x = (x * F.one_hot(longest, x.shape[1])[..., None]).flatten(1)
    for name in ("hidden_0", "hidden_1", "output"):
        x = F.linear(x, params[name]["kernel"], params[name]["bias"])
        x = x.sigmoid() if name == "output" else x.relu_()
    return x.unflatten(1, layer.image_shape)


TWINS = {
    "PrimaryCapsules": primary_capsules,
    "DenseCapsules": dense_capsules,
    "sets": sets,
    "ConvCapsules": conv_capsules,
    "LocalCapsules": local_capsules,
    "UpCapsules": local_capsules,
    "Decoder": decoder,
}
