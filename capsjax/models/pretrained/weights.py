"""Gets a backbone's published weights, from the Hugging Face hub or from a file."""

import os
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from flax import traverse_util

from capsjax.errors import CapsjaxError, listing, setting
from capsjax.models.backbones import BACKBONES, is_pretrained

FILE = "model.safetensors"
PATIENCE = 10  # seconds for the hub's first answer, after which it counts as out of reach


def with_pretrained_weights(
    model: nn.Module, variables: Any, file: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Gives the `variables` from `model.init`, with its backbone's published weights filled in.

    The trainer does this itself. Only a training loop of your own needs to call it.

    Args:
      model: a built-in network with a pretrained `backbone`.
      file: the published model.safetensors, or its folder. None downloads it, once.
    """
    name = getattr(model, "backbone", None)
    if not name or not is_pretrained(name):
        raise CapsjaxError("This model has no pretrained backbone. Set its `backbone`.")
    backbone = BACKBONES.find(name)
    repository = backbone.repository
    published, arrays = (
        _read(repository, backbone.revision, file),
        traverse_util.flatten_dict(variables),
    )
    wanted = {key: x.shape for key, x in arrays.items() if key[1] == "backbone"}
    if unfit := [key[-1] for key in wanted if np.shape(published.get(key[-1], 0)) != wanted[key]]:
        raise CapsjaxError(
            f"{file or repository} does not have the weights of {name}: it lacks "
            f"{listing(unfit, 2)}, or has other shapes. Use the {FILE} of {repository}."
        )
    arrays.update({key: published[key[-1]].astype(np.float32) for key in wanted})
    return traverse_util.unflatten_dict(arrays)


def _read(
    repository: str, revision: str, file: str | os.PathLike[str] | None
) -> dict[str, np.ndarray]:
    try:
        import safetensors.numpy

        path = Path(file or _download(repository, revision)).expanduser()
    except ImportError:
        raise CapsjaxError(
            "A pretrained backbone needs two more packages. Run: pip install huggingface_hub "
            "safetensors. They are capsjax's extra named pretrained."
        ) from None
    path = path / FILE if path.is_dir() else path
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise CapsjaxError(
            f"Cannot read weights from {path}: {getattr(error, 'strerror', error)}. Set "
            f"{setting('model.backbone_weights')} to a whole copy of "
            f"{_address(repository, revision)}."
        ) from error


def _download(repository: str, revision: str) -> str:
    import huggingface_hub as hub

    if isinstance(kept := hub.try_to_load_from_cache(repository, FILE, revision=revision), str):
        return kept
    try:  # A download tries again for minutes, so one quick request comes first.
        hub.get_hf_file_metadata(
            hub.hf_hub_url(repository, FILE, revision=revision), timeout=PATIENCE
        )
        return hub.hf_hub_download(repository, FILE, revision=revision)
    except Exception as error:  # the hub's client raises those of whichever HTTP library it uses
        cause = (str(error) or type(error).__name__).splitlines()[0].rstrip(".")
        raise CapsjaxError(
            f"Cannot download {repository}: {cause}. Check the connection; or get "
            f"{_address(repository, revision)} on another machine and set "
            f"{setting('model.backbone_weights', 'FILE')}; or use the config custom, which needs "
            "no weights."
        ) from error


def _address(repository: str, revision: str) -> str:
    return f"https://huggingface.co/{repository}/resolve/{revision}/{FILE}"
