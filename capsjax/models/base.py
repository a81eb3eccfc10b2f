"""What the models share: checks of the images, a stem for large ones, and a model's end."""

from dataclasses import field
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.layers import Decoder, DenseCapsules
from capsjax.layers.convolution import Convolution
from capsjax.layers.routed import Routing
from capsjax.models.output import Output
from capsjax.ops.capsules import Capsules, length, widen

# Each of these fields of a network, and of `config.model`, is short for an option of the rule.
RULE_SHORTHAND = {name: name for name in ("num_iterations", "leaky", "stop_gradient")}
RULE_SHORTHAND["routing_bias"] = "use_bias"


def smallest_side(padding: str, *windows: tuple[int, int]) -> int:
    """Finds the least side from which these (kernel, stride) windows leave one position."""
    side = 1
    for kernel, stride in reversed(windows):
        side = (side - 1) * stride + kernel
    return side if padding.upper() == "VALID" else 1


class ImageModel(nn.Module):
    """The options that every built-in network has.

    Attributes:
      num_classes: how many scores.
      stem_channels: for large images, one 3x3 stride-2 convolution each, ahead of all else.
      fast: True for the fast path, False for the plain one, None for fast on a CPU only.
        Both use the same parameters. Only the plain path has forward-mode derivatives.
      dtype: of the computation. Squash and softmax stay in float32.
      standardise: first gives each image a mean of 0 and a variance of 1.
    """

    num_classes: int = 10
    stem_channels: tuple[int, ...] = ()
    fast: bool | None = None
    dtype: Dtype = jnp.float32
    param_dtype: Dtype = jnp.float32
    standardise: bool = field(default=False, kw_only=True)

    @property
    def _shared(self) -> dict[str, Any]:
        return {"fast": self.fast, "dtype": self.dtype, "param_dtype": self.param_dtype}

    @nn.nowrap
    def _stem(self, images: Array, smallest: int = 1) -> Array:
        """Checks and shrinks the images. `smallest` is the least side that later layers take."""
        if images.ndim != 4:
            raise CapsjaxError(
                f"Images have shape {images.shape}. Pass (batch, height, width, channels)."
            )
        if not jnp.issubdtype(images.dtype, jnp.floating):
            raise CapsjaxError(f"Images are {images.dtype}. Pass floats in [0, 1]: images / 255.")
        smallest = (smallest - 1) * 2 ** len(self.stem_channels) + 1
        if min(images.shape[1:3]) < smallest:
            raise CapsjaxError(
                f"Images of {images.shape[1]}x{images.shape[2]} are too small for this network: "
                f"the smallest size is {smallest}x{smallest}. Enlarge them, or set padding to "
                "SAME. (Images are batch, height, width, channels.)"
            )
        x = jnp.asarray(images)
        if self.standardise:  # the epsilon is for a blank image
            x = nn.standardize(widen(x), (1, 2, 3), epsilon=1e-4)
        for index, channels in enumerate(self.stem_channels):
            x = nn.relu(self._convolution(f"stem_{index}", channels, 3, 2, "SAME")(x))
        return x

    @nn.nowrap
    def _convolution(
        self, name: str, features: int, size: int, stride: int, padding: str
    ) -> Convolution:
        """Makes a convolution whose first weights suit a ReLU after it."""
        init = nn.initializers.he_normal()
        return Convolution(
            features, size, stride, padding, kernel_init=init, name=name, **self._shared
        )

    @nn.nowrap
    def _batch_norm(self, name: str, train: bool) -> nn.BatchNorm:
        return nn.BatchNorm(
            use_running_average=not train,
            momentum=0.9,  # so that a short run's averages keep up with its weights
            dtype=self.dtype,
            param_dtype=self.param_dtype,
            name=name,
        )


class OrdinaryModel(ImageModel):
    """A model without capsules.

    Attributes:
      sigmoid: scores each class on its own, where a softmax makes them compete.
    """

    sigmoid: bool = field(default=False, kw_only=True)

    @property
    def scores_sum_to_one(self) -> bool:
        return not self.sigmoid

    @nn.nowrap
    def _dense(self, name: str, features: int) -> nn.Dense:
        return nn.Dense(features, dtype=self.dtype, param_dtype=self.param_dtype, name=name)

    @nn.nowrap
    def _output(self, features: Array) -> Output:
        logits = widen(self._dense("classes", self.num_classes)(features))
        return Output(nn.sigmoid(logits) if self.sigmoid else nn.softmax(logits), logits=logits)


class CapsuleModel(ImageModel):
    """A network that ends in routed class capsules, and a decoder if it is asked for.

    Attributes:
      routing: a rule's name, its class, or an instance.
      num_iterations, leaky, stop_gradient: as in `capsjax.routing`, for the rules that have them.
      routing_bias: learns a bias for each parent, in dynamic or uniform routing.
      padding: of the convolutions, "VALID" or "SAME".
      class_dim: numbers in a class capsule.
      decoder: whether to reconstruct the images.
      decoder_widths, decoder_max_side: as in `Decoder`.
    """

    routing: Routing = "dynamic"
    num_iterations: int = 3
    leaky: bool = False
    stop_gradient: bool = False
    routing_bias: bool = False
    padding: str = "VALID"
    class_dim: int = 16
    decoder: bool = True
    decoder_widths: tuple[int, ...] = (512, 1024)
    decoder_max_side: int | None = None

    @property
    def _routed(self) -> dict[str, Any]:
        """These are the arguments of every routed layer."""
        options = {field: getattr(self, key) for key, field in RULE_SHORTHAND.items()}
        return {"routing": self.routing, **options, **self._shared}

    @nn.nowrap
    def class_layer(self, **options: Any) -> DenseCapsules:
        """Makes the last routed layer. Its variables are those under "classes"."""
        # A last layer starts quiet. W must not grow with the classes, or Adam cannot move it.
        gain = 1.8 / self.num_classes**0.5
        return DenseCapsules(
            self.num_classes, self.class_dim, gain=gain, name="classes", **self._routed, **options
        )

    @nn.nowrap
    def decoder_layer(self, image_shape: tuple[int, ...], **options: Any) -> Decoder:
        """Makes the decoder. Its variables are those under "decoder"."""
        sizes = image_shape, self.decoder_widths, self.decoder_max_side
        return Decoder(*sizes, self.dtype, self.param_dtype, name="decoder", **options)

    @nn.nowrap
    def _output(
        self,
        layer: DenseCapsules,
        children: Capsules,
        images: Array,
        labels: Array | None,
        internals: bool,
        **decoder_options: Any,
    ) -> Output:
        """Routes the children to the classes, and redraws the images from those."""
        (poses, scores), *inner = layer.inspect(children) if internals else (layer(children),)
        reconstructions = None
        if self.decoder:
            decoder = self.decoder_layer(images.shape[1:], **decoder_options)
            reconstructions = decoder(Capsules(poses, scores), labels)
        primary = children if internals else None
        return Output(scores, poses, length(poses), reconstructions, primary, *inner)
