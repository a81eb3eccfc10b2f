"""Turns a classifier's scores into probabilities, by Platt's method (1999).

A class's probability is the sigmoid of `slope * log_odds + offset`. The classes share the slope, so
that a few examples of each are enough. The offsets undo a training that drew the classes evenly.
"""

from typing import NamedTuple

import numpy as np

LEAST_SCORE = 1e-30  # which keeps the logarithm of a score of 0 finite
MOST_CELLS = 10**6  # examples times classes in a fit, which then takes a second or two
# scikit-learn pulls each weight toward 0. That suits the offsets, and the slope escapes it because
# its feature has this deviation.
SPREAD = 100


def log_odds(scores: np.ndarray, compete: bool) -> np.ndarray:
    """Sets each score against the others' sum, or if the classes do not compete, against 1."""
    scores = np.asarray(scores, np.float64)
    rest = scores @ (1 - np.eye(scores.shape[-1])) if compete else (1 - scores).clip(2**-25)
    return np.log(scores.clip(LEAST_SCORE) / rest.clip(LEAST_SCORE))


class Platt(NamedTuple):
    slope: float
    offsets: tuple[float, ...]
    compete: bool  # whether each example has just one class, so that its probabilities sum to 1

    @classmethod
    def fitted(cls, scores: np.ndarray, present: np.ndarray, compete: bool) -> "Platt":
        """Both arrays are (examples, classes), of examples that the weights have not seen."""
        from scipy import sparse  # late, since they are slow to load
        from sklearn.linear_model import LogisticRegression

        some = slice(None, None, 1 + scores.size // MOST_CELLS)
        odds, true = log_odds(scores[some], compete), present[some].ravel()
        unit = SPREAD / (odds.std() or 1)
        classes = sparse.kron(np.ones((len(odds), 1)), sparse.eye(odds.shape[1]))
        # These targets stop short of 0 and 1, since a few right answers are no proof of certainty.
        target = np.where(true, (true.sum() + 1) / (true.sum() + 2), 1 / (np.sum(~true) + 2))
        answers, weights = np.repeat([1, 0], len(true)), np.r_[target, 1 - target]
        for used in (unit, 0):  # scores that rank worse than chance are ignored, and not reversed
            features = sparse.hstack([used * odds.reshape(-1, 1), classes])
            model = LogisticRegression(solver="newton-cholesky", tol=1e-6)
            slope, *offsets = model.fit(sparse.vstack([features] * 2), answers, weights).coef_[0]
            if slope >= 0:
                break
        return cls(float(slope * used), tuple((offsets + model.intercept_).tolist()), compete)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        logits = self.slope * log_odds(scores, self.compete) + self.offsets
        each = np.exp(-np.logaddexp(0, -logits)).clip(LEAST_SCORE)
        return each / each.sum(-1, keepdims=True) if self.compete else each


def threshold_for(sensitivity: float, probabilities: np.ndarray, positive: np.ndarray) -> float:
    """Gives a threshold that finds this share of the positive examples, with the fewest others.

    It is a short number in the middle of the gap below the last of them, so that rounding in
    another process, or by whoever types it again, changes no answer.
    """
    found = np.sort(probabilities[positive])[::-1]
    high = found[int(np.ceil(sensitivity * len(found) - 1e-9)) - 1]
    low = probabilities[probabilities < high].max(initial=0)
    middle = float(low + high) / 2
    options = (round(middle, digits) for digits in range(2, 17))
    return next((x for x in options if abs(x - middle) < (high - low) / 4), float(high))
