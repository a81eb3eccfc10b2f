"""What each value of a mask means, by which a mask becomes class indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from capsjax.data.formats.masks import (
    IGNORED,
    OUTSIDE,
    MaskFile,
    code_of,
    read_mask,
    resized,
    rgb_of,
    value_of,
    values_in,
)
from capsjax.errors import CapsjaxError, listing

OTHERS = "others"  # stands for every value that is not listed


@dataclass(frozen=True)
class MaskValues:
    """Several values may have one class. A predicted mask gets the first of them.

    Attributes:
      values: the class of each value, or None if its pixels count in neither loss nor metrics.
      background: the class that Dice and IoU leave out, if there is one.
      by_colour: whether a palette's colours are the values, and not its indices.
      smoothed: whether a value that is not listed counts as the nearest one that is.
    """

    class_names: tuple[str, ...]
    values: dict[str, str | None]
    background: str | None
    by_colour: bool
    smoothed: bool

    @cached_property
    def _index(self) -> dict[int, int]:
        places = {name: place for place, name in enumerate(self.class_names)} | {None: IGNORED}
        return {code_of(x): places[name] for x, name in self.values.items() if x != OTHERS}

    @property
    def codes(self) -> list[int]:
        """These are what a predicted mask has for the classes."""
        firsts = {place: code for code, place in reversed(self._index.items())}
        return [firsts[place] for place in range(len(self.class_names))]

    @property
    def foreground(self) -> np.ndarray:
        return np.array(self.class_names) != self.background

    def _indices_of(self, codes: list[int], mask: object) -> list[int]:
        known = self._index | {OUTSIDE: IGNORED}
        if not (odd := [x for x in codes if x not in known]):
            return [known[x] for x in codes]
        if OTHERS in self.values:
            name = self.values[OTHERS]
            return [known.get(x, self.class_names.index(name) if name else IGNORED) for x in codes]
        if not self.smoothed:
            raise CapsjaxError(
                f"{mask if isinstance(mask, MaskFile) else 'A mask'} has the value "
                f"{value_of(odd[0])}, and the plan's are {listing(self.values)}. Save it with "
                "those."
            )
        # In a blurred mask, 1 is nearly black. So each class goes by its highest value.
        highest = {place: code for code, place in sorted(known.items())}
        ends = rgb_of(np.array([highest[place] for place in range(len(self.class_names))]))
        nearest = np.square(rgb_of(np.array(codes))[:, None] - ends[None]).sum(2).argmin(1)
        return [
            IGNORED if known.get(x) == IGNORED else n for x, n in zip(codes, nearest, strict=True)
        ]

    def indices(self, mask: MaskFile | np.ndarray, size: Sequence[int] | None = None) -> np.ndarray:
        """Gives one mask as uint8, by default at its own size."""
        codes, palette = read_mask(mask)
        codes = resized(codes, size or codes.shape)
        codes = palette[codes] if self.by_colour and palette is not None else codes
        indices, present = np.zeros(codes.shape, np.uint8), values_in(codes).tolist()
        for code, index in zip(present, self._indices_of(present, mask), strict=True):
            indices[codes == code] = index
        if isinstance(mask, MaskFile) and mask.view:
            codes, palette = read_mask(mask.view)
            seen = resized(codes if palette is None else palette[codes], indices.shape)
            indices[seen == 0] = IGNORED
        return indices
