"""Works out what each value in a set of masks means."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from capsjax.data.examples import codes_of
from capsjax.data.formats.masks import (
    COLOUR,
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
from capsjax.data.mask_values import OTHERS, MaskValues
from capsjax.data.planner.findings import NONE, Findings
from capsjax.data.preprocess import in_parallel
from capsjax.errors import CapsjaxError, listing, setting, warn

LARGEST_VALUE = 2**16 - 1  # that a PNG file can hold
FEW_INDICES = 32  # values below this are numbers of classes, since no greys so dark can be seen
APART = 48  # levels, by which JPEG does not move a flat area
VOID_COLOUR = code_of("#e0e0c0")  # that of 255 in Pascal VOC's palette
SAMPLED_SIDE = 64  # at which a mask shows well enough how large each class is, and where
# A class is plainly the background if it fills most of the masks and nearly all of their borders.
MOST, NEARLY_ALL = 0.5, 0.8
BESIDE_A_LARGE_OBJECT = 0.2  # of the masks, which a black background still fills
MANY_OBJECTS = 4  # values beside the background, from which they may be the numbers of instances
PIXELS, BORDER, FLAT, SPECKS, BETWEEN = range(5)  # the columns of `_Seen.counts`


class _Seen(NamedTuple):
    """What one mask has. `counts` and `centres` have a row for each of the `codes`."""

    codes: list[int]
    colours: list[int] | None  # of those codes, if they are a palette's indices
    counts: np.ndarray
    centres: np.ndarray


def _look_at(mask: MaskFile | np.ndarray) -> _Seen:
    """FLAT pixels are about as bright as all their neighbours. SPECKS equal at most one of those,
    and pixels BETWEEN have both a lower and a higher one."""
    pixels, palette = read_mask(mask)
    codes = values_in(pixels)
    shown = codes if palette is None else palette[codes]
    small = np.searchsorted(codes, resized(pixels, np.minimum(pixels.shape, SAMPLED_SIDE).tolist()))
    border = np.concatenate([pixels.take([0, -1], axis).ravel() for axis in range(pixels.ndim)])
    counts, sizes = np.zeros((len(codes), 5)), np.bincount(small.ravel(), minlength=len(codes))
    counts[:, PIXELS] = sizes * pixels.size / small.size
    counts[:, BORDER] = np.bincount(np.searchsorted(codes, border), minlength=len(codes))
    if pixels.ndim == 2 and len(codes) > 2 and np.sum(shown >= FEW_INDICES) > 0:
        rows = np.searchsorted(codes, pixels)
        # A shade is the brightness, with a little of the colour in its last 16 bits.
        shade = (rgb_of(shown) @ (2**16, 2**16 + 1, 2**16 + 2**8)).astype(np.int32)[rows]
        around = np.lib.stride_tricks.sliding_window_view(np.pad(shade, 1, "reflect"), shade.shape)
        each = [around[divmod(n, 3)] - shade for n in (0, 1, 2, 3, 5, 6, 7, 8)]
        lower, higher = sum(x < 0 for x in each), sum(x > 0 for x in each)
        for column, where in (
            (PIXELS, rows >= 0),
            (FLAT, np.all([abs(x) < 2**16 * FEW_INDICES for x in each], 0)),
            (SPECKS, lower + higher > 6),
            (BETWEEN, np.logical_and(lower, higher)),
        ):
            counts[:, column] = np.bincount(rows[where], minlength=len(codes))
    places = np.indices(small.shape)[-2:].reshape(2, -1) / np.array(small.shape[-2:])[:, None]
    sums = np.transpose([np.bincount(small.ravel(), x, len(codes)) for x in places])
    centres, kept = sums / sizes.clip(1)[:, None], codes != OUTSIDE
    colours = None if palette is None else shown[kept].tolist()
    return _Seen(codes[kept].tolist(), colours, counts[kept], centres[kept])


def decide_values(masks: Any, found: Findings) -> tuple[MaskValues, np.ndarray]:
    """Also numbers the masks by where their objects lie, which stands for their label."""
    keys, seen = found.keys, list(in_parallel(_look_at, masks, "Reading masks"))
    if by_colour := _go_by_colour(seen):
        seen = [x._replace(codes=x.colours or x.codes) for x in seen]
    totals: dict[int, Any] = Counter()
    for code, counts in (pair for x in seen for pair in zip(x.codes, x.counts, strict=True)):
        totals[code] = totals[code] + counts
    named = {code_of(x): y for x, y in found.declared.items() if y is None or code_of(x) in totals}
    found.decide("masks", "dataset.json names the classes" if named else "each value is a class")
    codes, ignored, is_blurred = _sorted_out(seen, totals, named, found)

    values: dict[str, Any] = {value_of(x): named.get(x) or value_of(x) for x in sorted(codes)}
    is_open = keys.instances is None and not (named or is_blurred)
    if keys.instances or (is_open and _may_be_instances(seen, codes, found)):
        values, codes = {"0": "background", "1": "object", OTHERS: "object"}, {0, 1}
        found.decide("masks", "every value but 0 is the number of one object")
    elif codes in ({0, 1}, {0, 255}) and not ignored & {1, 255}:
        values[value_of(256 - max(codes))] = values[value_of(max(codes))]
    names = tuple(dict.fromkeys(x for x in values.values() if x))
    if not 2 <= len(names) <= IGNORED:
        raise CapsjaxError(
            f"The masks have {len(names):,} classes: {listing(names)}. Give from 2 to {IGNORED}, "
            "each with one value, and save masks without loss or smoothing."
        )
    is_zero = OTHERS in values or named.get(0)
    background = 0 if is_zero else _background({x: totals[x] for x in codes}, found)
    name = None if background is None else values[value_of(background)]
    name = _class_called(keys.background, values) if keys.background else name
    values |= dict.fromkeys(map(value_of, ignored))
    fields = {"values": values, "background": name, "by_colour": by_colour, "smoothed": is_blurred}
    found.decide("classes", "they are those of the masks", classes=names, **fields)

    of_objects = totals.keys() - ignored - {background}
    centres = (x.centres[[code in of_objects for code in x.codes]] for x in seen)
    ninths = [(3 * x.mean(0)).astype(int) @ (3, 1) if len(x) else -1 for x in centres]
    return MaskValues(names, values, name, by_colour, is_blurred), codes_of(np.array(ninths))


def _sorted_out(
    seen: list[_Seen], totals: dict[int, Any], named: dict[int, str | None], found: Findings
) -> tuple[set[int], set[int], bool]:
    """Gives the values of classes, those that do not count, and whether any others are blur."""
    keys, ignored = found.keys, {x for x, name in named.items() if name is None}
    if keys.ignore_label not in (None, NONE):
        ignored.add(code_of(keys.ignore_label))
        if code_of(keys.ignore_label) not in totals:
            warn(f"No mask has the value {keys.ignore_label}, so no pixel is ignored.")
    codes = set(totals) - ignored
    edges = set() if codes <= named.keys() else _blurred({x: totals[x] for x in codes}, found)
    codes -= edges
    if codes == {0, 1, 255} and not any({1, 255} <= set(x.codes) for x in seen):
        codes.remove(255)
        found.add("masks", "some masks have 1 where others have 255, so those are one class")
    elif keys.ignore_label is None and (void := _usual_void(codes)) and void not in named:
        codes, ignored = codes - {void}, ignored | {void}
        found.add("masks", f"beside such classes, {value_of(void)} marks unlabelled pixels")
    if odd := [x for x in codes if x < 0 or (LARGEST_VALUE < x < COLOUR and not keys.instances)]:
        raise CapsjaxError(
            f"The masks have the value {odd[0]}. Number the classes from 0 to {LARGEST_VALUE:,}, "
            f"or to leave those pixels out, set {setting('data.ignore_label')} to it."
        )
    return codes, ignored, bool(edges)


def _class_called(wanted: str, values: dict[str, str | None]) -> str | None:
    """Takes a class's name or its value, as `data.background` does."""
    names = {x: x for x in values.values() if x}
    known = {NONE: None, **names, **values}
    if (wanted := wanted if wanted in known else value_of(code_of(wanted))) not in known:
        choices = f"{listing(names)} and {NONE}"
        raise CapsjaxError(f"{setting('data.background')} is {wanted}. Choose from {choices}.")
    return known[wanted]


def _go_by_colour(seen: list[_Seen]) -> bool:
    """A palette's indices are the classes, unless a program has chosen them to save space.

    That shows in palettes that are all grey, that disagree, that lie beside masks of colours, or
    that have black at another index than 0.
    """
    pairs = {pair for x in seen if x.colours for pair in zip(x.codes, x.colours, strict=True)}
    has_colours = any(max(x.codes, default=0) >= COLOUR for x in seen)
    shades = {x for _, x in pairs}
    are_distinct, moves_black = len(shades) == len(pairs) > 0, not pairs & {(0, 0), (255, 0)}
    is_chosen = are_distinct and (max(shades) < COLOUR or (0 in shades and moves_black))
    return has_colours or len(dict(pairs)) < len(pairs) or is_chosen


def _blurred(totals: dict[int, np.ndarray], found: Findings) -> set[int]:
    """Gives the values that JPEG or smooth resizing has left on the edges of two classes.

    Those lie in specks. Values that run along an edge in lines may as well be thin layers.
    """
    specks = {x for x, n in totals.items() if n[SPECKS] > MOST * n[PIXELS]}
    edges = specks | {x for x, n in totals.items() if n[BETWEEN] > MOST * n[PIXELS]}
    is_blurred = len(specks) > 1 and 2 * len(specks) >= len(edges) > len(totals) - len(edges)
    solid = sorted(totals.keys() - edges, key=lambda x: -totals[x][PIXELS])
    if is_blurred:  # JPEG also leaves whole blocks a little off their class's value
        flat = sorted((x for x in edges if totals[x][FLAT]), key=lambda x: -totals[x][FLAT])
        areas, solid = solid + flat, []
        for x in areas:
            if all(abs(np.diff(rgb_of(np.array([x, y])), axis=0)).max() >= APART for y in solid):
                solid.append(x)
        edges = totals.keys() - set(solid)
    is_halfway = len(edges) == 1 and len(solid) == 2
    if is_halfway:  # as a mask has after it was halved in size
        is_halfway = abs(2 * rgb_of(np.array([*edges])) - rgb_of(np.array(solid)).sum(0)).max() <= 2
    said, key = found.keys.smoothed, "data.smoothed"
    is_suspect = said or is_blurred or is_halfway or len(edges) >= len(solid)
    if said is False or not (edges and is_suspect):
        return set()
    values = listing(map(value_of, sorted(edges)), 3)
    if len(solid) == 2 and (said or is_blurred):
        warn(f"Taking {values} for the edges of blurred masks, and giving them the nearer class.")
        found.add("masks", f"{values} lie only on blurred edges, and go to the nearer class")
        return set(edges)
    remedy = "save the masks as PNG, resized by nearest neighbour"
    remedy = f"set {setting(key, True)}" if len(solid) == 2 else remedy
    found.ask(
        f"The masks have {values} only on the edges between other values. If they are blurred, "
        f"{remedy}. If each value is a class, set {setting(key, False)}."
    )
    return set(edges) if len(solid) > 1 else set(sorted(edges)[1:-1])


def _usual_void(codes: set[int]) -> int | None:
    """Beside numbered classes, 255 marks the pixels that nobody labelled."""
    others = codes - {255}
    if 255 in codes and len(codes) > 2:
        count_up = max(others) < 254 and any(x + 1 in others for x in others)
        if max(others) < FEW_INDICES or count_up:
            return 255
    return VOID_COLOUR if {0, VOID_COLOUR} < codes else None


def _may_be_instances(seen: list[_Seen], codes: set[int], found: Findings) -> bool:
    """The numbers of instances count up in each mask, or each lies anywhere, unlike an organ."""
    each = [sorted(codes & set(x.codes) - {0}) for x in seen]
    sizes = [len(x) for x in each]
    if len(codes) < MANY_OBJECTS or 0 not in codes or np.median([x for x in sizes if x] or 0) < 2:
        return False
    count_up = all(x == list(range(1, len(x) + 1)) for x in each) and len(set(sizes) - {0}) > 2
    objects = (pair for x in seen for pair in zip(x.codes, x.centres, strict=True))
    rows = np.array([(code, *at) for code, at in objects if code and code in codes and at.any()])
    own = codes_of(rows[:, 0])
    usual = np.transpose([np.bincount(own, x) for x in rows[:, 1:].T]) / np.bincount(own)[:, None]
    wander = (rows[:, 1:] - usual[own]).var(0).sum() > MOST * rows[:, 1:].var(0).sum()
    are_rare = np.median(np.bincount(own)) < 2 and len(seen) > 2
    are_many = len(codes) > MANY_OBJECTS + 1 and np.median(sizes) >= MANY_OBJECTS
    if is_open := count_up or len(codes) > IGNORED or (are_many and (wander or are_rare)):
        found.ask(
            f"The masks have {len(codes) - 1:,} values beside 0, which may be the numbers of "
            f"single objects. To make those one class, set {setting('data.instances', True)}. If "
            f"each value is a class, set {setting('data.instances', False)}."
        )
    return bool(is_open)


def _background(totals: dict[int, np.ndarray], found: Findings) -> int | None:
    """Black or 0 is the background by custom, unless another class looks more like one."""
    area, border = (
        {x: n[k] / max(1, sum(y[k] for y in totals.values())) for x, n in sorted(totals.items())}
        for k in (PIXELS, BORDER)
    )
    largest, outermost = (max(x, key=x.__getitem__) for x in (area, border))
    surrounds = border[outermost] > NEARLY_ALL
    rival = outermost if surrounds else largest if area[largest] > MOST else 0
    has_room = not surrounds and area.get(0, 0) > BESIDE_A_LARGE_OBJECT
    if rival == 0 or has_room or found.keys.background:
        return 0 if 0 in totals else None
    if 0 in totals or not surrounds or area[rival] <= MOST:
        found.ask(
            f"The background of the masks is not clear: {value_of(rival)} fills {area[rival]:.0%} "
            f"of them. Dice leaves it out, so set {setting('data.background')} to one of "
            f"{listing(map(value_of, area))}, or to {NONE}."
        )
    found.add("masks", f"{value_of(rival)} fills most of the masks and of their borders")
    return rival
