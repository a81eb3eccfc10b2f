"""Sets the metrics of two runs side by side, on the same examples."""

import numpy as np
from scipy import stats

from capsjax.analysis.report.subject import Finding, Subject
from capsjax.analysis.routing_effect import SIGNIFICANCE
from capsjax.runs.run import Run
from capsjax.runs.scoring import scoring
from capsjax.tasks.assessment import metrics_of, statistics_on_host
from capsjax.tasks.base import Metric, Statistics
from capsjax.tasks.intervals import Estimates, with_intervals


def comparison(subject: Subject) -> Finding:
    """A run is better only if the interval of its lead leaves out 0, and a paired test agrees.

    The interval alone is too narrow where the runs differ on only a few examples.
    """
    task, ours, headline = subject.task, subject.statistics, subject.task.headline
    other = subject.other
    assert other
    theirs = _statistics_of(other, subject)

    def leads(weights: np.ndarray) -> Estimates:
        first, second = task.estimates(ours, weights), other.task.estimates(theirs, weights)
        return {x.name: first[x.name] - second[x.name] for x in task.metrics}

    lead = with_intervals(leads, len(subject.test.labels), subject.groups)
    measured = subject.metrics, metrics_of(other.task, theirs)
    rows = [["", *subject.runs, "difference", "its 95% interval"]]
    for x in task.metrics:
        ends = (_signed(x, end) for end in lead[f"{x.name}_interval"] or ())
        both = (x.show(own[x.name]) for own in measured)
        rows.append([x.heading, *both, _signed(x, lead[x.name]), " to ".join(ends) or "n/a"])
    p_value = _paired_test(ours[headline.name], theirs[headline.name], subject.groups)
    low, high = lead[f"{headline.name}_interval"] or (0, 0)
    is_clear = low * high > 0 and p_value < SIGNIFICANCE
    winner = list(subject.runs)[int((low > 0) != headline.higher_is_better)] if is_clear else None
    return {"rows": rows, "winner": winner, "p_value": p_value}


def _statistics_of(other: Run, subject: Subject) -> Statistics:
    """The other run prepares the pictures in its own way, and may order the classes otherwise."""
    to, labels = subject.run.record.preprocessing, subject.test.labels
    if other.task.labels_are_masks:
        resize = None if other.record.preprocessing.windowed else subject.resize
        return other.statistics_of(subject.examples, resize=resize)
    scores = scoring(other, subject.pictures, False, True).scores_of(subject.examples, to)
    return statistics_on_host(other.task, scores, subject.labels_for(other, labels))


def _paired_test(ours: np.ndarray, theirs: np.ndarray, groups: np.ndarray | None) -> float:
    """Gives the chance of so large a lead, if each example or group were as likely to favour
    either run. For accuracy, that is McNemar's test."""
    gaps = np.nan_to_num(np.subtract(ours, theirs, dtype=float)).reshape(len(ours), -1).sum(1)
    if groups is not None:
        gaps = np.bincount(np.unique(groups, return_inverse=True)[1], gaps)
    if len(gaps := gaps[gaps != 0]) < 2:
        return 1.0
    options = {"permutation_type": "samples", "vectorized": True, "batch": 100}
    test = stats.permutation_test([gaps], np.sum, random_state=0, **options)
    return float(test.pvalue)


def _signed(metric: Metric, value: float | None) -> str:
    """A difference of two percentages is in points."""
    if value is None:
        return "n/a"
    return ("−" if value < 0 else "+") + metric.show(abs(value)).removesuffix("%")
