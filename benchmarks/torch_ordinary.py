"""The networks without capsules in PyTorch, with the weights of a capsjax model."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.torch_capsnet import convolution, linear


class Ordinary(nn.Module):
    """Takes images as (batch, channels, height, width)."""

    def __init__(self, features: list[nn.Module], head: list[nn.Module]) -> None:
        super().__init__()
        self.features, self.head = nn.Sequential(*features), nn.Sequential(*head)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        flat = self.features(images).permute(0, 2, 3, 1).flatten(1)
        return F.cross_entropy(self.head(flat), labels)


def _convolution(params: Any, stride: int, padding: str) -> nn.Conv2d:
    """At stride 2, XLA's SAME pads only the far sides, and PyTorch's own padding cannot.

    A copy to pad would slow PyTorch, so the comparison turns its images and weights half round.
    """
    layer = convolution({**params, "kernel": params["kernel"][::-1, ::-1]}, stride)
    layer.padding = (layer.kernel_size[0] // 2 * (padding == "SAME"),) * 2
    return layer


def _first_linear(params: Any, channels: int) -> nn.Linear:
    """Takes the positions in reverse, since the maps are turned half round."""
    by_position = params["kernel"].reshape(-1, channels, params["bias"].size)
    return linear({**params, "kernel": by_position[::-1].reshape(params["kernel"].shape)})


def blocks(model: Any, params: Any) -> Ordinary:
    layers: list[nn.Module] = []
    for index, stride in enumerate(model.block_strides, 1):
        layer = _convolution(params[f"conv{index}"], stride, model.padding)
        layers += [layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(True)]
    return Ordinary(layers, [_first_linear(params["classes"], model.block_channels[-1])])


def cnn(model: Any, params: Any) -> Ordinary:
    layers: list[nn.Module] = []
    for name in ("conv1", "conv2"):
        layers += [_convolution(params[name], 1, "SAME"), nn.MaxPool2d(2), nn.ReLU(True)]
    hidden = _first_linear(params["hidden_0"], model.cnn_channels[-1])
    return Ordinary(layers, [hidden, nn.ReLU(True), linear(params["classes"])])
