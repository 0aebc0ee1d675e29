"""An evaluation's figures, by method and view."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, as_number
from cvxmetric.validation.accuracy.classifiers import CLASSIFIERS, known_classifier, sample_weights
from cvxmetric.validation.accuracy.differences import Difference, over_samples, over_splits
from cvxmetric.validation.accuracy.forms import Form
from cvxmetric.validation.accuracy.grids import Candidates
from cvxmetric.validation.accuracy.protocol import Protocol
from cvxmetric.validation.accuracy.retrieval import RETRIEVAL
from cvxmetric.validation.accuracy.trial import Trial
from cvxmetric.validation.accuracy.view_groups import TOGETHER

SCORES = (*CLASSIFIERS, *RETRIEVAL)


@dataclass(frozen=True, eq=False)
class Row:
    """One method on one view, on a group of views, or on all together.

    Attributes
    ----------
    method : str
        The row's title.
    view : str or None
        The name of the view or group, or None for all views together.
    trials : tuple of Trial
        One for each split, with its `split.train` and `split.test` rows.
    grid : tuple of dict
        The candidates of tuning; empty if the row is not tuned.
    """

    method: str
    view: str | None
    trials: tuple[Trial, ...]
    grid: Candidates = ()

    @property
    def form(self) -> str:
        """One of "as published", "our additions", "our reading", "our reading and additions".

        It is empty for a rival or a transformer of your own.
        """
        return str(self._form)

    @property
    def additions(self) -> list[str]:
        """The steps of ours that were on in any of the row's fits."""
        return list(self._form.additions)

    @property
    def our_reading(self) -> bool:
        """Whether we could not check the method against its paper."""
        return self._form.our_reading

    @property
    def chosen(self) -> list[Mapping[str, Any]]:
        """The candidate that tuning chose on each split."""
        return [trial.parameters for trial in self._finished] if self.grid else []

    @property
    def error(self) -> str:
        """Why the method failed, if it did on any split. A failed row has no figures."""
        failed = (f"seed {t.split.seed}: {t.error}" for t in self.trials if t.error)
        return next(failed, "")

    def scores(self, classifier: str = "1-NN") -> list[float]:
        """The accuracy, or a score of retrieval, on each split.

        Parameters
        ----------
        classifier : str
            "1-NN", "3-NN", "5-NN", "10-NN", "20-NN", "linear SVM" or "RBF SVM"; or "mAP", or one of
            "P@1" to "P@20" at the same k.

        Returns
        -------
        list of float
            Empty if the row failed, or if k is beyond the size of a training part.
        """
        name = known_classifier(classifier, SCORES)
        measured = [trial.accuracy | trial.retrieval for trial in self._finished]
        found = [scores[name] for scores in measured if name in scores]
        return found if len(found) == len(self.trials) else []

    def mean(self, classifier: str = "1-NN") -> float:
        """The mean of `scores`; NaN if there are none."""
        return float(np.mean(self.scores(classifier) or math.nan))

    def std(self, classifier: str = "1-NN") -> float:
        """The sample standard deviation of `scores` (ddof = 1); NaN for a single split."""
        scores = self.scores(classifier)
        return float(np.std(scores, ddof=1)) if len(scores) > 1 else math.nan

    @property
    def fit_seconds(self) -> float:
        """The mean over the splits. Tuning is not included."""
        return float(np.mean([trial.seconds for trial in self._finished] or math.nan))

    @property
    def gap(self) -> float:
        """The largest proved gap over the splits; NaN for a method that solves no problem."""
        return max((trial.gap for trial in self._finished), default=math.nan)

    @property
    def objective(self) -> float:
        """The mean over the splits of the objective for which `gap` is proved."""
        return float(np.mean([trial.objective for trial in self._finished] or math.nan))

    @property
    def metric_objective(self) -> float:
        """The mean of the models' `metric_objective_`: that of the metric that was scored."""
        return float(np.mean([trial.metric_objective for trial in self._finished] or math.nan))

    @property
    def status(self) -> str:
        """How the solver's runs ended, or "failed"."""
        return "failed" if self.error else "/".join(sorted({t.status for t in self.trials}))

    @property
    def _form(self) -> Form:
        return Form.joined(trial.form for trial in self.trials)

    @property
    def _finished(self) -> tuple[Trial, ...]:
        return () if self.error else self.trials

    def __repr__(self) -> str:
        figure = "failed" if self.error else f"1-NN {spread(self, '1-NN')}"
        return f"{row_title(self)}: {figure}" + (f" ({self.form})" if self.form else "")


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """The figures of an `Evaluation`, which describes the fields."""

    name: str
    classes: list[Any]
    y: Indices
    test_size: float
    rows: tuple[Row, ...]
    protocol: Protocol
    unfinished: tuple[tuple[str, str | None], ...]
    unlearned: Trial | None
    class_names: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def before(self) -> Array | None:
        """The test samples of the first trials' pictures, scaled and no more."""
        return None if self.unlearned is None else self.unlearned.picture

    @property
    def failed(self) -> list[Row]:
        """The rows whose method raised an error."""
        return [row for row in self.rows if row.error]

    @property
    def seeds(self) -> list[int]:
        """The seed of each split's fits."""
        return [split.seed for split in self.protocol.splits]

    def row(self, method: str, view: str | None = None) -> Row:
        """The row of this title, on the named view or group alone, or on all together."""
        for row in self.rows:
            if (row.method, row.view) == (method, view):
                return row
        raise ValueError(f"there is no row for {method!r} on {view or TOGETHER}")

    def confusion(self, method: str, classifier: str = "1-NN") -> Indices:
        """Counts over all test parts: a row for each true class, a column for each guess."""
        classifier = known_classifier(classifier)
        row = self.row(method)
        counts = np.zeros((len(self.classes),) * 2, dtype=np.intp)
        for trial in row.trials if row.scores(classifier) else ():
            if classifier not in trial.predictions:
                raise ValueError(
                    "this result was pickled by a release that kept only 1-NN's predictions"
                )
            np.add.at(counts, (self.y[trial.split.test], trial.predictions[classifier]), 1)
        return counts

    def difference(
        self,
        method: str,
        baseline: str,
        classifier: str | None = None,
        *,
        view: str | None = None,
        level: float = 0.95,
    ) -> Difference:
        """The accuracy of one row less that of another, split by split.

        Over J splits the variance of the mean is taken to be s^2 (1 / J + n_test / n_train), which
        allows for their overlap (Nadeau and Bengio, Machine Learning 52, 2003). With one split the
        interval is over its test samples, or their groups, and holds for that training part only.

        Parameters
        ----------
        method, baseline : str
            The two rows' titles.
        classifier : str, optional
            By default the one that `evaluate` was given.
        view : str, optional
            Compare the two on this view alone.
        level : float
            The interval's confidence.

        Returns
        -------
        Difference
            `mean`, `low`, `high` and `p_value`. The last three are NaN if the differences do not
            vary, and all four if a row has no figures.
        """
        if not 0 < as_number(level, "level") < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level:g}")
        classifier = known_classifier(classifier or self.protocol.classifier)
        groups = self.protocol.groups
        one, other = self.row(method, view), self.row(baseline, view)
        if not (one.scores(classifier) and other.scores(classifier)):
            return Difference(*[math.nan] * 4)
        parts = [trial.split for trial in one.trials]
        if len(parts) > 1:
            ratio = sum(len(p.test) for p in parts) / sum(len(p.train) for p in parts)
            gains = np.subtract(one.scores(classifier), other.scores(classifier))
            return over_splits(gains.tolist(), ratio, level)
        test = parts[0].test
        gains = 1.0 * one.trials[0].correct[classifier] - other.trials[0].correct[classifier]
        weights = sample_weights(self.y[test]) if self.protocol.per_class else np.ones(len(test))
        return over_samples(gains, weights, test if groups is None else groups[test], level)


def row_title(row: Row) -> str:
    return f"{row.method} on {row.view or TOGETHER}"


def spread(row: Row, classifier: str) -> str | None:
    mean = row.mean(classifier)
    std = row.std(classifier)
    if math.isnan(mean):
        return None
    return f"{mean:.3f}±{std:.3f}" if len(row.trials) > 1 else f"{mean:.3f}"
