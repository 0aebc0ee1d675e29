"""An evaluation's figures, by method and view."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.validation.accuracy.classifiers import CLASSIFIERS
from cvxmetric.validation.accuracy.trial import Trial

if TYPE_CHECKING:
    pass

TOGETHER = "all views"


@dataclass(frozen=True, eq=False)
class Row:
    """One method on one view, or on all together (`view` is None), with a trial for each split."""

    method: str
    view: str | None
    trials: tuple[Trial, ...]

    @property
    def error(self) -> str:
        """Why the method failed, if it did on any split. A failed row has no figures."""
        failed = (f"seed {t.split.seed}: {t.error}" for t in self.trials if t.error)
        return next(failed, "")

    def scores(self, classifier: str = "1-NN") -> list[float]:
        """The accuracy on each split; none for a k beyond the size of the training part."""
        if classifier not in CLASSIFIERS:
            raise ValueError(f"unknown classifier {classifier!r}; known: {', '.join(CLASSIFIERS)}")
        return [t.accuracy[classifier] for t in self._finished if classifier in t.accuracy]

    def mean(self, classifier: str = "1-NN") -> float:
        return float(np.mean(self.scores(classifier) or math.nan))

    def std(self, classifier: str = "1-NN") -> float:
        return float(np.std(self.scores(classifier) or math.nan))

    @property
    def fit_seconds(self) -> float:
        """The mean over the splits."""
        return float(np.mean([trial.seconds for trial in self._finished] or math.nan))

    @property
    def gap(self) -> float:
        """The largest proved gap over the splits; NaN for a method that solves no problem."""
        return max((trial.gap for trial in self._finished), default=math.nan)

    @property
    def status(self) -> str:
        return "failed" if self.error else "/".join(sorted({t.status for t in self.trials}))

    @property
    def _finished(self) -> tuple[Trial, ...]:
        return () if self.error else self.trials

    def __repr__(self) -> str:
        return f"{row_title(self)}: " + ("failed" if self.error else f"1-NN {spread(self, '1-NN')}")


@dataclass(frozen=True, eq=False)
class Scores:
    """`classes[y[i]]` is the label of sample i."""

    name: str
    classes: list[Any]
    y: Indices
    test_size: float
    rows: tuple[Row, ...]
    before: Array  # the samples of the first trials' pictures, scaled and no more

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if row.error]

    @property
    def seeds(self) -> list[int]:
        return [trial.split.seed for trial in self.rows[0].trials]

    def row(self, method: str, view: str | None = None) -> Row:
        for row in self.rows:
            if (row.method, row.view) == (method, view):
                return row
        raise ValueError(f"there is no row for {method!r} on {view or TOGETHER}")

    def confusion(self, method: str) -> Indices:
        """1-NN's counts over all test parts: a row for each true class, a column for each guess."""
        counts = np.zeros((len(self.classes),) * 2, dtype=np.intp)
        for trial in self.row(method)._finished:
            np.add.at(counts, (self.y[trial.split.test], np.asarray(trial.predicted)), 1)
        return counts


def row_title(row: Row) -> str:
    return f"{row.method} on {row.view or TOGETHER}"


def spread(row: Row, classifier: str) -> str | None:
    mean, std = row.mean(classifier), row.std(classifier)
    return None if math.isnan(mean) else f"{mean:.3f}±{std:.3f}"
