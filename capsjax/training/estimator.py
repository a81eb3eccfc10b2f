"""capsjax as a classifier for scikit-learn."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from capsjax.config.reading import flatten
from capsjax.errors import CapsjaxError
from capsjax.training.api import train

# scikit-learn holds out its own examples, so `fit` trains on all that it is given.
_OVERRIDES = {"task": "classification", "data.test_fraction": 0.0, "data.validation_fraction": 0.0}


class CapsuleClassifier(ClassifierMixin, BaseEstimator):
    """Takes images (examples, height, width[, channels]), and one label of any type for each.

    Args:
      config, overrides: as for `capsjax.load_config`. To search over settings, give
        `GridSearchCV` a list of `overrides`.

    Attributes:
      classes_: the labels, in the order of `predict_proba`'s columns.
      run_: what `capsjax.train` gave. Its classes are the indices into `classes_`.
    """

    def __init__(self, config: Any = "custom", overrides: Mapping[str, Any] | None = None) -> None:
        self.config = config
        self.overrides = overrides

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        if np.ndim(y) != 1 and np.shape(y)[1:] != (1,):
            raise CapsjaxError(
                f"`y` has shape {np.shape(y)}. Give each image one label, or use capsjax.train."
            )
        check_classification_targets(y)
        classes, indices = np.unique(np.ravel(y), return_inverse=True)
        overrides = _OVERRIDES | flatten(self.overrides or {})
        self.run_ = train(self.config, data=(X, indices), overrides=overrides)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Gives each class's share of the scores. These sum to 1, but are not calibrated."""
        check_is_fitted(self)
        scores = self.run_.scores(X).astype(np.float64) + np.finfo(np.float64).tiny
        return scores / scores.sum(-1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.classes_[self.run_.scores(X).argmax(-1)]
