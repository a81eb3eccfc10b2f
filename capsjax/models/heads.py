"""The two ends of a classifier or a regression: routed class capsules, or one dense layer."""

from typing import Any

import flax.linen as nn
from jax import Array

from capsjax.layers import Decoder, DenseCapsules
from capsjax.models.output import Output
from capsjax.ops.capsules import Capsules, length, widen

# A regression reads the poses of this many capsules. Routing to a single one would have no choice.
REGRESSION_CAPSULES = 4
# The paper's decoder. Its last layer grows with the picture, so a large one is drawn smaller.
DECODER_WIDTHS, DECODER_MAX_SIDE = (512, 1024), 64


def capsule_head(
    network: Any,
    children: Capsules,
    images: Array,
    labels: Array | None,
    internals: bool,
    initialisers: dict[str, Any] | None = None,
    **options: Any,
) -> Output:
    """Routes the children to the classes, and redraws the images from those.

    `options` are for the class layer. The network has the fields `routing`, `class_dim`, `decoder`,
    `decoder_widths` and `decoder_max_side`, which `CapsNet` describes.
    """
    count, inits = (
        REGRESSION_CAPSULES if network.regresses else network.num_classes,
        initialisers or {},
    )
    layer = class_layer(network, count, kernel_init=inits.get("kernel_init"), **options)
    (poses, scores), *inner = layer.inspect(children) if internals else (layer(children),)

    drawn_from = Capsules(poses, scores)
    if network.regresses:
        joined = poses.reshape(poses.shape[0], -1)
        scores = widen(network.dense("readout", network.num_classes)(joined))
    reconstructions = redrawn(network, drawn_from, images, labels, **inits)
    primary = children if internals else None
    return Output(scores, poses, length(poses), reconstructions, primary, *inner)


def class_layer(network: Any, count: int, **options: Any) -> DenseCapsules:
    # A last layer starts quiet. W must not grow with the classes, or Adam cannot move it.
    options = {"routing": network.routing, "gain": 1.8 / count**0.5, **options}
    return DenseCapsules(count, network.class_dim, name="classes", **network.shared, **options)


def redrawn(
    network: Any, capsules: Capsules, images: Array, labels: Array | None, **initialisers: Any
) -> Array | None:
    """Gives the reconstructions, if the network has a decoder."""
    if not network.decoder:
        return None
    if network.regresses:  # the decoder takes all the poses, as one capsule
        poses, activations = capsules
        capsules = Capsules(poses.reshape(poses.shape[0], 1, -1), activations[:, :1])
    sizes = images.shape[1:], network.decoder_widths, network.decoder_max_side
    types = network.dtype, network.param_dtype
    decoder = Decoder(*sizes, *types, bounded=network.bounded, name="decoder", **initialisers)
    return decoder(capsules, labels)


def dense_head(network: Any, features: Array) -> Output:
    features = features.reshape(features.shape[0], -1)
    return scored(network, widen(network.dense("classes", network.num_classes)(features)))


def scored(network: Any, logits: Array) -> Output:
    """If the network's field `sigmoid` is set, it scores each class on its own, and otherwise by a
    softmax, under which they compete."""
    if network.regresses:
        return Output(logits)
    return Output(nn.sigmoid(logits) if network.sigmoid else nn.softmax(logits), logits=logits)
