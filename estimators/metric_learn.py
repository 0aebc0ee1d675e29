"""What to write in place of the calls of metric-learn 0.7 that cvxmetric does not support."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

NO_STEPS = "leave it out: the solver runs to a proved gap of `tol`"
CLASSIFIER = "cvxmetric.PairClassifier({method}()).fit(pairs, labels)"

CLASSES = {
    "ITML_Supervised": "write ITML, whose fit takes class labels as well as pairs",
    "MMC_Supervised": "write MMC, whose fit takes class labels as well as pairs",
    "NCA": "use scikit-learn's NeighborhoodComponentsAnalysis",
    "Covariance": "use scikit-learn's PCA(whiten=True)",
    "MLKR": "no method here learns from a continuous target",
    **dict.fromkeys(["SCML", "SCML_Supervised"], "the nearest is LMNN, with fit or fit_triplets"),
    **dict.fromkeys(
        ["LFDA", "LSML", "LSML_Supervised", "RCA", "RCA_Supervised", "SDML", "SDML_Supervised"],
        "keep it from metric_learn, or try ITML or LMNN",
    ),
}
PARAMETERS = {
    **dict.fromkeys(["n_constraints", "num_constraints"], "write n_pairs"),
    **dict.fromkeys(["convergence_tol", "convergence_threshold"], "write tol, the gap to prove"),
    **dict.fromkeys(["learn_rate", "init", "max_proj", "min_iter"], NO_STEPS),
    **dict.fromkeys(["diagonal", "diagonal_c"], "leave it out: the matrix is always full"),
    "k": "write n_neighbors",
    "regularization": "write LMNN(mu=1 - regularization)",
    "n_components": "write max_features, which keeps that many principal components before the fit",
    "prior": "leave it out: the prior is the identity, on the features as `scale` leaves them",
    "preprocessor": "for row numbers write fit_pairs(X, pairs, labels) and pair_distance(X, pairs)",
}
FIT_KEYWORDS = {
    "bounds": "write ITML(bounds=...), as squared distances on the scaled features",
    "calibration_params": "pass them to calibrate_threshold(pairs, labels, ...) of PairClassifier",
}
ON_THE_METRIC = {
    **{
        name: f"write {CLASSIFIER}.{name}"
        for name in ("predict", "decision_function", "score", "calibrate_threshold", "threshold_")
    },
    "set_threshold": f"assign to {CLASSIFIER}.threshold_",
    "score_pairs": "write pair_distance",
    "bounds_": "write problem_.bounds",
}
ON_THE_CLASSIFIER = {
    **{
        name: f"write estimator_.{name}"
        for name in (
            *("transform", "pair_distance", "pair_score"),
            *("components_", "get_metric", "get_mahalanobis_matrix"),
        )
    },
    "set_threshold": "assign to threshold_",
    "score_pairs": "write estimator_.pair_distance",
}


def advice_on_class(name: str) -> str:
    return f"cvxmetric has no {name}, unlike metric-learn; {CLASSES[name]}"


def advice_on_tuples(shape: tuple[int, ...], size: int) -> str:
    """The end of a message about an array that is not count x size x features."""
    if len(shape) == 2 and shape[1] == size:
        return "; if these are row numbers, pass the samples X before them"
    if len(shape) == 3 and shape[1] == 3:
        return "; for triplets write LMNN().fit_triplets(triplets)"
    if len(shape) == 3 and shape[1] == 4:
        return "; split each quadruplet into a similar and a dissimilar pair"
    return ""


class MetricLearnAdvice:
    """Makes an estimator's errors for metric-learn's keywords and members say what to write."""

    _advice_on_members: ClassVar[Mapping[str, str]] = ON_THE_METRIC

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        cls._refuse_parameters(keywords, TypeError)
        return super().__new__(cls)

    def set_params(self: Any, **params: Any) -> Any:
        """Set these `params`, as for any scikit-learn estimator.

        Parameters
        ----------
        **params
            The constructor's keywords.

        Returns
        -------
        self
        """
        self._refuse_parameters(params, ValueError)
        return super().set_params(**params)  # type: ignore[misc]

    @classmethod
    def _refuse_parameters(cls: Any, names: Iterable[str], error: type[Exception]) -> None:
        for name in names:
            if name in PARAMETERS and name not in cls._get_param_names():
                raise error(f"{cls.__name__} has no parameter {name!r}; {PARAMETERS[name]}")

    def _refuse_fit_keywords(self, names: Iterable[str]) -> None:
        for name in names:
            advice = f"; {FIT_KEYWORDS[name]}" if name in FIT_KEYWORDS else ""
            raise TypeError(
                f"{type(self).__name__}.fit() got an unexpected keyword argument {name!r}{advice}"
            )

    if not TYPE_CHECKING:  # a type checker would take every name for an attribute

        def __getattr__(self, name: str) -> Any:
            if name not in self._advice_on_members:
                return self.__getattribute__(name)  # raises again, with a property's own message
            method = type(self).__name__
            advice = self._advice_on_members[name].format(method=method)
            raise AttributeError(f"{method} has no attribute {name!r}; {advice}")
