"""The small vision transformer of DINOv2 (Oquab and others 2023), which learned without labels."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.models.pretrained.base import Pretrained, Weight
from capsjax.ops.capsules import layer_norm, widen
from capsjax.ops.kernels.sharding import on_each_device

# These are the sizes in the published config.json.
PATCH, WIDTH, HEADS, HIDDEN, TRAINED_SIDE, EPSILON = 14, 384, 6, 1536, 518 // 14, 1e-6


class DinoV2Small(Pretrained):
    """Each position of its map has a patch's token, and then the class token of the whole image.

    Pixels beyond the last whole patch of 14x14 are left out.
    """

    repository = "facebook/dinov2-small"
    revision = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    num_blocks, smallest_side = 12, PATCH
    pixel_work = 122_000

    def stem(self, weight: Weight, pixels: Array) -> Array:
        rows, columns = pixels.shape[1] // PATCH, pixels.shape[2] // PATCH
        name = "embeddings.patch_embeddings.projection"
        kernel = weight(f"{name}.weight", WIDTH, 3, PATCH, PATCH).transpose(2, 3, 1, 0)
        tokens = self._product(_patches(pixels, rows, columns), kernel.reshape(-1, WIDTH))
        places = weight("embeddings.position_embeddings", 1, 1 + TRAINED_SIDE**2, WIDTH)
        grid = places[0, 1:].reshape(TRAINED_SIDE, TRAINED_SIDE, WIDTH)
        grid = jnp.einsum("ih,jw,hwc->ijc", _bicubic(rows), _bicubic(columns), grid)
        tokens += weight(f"{name}.bias", WIDTH)[None, None] + grid.reshape(1, -1, WIDTH)
        whole = weight("embeddings.cls_token", 1, 1, WIDTH) + places[:, :1]
        return jnp.concatenate([whole + jnp.zeros_like(tokens[:, :1]), tokens], 1)

    def block(self, weight: Weight, x: Array, index: int) -> Array:
        name = f"encoder.layer.{index}"
        y = _layer_norm(weight, x, f"{name}.norm1")
        query, key, value = (
            self._dense(weight, y, f"{name}.attention.attention.{role}", WIDTH)
            .reshape(*y.shape[:2], HEADS, -1)
            .swapaxes(1, 2)
            for role in ("query", "key", "value")
        )
        attention = nn.softmax(self._product(query * (WIDTH // HEADS) ** -0.5, key.swapaxes(2, 3)))
        y = self._product(attention, value).swapaxes(1, 2).reshape(x.shape)
        y = self._dense(weight, y, f"{name}.attention.output.dense", WIDTH)
        x += y * weight(f"{name}.layer_scale1.lambda1", WIDTH)[None, None]

        y = self._dense(weight, _layer_norm(weight, x, f"{name}.norm2"), f"{name}.mlp.fc1", HIDDEN)
        y = self._dense(weight, nn.gelu(y, approximate=False), f"{name}.mlp.fc2", WIDTH)
        return x + y * weight(f"{name}.layer_scale2.lambda1", WIDTH)[None, None]

    def feature_map(self, weight: Weight, x: Array, size: tuple[int, ...]) -> Array:
        x = _layer_norm(weight, x, "layernorm")
        patches = x[:, 1:].reshape(x.shape[0], size[0] // PATCH, size[1] // PATCH, WIDTH)
        return jnp.concatenate([patches, jnp.broadcast_to(x[:, None, :1], patches.shape)], -1)

    @nn.nowrap
    def _dense(self, weight: Weight, x: Array, name: str, features: int) -> Array:
        kernel = weight(f"{name}.weight", features, x.shape[2]).T
        y = self._product(x.reshape(-1, x.shape[2]), kernel)
        return (y + weight(f"{name}.bias", features)[None]).reshape(*x.shape[:2], features)

    @nn.nowrap
    def _product(self, a: Array, b: Array) -> Array:
        return widen(a.astype(self.dtype) @ b.astype(self.dtype))


@on_each_device
def _patches(pixels: Array, rows: int, columns: int) -> Array:
    patches = pixels[:, : rows * PATCH, : columns * PATCH].reshape(-1, PATCH, columns, PATCH * 3)
    return patches.swapaxes(1, 2).reshape(-1, rows * columns, PATCH * PATCH * 3)


def _layer_norm(weight: Weight, x: Array, name: str) -> Array:
    gain, offset = (weight(f"{name}.{x}", WIDTH)[None, None] for x in ("weight", "bias"))
    return layer_norm(x, EPSILON) * gain + offset


def _bicubic(side: int) -> np.ndarray:
    """Gives the matrix that resamples the trained positions to `side` of them, as PyTorch does.

    `jax.image.resize` has another cubic, with a = -0.5, and treats the border differently.
    """
    a, centres = -0.75, (np.arange(side) + 0.5) * TRAINED_SIDE / side - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    shares = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    sources = np.eye(TRAINED_SIDE)[taps.clip(0, TRAINED_SIDE - 1).astype(int)]
    return np.einsum("it,ith->ih", shares, sources).astype(np.float32)
