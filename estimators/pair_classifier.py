"""Verification: deciding whether two samples are of one class by their learned distance."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.metrics import roc_auc_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from cvxmetric.estimators.inputs import pair_signs
from cvxmetric.estimators.metric_learn import ON_THE_CLASSIFIER, MetricLearnAdvice
from cvxmetric.formulations.checks import Array, as_number


class PairClassifier(MetricLearnAdvice, ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Call a pair similar if its learned distance is within a threshold.

    Pairs are an array of shape (count, 2, features), and the methods mean what they do in
    metric-learn. Labels are +1 and -1, 1 and 0, or True and False, with the first for similar.

    Parameters
    ----------
    estimator : estimator
        Any estimator of cvxmetric. A clone of it is fitted to the pairs. To keep a metric that is
        fitted already, wrap it in scikit-learn's `FrozenEstimator`.

    Attributes
    ----------
    estimator_ : estimator
        The fitted metric.
    threshold_ : float
        The distance, not squared, that classifies most of the training pairs correctly. New
        samples lie further apart, so `calibrate_threshold` on held-out pairs does better.
    classes_ : ndarray of shape (2,)
        The labels of dissimilar and of similar pairs.
    n_features_in_ : int
        The number of features of one sample.
    """

    _advice_on_members = ON_THE_CLASSIFIER

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **unsupported: Any) -> Self:
        """Learn the metric and the threshold.

        Parameters
        ----------
        X : array of shape (count, 2, features)
            The pairs.
        y : array of shape (count,)
            Their labels, of both kinds.
        **unsupported
            None is accepted. The error for one of metric-learn's says what to write instead.

        Returns
        -------
        self
        """
        self._refuse_fit_keywords(unsupported)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "pair_distance"):
            raise ValueError(f"estimator must be a metric learner, not {self.estimator!r}")
        pairs = _as_pairs(X)
        signs = _both_kinds(y, len(pairs))
        model = clone(self.estimator).fit(pairs, signs)
        self.threshold_ = _best_threshold(model.pair_distance(pairs), signs, "accuracy", 0.0, 1.0)
        self.estimator_, self.n_features_in_ = model, pairs.shape[2]
        self.classes_ = np.unique(column_or_1d(y))
        return self

    def decision_function(self, X: Any) -> Array:
        """Minus the learned distance: higher for similar pairs, and `-threshold_` on the border.

        Parameters
        ----------
        X : array of shape (count, 2, features)
            The pairs.

        Returns
        -------
        ndarray of shape (count,)
        """
        check_is_fitted(self)
        return -self.estimator_.pair_distance(_as_pairs(X))

    def predict(self, X: Any) -> Array:
        """Each pair's label, in the coding that `fit` saw.

        Parameters
        ----------
        X : array of shape (count, 2, features)
            The pairs.

        Returns
        -------
        ndarray of shape (count,)
        """
        similar = -self.decision_function(X) <= self.threshold_
        return self.classes_[similar.astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The area under the ROC curve, which does not depend on the threshold.

        Parameters
        ----------
        X : array of shape (count, 2, features)
            The pairs.
        y : array of shape (count,)
            Their labels.
        sample_weight : array of shape (count,), optional
            Their weights.

        Returns
        -------
        float
        """
        scores = self.decision_function(X)
        return float(roc_auc_score(pair_signs(y, len(scores)), scores, sample_weight=sample_weight))

    def calibrate_threshold(
        self, X: Any, y: Any, strategy: str = "accuracy", min_rate: Any = None, beta: float = 1.0
    ) -> Self:
        """Set `threshold_` from these pairs, best of samples that `fit` has not seen.

        Parameters
        ----------
        X : array of shape (count, 2, features)
            The pairs.
        y : array of shape (count,)
            Their labels, of both kinds.
        strategy : {"accuracy", "f_beta", "max_tpr", "max_tnr"}, default="accuracy"
            What to maximise. The last two keep the other rate at `min_rate` or above.
        min_rate : float, optional
            The least true negative rate for "max_tpr", or true positive rate for "max_tnr".
        beta : float, default=1.0
            The weight of recall in "f_beta".

        Returns
        -------
        self
        """
        distances = -self.decision_function(X)
        rate = as_number(min_rate, "min_rate", most=1) if strategy in ("max_tpr", "max_tnr") else 0
        signs = _both_kinds(y, len(distances))
        self.threshold_ = _best_threshold(distances, signs, strategy, rate, as_number(beta, "beta"))
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.classifier_tags.multi_class = False
        return tags


def _as_pairs(X: Any) -> Array:
    pairs = np.asarray(X)
    if pairs.ndim != 3 or pairs.shape[1] != 2:
        raise ValueError(
            f"pairs must have shape (count, 2, features), not {pairs.shape}; "
            "for pairs of row numbers pass X[pairs]"
        )
    return pairs


def _both_kinds(y: Any, count: int) -> Array:
    signs = pair_signs(y, count)
    if len(set(signs)) < 2:
        raise ValueError("y has 1 class, but a threshold needs similar and dissimilar pairs")
    return signs


def _best_threshold(
    distances: Array, signs: Array, strategy: str, min_rate: float, beta: float
) -> float:
    """The best cut: midway between two neighbouring distances, or beyond them all."""
    values = np.unique(distances)
    cuts = np.r_[np.nextafter(values[0], -np.inf), (values[:-1] + values[1:]) / 2, values[-1]]
    similar, dissimilar = np.sort(distances[signs > 0]), np.sort(distances[signs < 0])
    hits, false_alarms = (np.searchsorted(kind, cuts, "right") for kind in (similar, dissimilar))
    tpr = hits / len(similar)
    tnr = (len(dissimilar) - false_alarms) / len(dissimilar)
    merits = {
        "accuracy": [hits - false_alarms],
        "f_beta": [hits / np.maximum(beta**2 * len(similar) + hits + false_alarms, 1)],
        "max_tpr": [tnr, tpr, tnr >= min_rate],  # the last key counts first
        "max_tnr": [tpr, tnr, tpr >= min_rate],
    }
    if strategy not in merits:
        raise ValueError(f"strategy must be one of {', '.join(merits)}, not {strategy!r}")
    return float(cuts[np.lexsort(merits[strategy])[-1]])
