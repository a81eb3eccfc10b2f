"""Gives metrics their 95% intervals, by drawing the examples again, or their groups."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

CONFIDENCE = 0.95
DRAWS = 1000  # which puts the error of an interval's ends at about 2% of its width
MOST_WEIGHTS = 10**7  # of draws times examples at a time, which takes 80 MB
Estimates = dict[str, np.ndarray]  # each has a row for each draw, and NaN where it is undefined
Interval = list[float] | None


def with_intervals(
    estimate: Callable[[np.ndarray], Estimates], count: int, groups: np.ndarray | None
) -> dict[str, Any]:
    """Gives each metric, and its interval under NAME_interval. Arrays become lists, and NaN None.

    Args:
      estimate: computes the metrics from weights (draws, examples), which say how often each
        draw has each example. For a share of some examples, NAME_trials says of how many.
    """
    names = np.arange(count) if groups is None else groups
    distinct, group_of = np.unique(names, return_inverse=True)
    units, rng, parts = len(distinct), np.random.default_rng(0), []
    for draws in np.array_split(np.arange(DRAWS), min(DRAWS, 1 + DRAWS * count // MOST_WEIGHTS)):
        times = [np.bincount(rng.integers(units, size=units), minlength=units) for _ in draws]
        parts.append(estimate(np.array(times, np.float64)[:, group_of]))
    whole = estimate(np.ones((1, count)))
    measured: dict[str, Any] = {}
    for name, value in plain(whole).items():
        drawn = np.concatenate([part[name] for part in parts]).reshape(DRAWS, -1).T
        trials = whole.get(f"{name}_trials", np.zeros(len(drawn))).ravel()
        ends = [_interval(*x, units) for x in zip(whole[name].ravel(), drawn, trials, strict=True)]
        measured |= {name: value, f"{name}_interval": ends if isinstance(value, list) else ends[0]}
    return measured


def plain(estimates: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Gives the first draw's metrics in a form that suits JSON."""
    shown = ((name, x) for name, x in estimates.items() if not name.endswith("_trials"))
    return {name: np.where(np.isnan(x), np.array(None), x).tolist()[0] for name, x in shown}


def _interval(value: float, drawn: np.ndarray, trials: float, units: int) -> Interval:
    """Takes the middle of the draws. Near 0 or 1 they vary too little, so a share's interval is
    widened to hold Wilson's. If they do not vary at all, that counts groups and not examples.
    """
    drawn = drawn[~np.isnan(drawn)]
    if units < 2 or not len(drawn):
        return None
    low, high = np.quantile(drawn, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    if trials:
        least, most = wilson(value, trials if low < high else min(trials, units))
        low, high = min(low, least), max(high, most)
    return [low, high] if low < high else None


def over_runs(values: list[float], folds: int = 0) -> Interval:
    """Gives the interval of the mean of a metric that each seed, or each fold, has measured.

    Over seeds it is Student's. Folds share most of their training images, so that would be too
    narrow: the ratio of test to training images is added to 1 / n (Nadeau and Bengio 2003).
    """
    from scipy import stats  # late, since it is slow to load

    if len(values) < 2 or not (variance := np.var(values, ddof=1)):
        return None
    error = np.sqrt((1 / len(values) + (1 / (folds - 1) if folds else 0)) * variance)
    return [float(x) for x in stats.t.interval(CONFIDENCE, len(values) - 1, np.mean(values), error)]


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Gives the score interval of Wilson (1927) for a share of independent trials."""
    from scipy import stats  # late, since it is slow to load

    test = stats.binomtest(round(share * trials), round(trials), alternative="two-sided")
    low, high = test.proportion_ci(CONFIDENCE, "wilson")
    return float(min(low, share)), float(max(high, share))
