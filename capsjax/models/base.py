"""The base class of the built-in networks: their common options, and the layers that they share.

Each network is a backbone, which makes a map of features, and a head from `heads.py`.
"""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.typing import Dtype
from jax import Array

from capsjax.errors import CapsjaxError, by
from capsjax.layers import device_axis
from capsjax.layers.convolution import Convolution
from capsjax.models.backbones import BACKBONES, Backbone, is_pretrained
from capsjax.models.pretrained.base import pooled
from capsjax.ops.capsules import widen
from capsjax.ops.windows import Size, each_axis


class Network(nn.Module):
    """The options that every built-in network has.

    Attributes:
      num_classes: how many scores.
      stem_channels: for large images, one 3x3 stride-2 convolution each, ahead of all else.
      standardise: first gives each image a mean of 0 and a variance of 1.
      backbone: a pretrained or registered one's name, or a Flax module's class.
      fine_tune: how many of a pretrained backbone's last blocks learn, or "all".
      backbone_dtype: in which a pretrained backbone computes, if not in `dtype`.
      feature_grid: averages the backbone's map down to at most this many rows and columns.
      feature_dropout: the share of that map's channels that each training step sets to 0.
      fast: False takes the plain path, in place of the one that is tuned for the platform.
        Both use the same parameters.
      dtype: of the computation. Squash and softmax stay in float32.
      signals: the input is (batch, time, 1, channels), so a window of one number spans time alone.
      volumes: the input is (batch, depth, height, width, channels).
      bounded: whether the input lies in [0, 1], as what a decoder draws then does.
      regresses: the outputs are `num_classes` regression values.

    A subclass sets `own_backbone` to the fields of the layers that `backbone` takes the place of.
    If `feature_grid` and `feature_dropout` apply to those layers too, it sets `pools_own_backbone`.
    """

    own_backbone: ClassVar[tuple[str, ...]] = ()
    pools_own_backbone: ClassVar[bool] = False

    num_classes: int = 10
    stem_channels: tuple[int, ...] = ()
    standardise: bool = False
    backbone: Backbone = None
    fine_tune: int | str = 0
    backbone_dtype: Dtype | None = None
    feature_grid: int | None = None
    feature_dropout: float = 0.0
    fast: bool | None = None
    dtype: Dtype = jnp.float32
    param_dtype: Dtype = jnp.float32
    signals: bool = False
    volumes: bool = False
    bounded: bool = True
    regresses: bool = False

    @classmethod
    def unused_fields(cls, backbone: Backbone) -> Mapping[str, str]:
        """Gives each field that has no effect under this choice of backbone, and the reason."""
        unused: dict[str, str] = {}
        if not is_pretrained(backbone):
            unused |= dict.fromkeys(
                ("fine_tune", "backbone_dtype"), "without a pretrained backbone"
            )
        if backbone is not None:
            unused |= dict.fromkeys(cls.own_backbone, "when model.backbone is set")
        elif not cls.pools_own_backbone:
            unused |= dict.fromkeys(("feature_grid", "feature_dropout"), "without a backbone")
        return unused

    @property
    def shared(self) -> dict[str, Any]:
        """These are arguments of nearly every layer."""
        return {"fast": self.fast, "dtype": self.dtype, "param_dtype": self.param_dtype}

    @nn.nowrap
    def stem(self, images: Array, padding: str = "SAME", *windows: tuple[Size, Size]) -> Array:
        """Checks and shrinks the images, for later layers of these (kernel, stride) `windows`."""
        if images.ndim != 4 + self.volumes:
            axes = f"batch, {'depth, ' * self.volumes}height, width, channels"
            raise CapsjaxError(f"Images have shape {images.shape}. Pass ({axes}).")
        if not jnp.issubdtype(images.dtype, jnp.floating):
            raise CapsjaxError(f"Images are {images.dtype}. Pass floats in [0, 1]: images / 255.")
        smallest = np.ones(images.ndim - 2, int)
        if padding.upper() == "VALID":
            for window in reversed(windows):
                kernel, stride = self.window(*window)
                smallest = (smallest - 1) * stride + kernel
        smallest = (smallest - 1) * 2 ** len(self.stem_channels) + 1
        if (smallest > images.shape[1:-1]).any():
            raise CapsjaxError(
                f"Images of {by(images.shape[1:-1])} are too small for this network: "
                f"the smallest size is {by(smallest)}. Enlarge them, or set padding "
                "to SAME. (Images are batch, height, width, channels.)"
            )
        x = jnp.asarray(images)
        if self.standardise:  # the epsilon is for a blank image
            x = nn.standardize(widen(x), tuple(range(1, x.ndim)), epsilon=1e-4)
        for index, channels in enumerate(self.stem_channels):
            x = nn.relu(self.convolution(f"stem_{index}", channels, 3, 2, "SAME")(x))
        return x

    @nn.nowrap
    def chosen_backbone(self, images: Array, train: bool) -> Array:
        """Gives the map of the module that the field `backbone` names."""
        cls = BACKBONES.find(self.backbone or "")
        mode = {"train": train} if "train" in inspect.signature(cls.__call__).parameters else {}
        options: dict[str, Any] = {}
        if is_pretrained(cls):
            if self.stem_channels or self.standardise:
                raise CapsjaxError(
                    "A pretrained backbone needs the pixels as they are. "
                    "Leave model.stem_channels and model.standardise unset."
                )
            options = {"fine_tune": self.fine_tune, "grid": self.feature_grid, "fast": self.fast}
            options["dtype"] = self.backbone_dtype or self.dtype
        features = cls(name="backbone", **options)(self.stem(images), **mode)
        if getattr(features, "ndim", None) != images.ndim:
            raise CapsjaxError(
                f"The backbone {cls.__name__} must return one array, (batch, height, width, "
                "channels). To make your own capsules, use capsjax.register_model."
            )
        return self.coarsened(features, train)

    @nn.nowrap
    def coarsened(self, features: Array, train: bool) -> Array:
        features = pooled(features, self.feature_grid)
        # Dropout cannot take a batch that is sharded over explicit axes, so it gives factors.
        ones = jnp.ones((features.shape[0], *[1] * (features.ndim - 2), features.shape[-1]))
        factors = nn.Dropout(self.feature_dropout, deterministic=not train)(ones)
        return (features * factors).astype(features.dtype)

    @nn.nowrap
    def window(self, kernel: Size, stride: Size) -> tuple[Size, Size]:
        """Gives the size of a kernel, and its stride, along each axis."""
        kernel, stride = (
            (x, 1) if self.signals and isinstance(x, int) else x for x in (kernel, stride)
        )
        return each_axis(kernel, 2 + self.volumes), each_axis(stride, 2 + self.volumes)

    @nn.nowrap
    def convolution(
        self, name: str, features: int, size: Size, stride: Size, padding: str
    ) -> Convolution:
        """Makes a convolution whose first weights suit a ReLU after it."""
        init, (size, stride) = nn.initializers.he_normal(), self.window(size, stride)
        return Convolution(
            features, size, stride, padding, kernel_init=init, name=name, **self.shared
        )

    @nn.nowrap
    def batch_norm(self, name: str, train: bool) -> nn.BatchNorm:
        return nn.BatchNorm(
            use_running_average=not train,
            momentum=0.9,  # so that a short run's averages keep up with its weights
            dtype=self.dtype,
            param_dtype=self.param_dtype,
            axis_name=device_axis(),
            name=name,
        )

    @nn.nowrap
    def dense(self, name: str, features: int) -> nn.Dense:
        return nn.Dense(features, dtype=self.dtype, param_dtype=self.param_dtype, name=name)
