"""Findings that show examples which are not plain images: signals, volumes and masks."""

from functools import partial

import numpy as np

from capsjax import analysis
from capsjax.analysis.drawing import as_rgb, gallery, short, styled
from capsjax.analysis.mask_overlays import SHOWN, SHOWN_SIDE, SHOWN_VOLUMES, overlays_of
from capsjax.analysis.report.subject import Finding, Subject

SIGNALS = 9  # three rows of curves


def signals(subject: Subject) -> Finding:
    rows = list(dict.fromkeys([*subject.chosen, *subject.spread(SIGNALS)]))[:SIGNALS]
    titles = ["signal {}: is {}, said {}".format(*_about(subject, row)) for row in rows]
    plot = partial(analysis.plot_signals, subject.test.images[rows], titles)
    return {"signals": plot, "rows": rows}


def volumes(subject: Subject) -> Finding:
    rows = subject.chosen[:SHOWN]
    titles = ["volume {}\nis {}\nsaid {}".format(*_about(subject, row)) for row in rows]
    views = [np.split(as_rgb(subject.test.images[row], SHOWN_SIDE), 3, 1) for row in rows]
    plot = partial(styled(gallery), list(zip(*views, strict=True)), titles, side=SHOWN_SIDE)
    return {"volumes": plot, "rows": rows}


def _about(subject: Subject, row: int) -> tuple[int, str, str]:
    return row, short(subject.label_of(row), 12), short(subject.prediction_of(row), 12)


def masks(subject: Subject) -> Finding:
    run, dice = subject.run, subject.statistics["dice"]
    pictures, given = subject.examples.originals
    count = SHOWN_VOLUMES if run.record.preprocessing.depth else SHOWN
    order = np.argsort(dice, kind="stable")[: np.sum(~np.isnan(dice)) or None]
    spread = order[np.unique(np.linspace(0, len(order) - 1, count).round().astype(int))]
    chosen = {"worst_masks": order[:count], "masks": spread}
    if subject.named:
        chosen["chosen_masks"] = np.array(subject.named)
    finding: Finding = {"quantiles": np.quantile(dice[order], (0, 0.5, 1))}
    for key, rows in chosen.items():
        true = [subject.task.masks.indices(given[row]) for row in rows]
        overlays = overlays_of(run, pictures, true, dice, rows, subject.resize)
        finding[key] = partial(analysis.plot_worst_masks, overlays, run.class_names)
    return finding
