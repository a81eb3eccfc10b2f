"""Compares each pretrained backbone's features with those of timm or transformers.

pip install timm transformers && python -m benchmarks.published_features

Their side computes in float64, so that the difference is our error alone.
"""

import sys

import jax
import numpy as np
import timm
import torch
import transformers

import capsjax
from capsjax.models.backbones import BACKBONES
from capsjax.models.pretrained.base import IMAGENET

TOLERANCE = 1e-4
SIZES = ((224, 224), (100, 150))  # the usual size, and one that no patch or stride divides


def ours(name: str, images: np.ndarray) -> np.ndarray:
    model = capsjax.CapsNet(2, backbone=name, primary_kernel=1, decoder=False)
    shapes = jax.eval_shape(model.init, jax.random.key(0), images)
    frozen = capsjax.with_pretrained_weights(model, shapes)["frozen"]["backbone"]
    return np.asarray(jax.jit(BACKBONES.find(name)().apply)({"frozen": frozen}, images))


@torch.no_grad()
def theirs(name: str, images: np.ndarray) -> np.ndarray:
    repository = BACKBONES.find(name).repository
    pixels = torch.tensor((images - np.array(IMAGENET[0])) / IMAGENET[1]).permute(0, 3, 1, 2)
    if repository.startswith("timm/"):
        resnet = timm.create_model(f"hf-hub:{repository}", pretrained=True).double().eval()
        return resnet.forward_features(pixels).permute(0, 2, 3, 1).numpy()
    transformer = transformers.AutoModel.from_pretrained(repository).double().eval()
    tokens = transformer(pixels).last_hidden_state.numpy()
    patches = tokens[:, 1:].reshape(len(images), images.shape[1] // 14, images.shape[2] // 14, -1)
    return np.concatenate([patches, np.broadcast_to(tokens[:, None, :1], patches.shape)], -1)


def main() -> int:
    errors = []
    for name in ("resnet18", "resnet50", "dinov2_small"):
        for size in SIZES:
            images = np.random.default_rng(0).random((2, *size, 3), np.float32)
            errors.append(np.abs(ours(name, images) - theirs(name, images)).max())
            print(f"{name} at {size[0]}x{size[1]}: the largest difference is {errors[-1]:.1e}")
    return int(max(errors) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
