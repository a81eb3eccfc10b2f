"""Works out which classes a set of masks has, and turns each mask into class indices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from capsjax.data.mask_files import (
    COLOUR,
    IGNORED,
    MaskFile,
    channels_of,
    code_of,
    name_of,
    read_mask,
    resized,
    values_in,
)
from capsjax.data.preprocess import in_parallel
from capsjax.errors import CapsjaxError, listing, setting, warn

NONE = "none"  # as a key says that no value is ignored, or that no class is the background
LARGEST_VALUE = 2**16 - 1  # that a PNG file can hold
FEW_INDICES = 32  # values below this are numbers of classes, since no greys so dark can be seen
VOID_COLOUR = code_of("#e0e0c0")  # that of 255 in Pascal VOC's palette
SAMPLED_SIDE = 64  # at which a mask shows well enough how large each class is
# A class is plainly the background if it fills most of the masks and nearly all of their borders.
MOST, NEARLY_ALL = 0.5, 0.8
BESIDE_A_LARGE_OBJECT = 0.2  # of the masks, which a black background still fills


class Classes(NamedTuple):
    """The fields of `Segmentation` that say how masks are read."""

    class_names: tuple[str, ...]
    ignored: str | None = None
    by_colour: bool = False
    background: str | None = "0"
    smoothed: bool = False


class _Seen(NamedTuple):
    """What one mask has. The counts are of pixels, by their code."""

    codes: list[int]
    colours: list[int] | None  # of those codes, if they are a palette's indices
    was_blurred: bool
    area: dict[int, int]
    border: dict[int, int]
    between: dict[int, tuple[int, int]]  # those between a lower and a higher value, and all

    def by_colour(self) -> "_Seen":
        if not self.colours:
            return self
        colour = dict(zip(self.codes, self.colours, strict=True))
        counts: Any = [{colour[k]: x for k, x in own.items()} for own in self[3:]]  # type: ignore[union-attr]
        return _Seen(self.colours, None, self.was_blurred, *counts)


def classes_in(
    masks: Sequence[Any],
    ignored: str | None = None,
    background: str | None = None,
    smoothed: bool | None = None,
) -> Classes:
    """The last three are keys of `config.data`. The masks decide whichever is None."""
    seen = list(in_parallel(_look_at, masks, "Reading masks"))
    if blurred := [mask for mask, x in zip(masks, seen, strict=True) if x.was_blurred]:
        warn(f"Taking blurred masks for black and white, parted halfway: {listing(blurred, 3)}.")
    if by_colour := _go_by_colour(seen):
        seen = [x.by_colour() for x in seen]
    each = [set(x.codes) for x in seen]
    codes = set().union(*each)
    void = None if ignored in (None, NONE) else code_of(str(ignored))
    if void is not None and void not in codes:
        warn(f"No mask has the value {ignored}, so no pixel is ignored.")
    codes -= {void}
    edges = set() if smoothed is False else _smoothed_edges(seen, codes, bool(smoothed))
    codes -= edges
    if codes == {0, 1, 255} and not any({1, 255} <= own for own in each):
        warn("Some masks are of 0 and 1, and others of 0 and 255. Taking 1 and 255 for one class.")
        codes.remove(255)
    elif ignored is None:
        void = _usual_void(codes)
        codes -= {void}
    if odd := [x for x in codes if x < 0 or LARGEST_VALUE < x < COLOUR]:
        raise CapsjaxError(
            f"The masks have the value {odd[0]}. Number the classes from 0 to {LARGEST_VALUE:,}, "
            f"or to leave those pixels out, set {setting('data.ignore_label')} to it."
        )
    if not 2 <= len(codes) <= IGNORED:
        raise CapsjaxError(
            f"The masks have {len(codes):,} classes: {listing(map(name_of, sorted(codes)))}. Give "
            f"from 2 to {IGNORED}, each with one value, and save masks without loss or smoothing."
        )
    names, left_out = tuple(map(name_of, sorted(codes))), None if void is None else name_of(void)
    return Classes(names, left_out, by_colour, _background(seen, codes, background), bool(edges))


def _look_at(mask: MaskFile | np.ndarray) -> _Seen:
    pixels, palette, was_blurred = read_mask(mask)
    codes = values_in(pixels)
    colours = None if palette is None else palette[codes]
    small = resized(pixels, np.minimum(pixels.shape, SAMPLED_SIDE).tolist())
    border = np.concatenate([pixels.take([0, -1], axis).ravel() for axis in range(pixels.ndim)])
    between = {}
    shown = codes if colours is None else colours
    if len(codes) > 2 and np.sum(shown >= FEW_INDICES) > 1:
        from scipy import ndimage  # late, since it is slow to load

        rows = np.searchsorted(codes, pixels)
        rank = np.argsort(np.argsort(channels_of(shown) @ (2**16, 2**8, 1)))[rows]
        lies_between = (ndimage.minimum_filter(rank, 3) < rank) & (
            rank < ndimage.maximum_filter(rank, 3)
        )
        counts = (
            np.bincount(x, minlength=len(codes)).tolist()
            for x in (rows[lies_between], rows.ravel())
        )
        between = dict(zip(codes.tolist(), zip(*counts, strict=True), strict=True))
    tallies = (np.unique(x, return_counts=True) for x in (small, border))
    area, rim = (dict(zip(x.tolist(), n.tolist(), strict=True)) for x, n in tallies)
    return _Seen(
        codes.tolist(),
        None if colours is None else colours.tolist(),
        was_blurred,
        area,
        rim,
        between,
    )


def _go_by_colour(seen: list[_Seen]) -> bool:
    """A palette's indices are the classes, unless a program has chosen them to save space.

    That shows in palettes that are all grey, that disagree, that lie beside masks of colours, or
    that have black at another index than 0.
    """
    pairs = {pair for x in seen if x.colours for pair in zip(x.codes, x.colours, strict=True)}
    agree = len(dict(pairs)) == len(pairs)
    has_colours = any(max(x.codes) >= COLOUR for x in seen)
    shades = {colour for _, colour in pairs}
    are_distinct = len(shades) == len(pairs) > 0
    is_chosen = are_distinct and (
        max(shades) < COLOUR or (0 in shades and not pairs & {(0, 0), (255, 0)})
    )
    return has_colours or not agree or is_chosen


def _smoothed_edges(seen: list[_Seen], codes: set[int], is_said: bool) -> set[int]:
    """Gives the values that only blend two classes, or refuses them if there are more classes."""
    counts: dict[int, np.ndarray] = {}
    for code, pair in (item for x in seen for item in x.between.items() if item[0] in codes):
        counts[code] = counts.get(code, 0) + np.array(pair)
    edges = {code for code, (between, total) in counts.items() if between > MOST * total}
    solid, key = codes - edges, "data.smoothed"
    # One thin class between two others may be meant, as the outline of a trimap is.
    is_halfway = (
        len(edges) == 1
        and len(solid) == 2
        and abs(2 * channels_of(np.array([*edges])) - channels_of(np.array([*solid])).sum(0)).max()
        <= 2
    )
    if not (edges and (is_said or is_halfway or len(edges) >= len(solid))):
        return set()
    values = listing(map(name_of, sorted(edges)), 3)
    if len(solid) != 2 or (len(edges) == 1 and not is_said):
        remedy = (
            f"set {setting(key, True)}"
            if len(solid) == 2
            else "resize the masks by nearest neighbour"
        )
        raise CapsjaxError(
            f"The masks have {values} only on the edges between other values. If that comes from "
            f"smoothing, {remedy}. If each value is a class, set {setting(key, False)}."
        )
    warn(f"Taking {values} for the edges of blurred masks, and giving them the nearer class.")
    return edges


def _usual_void(codes: set[int]) -> int | None:
    """Beside numbered classes, 255 marks the pixels that nobody labelled."""
    if len(codes) < 3:
        return None
    others = codes - {255}
    are_numbered = max(others) < FEW_INDICES or (
        max(others) < 254 and any(x + 1 in others for x in others)
    )
    return (
        255 if 255 in codes and are_numbered else VOID_COLOUR if {0, VOID_COLOUR} <= codes else None
    )


def _background(seen: list[_Seen], codes: set[int], named: str | None) -> str | None:
    """Black or 0 is the background by custom, unless another class looks more like one."""
    key, names = "data.background", listing(map(name_of, sorted(codes)))
    if named is not None:
        if named != NONE and code_of(named) not in codes:
            raise CapsjaxError(f"{setting(key)} is {named}. Choose from {names} and {NONE}.")
        return None if named == NONE else name_of(code_of(named))
    area, border = (_shares([getattr(x, name) for x in seen], codes) for name in ("area", "border"))
    largest, outermost = (max(x, key=x.__getitem__) for x in (area, border))
    surrounds = border[outermost] > NEARLY_ALL
    rival = outermost if surrounds else largest if area[largest] > MOST else 0
    if rival == 0 or (not surrounds and area.get(0, 0) > BESIDE_A_LARGE_OBJECT):
        return "0" if 0 in codes else None
    if 0 not in codes and surrounds and area[rival] > MOST:
        return name_of(rival)
    raise CapsjaxError(
        f"The background of the masks is not clear: {name_of(rival)} fills {area[rival]:.0%} "
        f"of them. Dice leaves it out, so set {setting(key)} to one of {names}, or to {NONE}."
    )


def _shares(counts: list[dict[int, int]], codes: set[int]) -> dict[int, float]:
    totals = {code: sum(x.get(code, 0) for x in counts) for code in sorted(codes)}
    return {code: total / max(1, sum(totals.values())) for code, total in totals.items()}


def indices_of(masks: Any, size: tuple[int, ...], classes: Classes) -> np.ndarray:
    """Gives uint8 (examples, *size)."""
    each = in_parallel(lambda mask: indices_in(mask, classes, size), masks, "Loading masks")
    return np.array(list(each), np.uint8).reshape(-1, *size)


def indices_in(
    mask: MaskFile | np.ndarray, classes: Classes, size: tuple[int, ...] | None = None
) -> np.ndarray:
    """Gives one mask, by default at its own size. In two classes, 1 and 255 are the same."""
    index = {code_of(name): place for place, name in enumerate(classes.class_names)}
    own = channels_of(np.array(list(index)))
    if index.keys() in ({0, 1}, {0, 255}):
        index |= {1: 1, 255: 1}
    index |= {code_of(classes.ignored): IGNORED} if classes.ignored else {}

    def index_of(code: int) -> int:
        if code in index:
            return index[code]
        if classes.smoothed:
            return int(np.square(own - channels_of(np.array([code]))).sum(1).argmin())
        raise CapsjaxError(
            f"{mask if isinstance(mask, MaskFile) else 'A mask'} has the value {name_of(code)}, "
            f"and the run's classes are {listing(classes.class_names)}. Save it as those of "
            "training."
        )

    codes, palette, _ = read_mask(mask)
    codes = resized(codes, size or codes.shape)
    codes = palette[codes] if classes.by_colour and palette is not None else codes
    indices = np.zeros(codes.shape, np.uint8)
    for code in values_in(codes).tolist():
        indices[codes == code] = index_of(code)
    if isinstance(mask, MaskFile) and mask.view:
        codes, palette, _ = read_mask(mask.view)
        indices[resized(codes if palette is None else palette[codes], indices.shape) == 0] = IGNORED
    return indices
