"""Checks that an array holds images or signals, and gives it the axes of a batch of pictures."""

import numpy as np

from capsjax.data.source import UNTOLD, Expected
from capsjax.data.standardising import COLOUR_CHANNELS
from capsjax.errors import CapsjaxError, setting

NO_VOLUMES = "For volumes, use configs/volumes.py."


def check_images(images: np.ndarray, where: str, expected: Expected = UNTOLD) -> np.ndarray:
    """Gives `images` as (examples, height, width, channels), unless they could be misread."""
    if images.dtype.kind not in "buif" and images.dtype.name != "bfloat16":
        raise CapsjaxError(f"{where} holds {images.dtype}, not pixels. Use uint8 or float.")
    if expected.signals:
        images = _as_signals(images, where, expected.channels)
    elif expected.volumes:
        images = _as_volumes(images, where, expected.channels)
    else:
        images = _as_images(images, where, expected)
    if images.size and images.dtype.kind not in "bui" and not _fit_float32(images):
        if not expected.signals:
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


def check_batch(images: np.ndarray, where: str, expected: Expected) -> np.ndarray:
    """Does the same for images to predict on, of which there may be only one."""
    if (
        images.ndim == 3
        and len(images) == expected.channels != 1
        and not (expected.signals or expected.volumes)
    ):
        raise CapsjaxError(
            f"{where} has shape {images.shape}: one channels-first image, or {len(images)} grey "
            "ones? Pass (examples, height, width, channels)."
        )
    return check_images(images, where, expected)


def _as_images(images: np.ndarray, where: str, expected: Expected) -> np.ndarray:
    shape, channels = images.shape, expected.channels
    if images.ndim > 4:
        raise CapsjaxError(f"{where} has shape {shape}, as volumes do. {NO_VOLUMES}")
    if images.ndim == 4 and shape[3] != channels and not expected.literal:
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
