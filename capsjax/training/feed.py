"""Supplies the device with bursts: the batches of the steps that one call makes."""

import dataclasses
import math
from collections.abc import Iterator

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from capsjax.data.dataset import Dataset
from capsjax.data.sampler import Sampler
from capsjax.data.stored import bytes_in, in_pieces, read_all
from capsjax.ops.kernels.fast_or_plain import platform
from capsjax.runs.features import FrozenFeatures
from capsjax.tasks.base import Batch
from capsjax.training import devices
from capsjax.training.processes import say

LONGEST_BURST = 10  # steps, as between two lines of metrics by default
SHORT_WORK = 10**9  # of a step that takes some 20 ms on a CPU. Beside longer ones, a call is free.
TOY_WORK = 2**22  # of a step that takes only milliseconds, even if a loop slows its convolutions
SHORT_PIXELS = 2**20  # in a batch. It bounds a burst's size, and the work that goes uncounted.
# An accelerator does a step's work some hundreds of times as fast, so far more steps are short.
# Their pixels must still pass through the host's memory.
ACCELERATOR_WORK, ACCELERATOR_PIXELS = 500 * SHORT_WORK, 16 * SHORT_PIXELS
RESIDENT_BYTES = 2**28  # CIFAR-10 fits, and any accelerator has that much to spare


class Feed:
    """`work` is the network's for one image, and `slow_in_loops` too is as in `Anatomy`.

    Attributes:
      slots: the most steps in a burst. Every burst has arrays for that many, so that one compiled
        program makes every step, and a run does not depend on where its bursts happen to end.
      resident: the training examples, if they stay on the device. Bursts then hold only "rows".
    """

    def __init__(
        self, config: ConfigDict, data: Dataset, work: int, slow_in_loops: bool = False
    ) -> None:
        self.data, self.seed, size = data, config.seed, config.batch_size
        self.sampler = Sampler(data.strata, size, config.seed, config.data.balanced)
        pixels = math.prod(data.preprocessing.shape)
        on_cpu = platform() == "cpu"
        most = (SHORT_WORK, SHORT_PIXELS) if on_cpu else (ACCELERATOR_WORK, ACCELERATOR_PIXELS)
        short = work * size <= most[0] and pixels * size <= most[1]
        slowed = slow_in_loops and work * size > TOY_WORK
        self.slots = LONGEST_BURST if short and not slowed else 1
        small = bytes_in(data.train) <= RESIDENT_BYTES
        stays = small and not (data.scene or data.patches) and jax.process_count() == 1
        self.resident: Batch = {}
        if stays:
            self.resident = devices.place(devices.from_origin(read_all(data.train), data.origin))

    def burst(self, first: int, count: int, stop: int = 0, overdue: bool = False) -> Batch:
        """Gives this process's share of `count` steps from `first`, for `Steps.train_burst`."""
        batches = [self.batch(step) for step in range(first, first + count)]
        batches += batches[-1:] * (self.slots - count)
        among = batches[0]["positions"].shape[:-1]  # the devices, under pmap
        burst = {name: np.stack([x[name] for x in batches], len(among)) for name in batches[0]}
        return burst | {
            "requests": np.tile(np.array([count, stop, overdue], np.int32), (*among, 1))
        }

    def batch(self, step: int) -> Batch:
        """Gives this process's share of one step."""
        rows = self.sampler.rows(step)
        if self.data.patches:
            rng = np.random.default_rng((self.seed, step, 1))
            return devices.local_batch(self.data.patches.draw(rows, rng))
        if not self.resident:
            return devices.local_batch(
                self.data.draw(rows, self.seed, step), None, self.data.origin
            )
        positions = devices.local_positions(len(rows))
        return {"positions": positions, "rows": rows[positions].astype(np.int32)}


def features_last(config: ConfigDict) -> bool:
    """Tells whether an image has the same pixels in every step, and so the same frozen features."""
    amounts = (x for key, x in config.augment.items() if key not in ("fill", "classes_only"))
    return config.scene.name is None and not config.data.patches and not any(amounts)


def with_features(data: Dataset, frozen: FrozenFeatures) -> Dataset:
    """Gives each split the field "features", from the cache or else by computing them."""
    splits = {x: getattr(data, x) for x in ("train", "validation", "test")}
    sources = [(split, row) for split in splits.values() for row in range(len(split.labels))]
    digests = np.concatenate([split.digests for split in splits.values()])
    digests, firsts = np.unique(digests, return_index=True)

    def pixels() -> Iterator[np.ndarray]:
        say(f"Computing the backbone's features of {len(digests):,} images, once.")
        with tqdm(total=len(digests), unit=" images", leave=False, disable=None) as bar:
            for rows in in_pieces(len(digests), data.preprocessing.shape):
                chosen = (sources[index] for index in firsts[rows])
                yield np.stack([split.images[split.rows[row]] for split, row in chosen])
                bar.update(len(rows))

    features = frozen.store(digests, pixels())
    splits = {name: dataclasses.replace(x, features=features) for name, x in splits.items()}
    return dataclasses.replace(data, **splits)
