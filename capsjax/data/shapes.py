"""Checks that an array holds pictures or masks, and gives it the axes of a batch of them."""

from typing import NamedTuple

import numpy as np

from capsjax.data.pictures import COLOUR_CHANNELS
from capsjax.errors import CapsjaxError, setting

NO_VOLUMES = "For volumes, use configs/volumes.py."
ROUNDING = 1e-3  # by which floats that are meant to lie in [0, 1] may stray from it


class Kind(NamedTuple):
    """What a config or a plan says that the examples are. `channels` is None until it is known."""

    signals: bool = False
    volumes: bool = False
    channels: int | None = None


def leaves_unit_range(array: np.ndarray) -> bool:
    if array.dtype.kind in "bui" or not array.size:
        return False
    return float(array.min()) < -ROUNDING or float(array.max()) > 1 + ROUNDING


def check_images(images: np.ndarray, where: str, kind: Kind) -> np.ndarray:
    """Gives `images` as (examples, height, width, channels), unless they could be misread."""
    if images.dtype.kind not in "buif" and images.dtype.name != "bfloat16":
        raise CapsjaxError(f"{where} holds {images.dtype}, not pixels. Use uint8 or float.")
    if kind.signals:
        images = _as_signals(images, where, kind.channels)
    elif kind.volumes:
        images = _as_volumes(images, where, kind.channels)
    else:
        images = _as_images(images, where, kind)
    if images.size and images.dtype.kind not in "bui" and not _fit_float32(images):
        if kind.volumes and not np.isinf(images).any():  # as NaN lies outside a brain
            return images
        if not kind.signals:
            raise CapsjaxError(f"{where} holds NaN or infinite pixels. Remove or replace them.")
        if not _fit_float32(images[~padding_of(images)]):
            raise CapsjaxError(
                f"{where} holds NaN or infinite values within a signal. Fill in the gaps. NaN may "
                "only pad the end of a shorter signal."
            )
    return images


def _fit_float32(values: np.ndarray) -> bool:
    return all(abs(float(x)) <= float(np.finfo("f").max) for x in (values.min(), values.max()))


def padding_of(signals: np.ndarray) -> np.ndarray:
    """Marks the NaN with which (examples, time, ...) end. The first sample is never padding."""
    padding = np.logical_and.accumulate(np.isnan(signals)[:, ::-1], 1)[:, ::-1]
    padding[:, 0] = False
    return padding


def check_batch(images: np.ndarray, where: str, kind: Kind) -> np.ndarray:
    """Does the same for images to predict on, of which there may be only one."""
    if (
        images.ndim == 3
        and len(images) == kind.channels != 1
        and not (kind.signals or kind.volumes)
    ):
        raise CapsjaxError(
            f"{where} has shape {images.shape}: one channels-first image, or {len(images)} grey "
            "ones? Pass (examples, height, width, channels)."
        )
    return check_images(images, where, kind)


def _as_images(images: np.ndarray, where: str, kind: Kind) -> np.ndarray:
    shape, channels = images.shape, kind.channels
    if images.ndim > 4:
        raise CapsjaxError(f"{where} has shape {shape}, as volumes do. {NO_VOLUMES}")
    if images.ndim == 4 and shape[3] != channels:
        has_few_rows = shape[1] <= COLOUR_CHANNELS < shape[3] and shape[1] != shape[2]
        has_square_end = shape[2] == shape[3] <= COLOUR_CHANNELS < shape[1]
        if has_few_rows or has_square_end:
            raise CapsjaxError(
                f"{where} has shape {shape}, which looks channels-first. Move the channels last: "
                f"images.transpose(0, 2, 3, 1). If they are last, set "
                f"{setting('data.channels', shape[3])}."
            )
        if shape[2] == shape[3] > COLOUR_CHANNELS:
            raise CapsjaxError(
                f"{where} has shape {shape}, which looks like volumes, or channels-first. "
                f"{NO_VOLUMES} If the last axis does hold the channels, set "
                f"{setting('data.channels', shape[3])}."
            )
    if images.ndim == 3 and shape[2] > COLOUR_CHANNELS:  # which is then the width of grey images
        images = images[..., None]
    if images.ndim != 4 or 0 in images.shape[1:]:
        raise CapsjaxError(
            f"{where} has shape {shape}. Use (examples, height, width) or (examples, height, "
            "width, channels); one image is image[None]. Signals need configs/signals.py."
        )
    return images


def _as_volumes(volumes: np.ndarray, where: str, channels: int | None) -> np.ndarray:
    shape = volumes.shape
    is_flat = volumes.ndim == 4 and shape[3] in (1, 3) and channels is None  # as images are
    if volumes.ndim not in (4, 5) or 0 in shape[1:] or is_flat:
        raise CapsjaxError(
            f"{where} has shape {shape}, and the config says that it holds volumes. Use (examples, "
            "depth, height, width[, channels]); one volume is volume[None]."
        )
    if volumes.ndim == 5 and COLOUR_CHANNELS < shape[4] != channels:
        raise CapsjaxError(
            f"{where} has shape {shape}, which looks channels-first, or like a series in time. If "
            f"the last axis does hold the channels, set {setting('data.channels', shape[4])}."
        )
    return volumes if volumes.ndim == 5 else volumes[..., None]


def _as_signals(signals: np.ndarray, where: str, channels: int | None) -> np.ndarray:
    shape = signals.shape
    if signals.ndim == 4 and shape[2] == 1:
        signals = signals[:, :, 0]
    if signals.ndim not in (2, 3) or 0 in shape[1:]:
        raise CapsjaxError(
            f"{where} has shape {shape}, and the config says that it holds signals. Use (examples, "
            "time) or (examples, time, channels); one signal is signal[None]."
        )
    signals = np.atleast_3d(signals)
    if signals.shape[1] < signals.shape[2] != channels:
        raise CapsjaxError(
            f"{where} has shape {shape}, which looks channels-first. Move time to the middle: "
            f"signals.transpose(0, 2, 1). If it is there, set "
            f"{setting('data.channels', shape[-1])}."
        )
    return signals[:, :, None]


def check_masks(masks: np.ndarray, images: np.ndarray, where: str) -> np.ndarray:
    """Gives (examples, height, width) of whole numbers, or with a last axis of 3, of colours.

    The masks of volumes, which have a fifth axis, come back with a last axis of 1.
    """
    axes = max(3, images.ndim - 1)
    fit = masks.shape[1:axes] == images.shape[1:axes] and masks.ndim in (axes, axes + 1)
    if not fit or masks.dtype.kind not in "buif":
        raise CapsjaxError(
            f"The masks for {where} are {masks.dtype} of shape {masks.shape}. Give each image a "
            f"mask of numbers at its own size: {images.shape[:axes]}."
        )
    if masks.dtype.kind == "f" and not (np.isfinite(masks) & (masks == masks.round())).all():
        raise CapsjaxError(
            f"The masks for {where} hold NaN or fractions, as after interpolation. "
            "Give each pixel a whole number, for example by masks > 0.5."
        )
    if axes == 4:
        masks = masks if masks.ndim == 5 else masks[..., None]
        if masks.shape[4] > 1 and not (masks.sum(4) == 1).all():
            raise CapsjaxError(
                f"The masks for {where} have shape {masks.shape}. Give each voxel one class, or a "
                "one-hot row."
            )
        return masks if masks.shape[4] == 1 else masks.argmax(4)[..., None]
    if masks.ndim == 4 and masks.shape[3] == 1:
        return masks[..., 0]
    if masks.ndim == 4 and (masks.sum(3) == 1).all():
        return masks.argmax(3)
    if masks.ndim == 4 and (masks.shape[3], masks.dtype) != (3, np.uint8):
        raise CapsjaxError(
            f"The masks for {where} have shape {masks.shape}. Give each pixel one class, a "
            f"one-hot row, or three bytes of colour. {NO_VOLUMES}"
        )
    return masks
