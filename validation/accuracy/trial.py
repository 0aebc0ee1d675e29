"""One method on one split: fit on the training part alone, classify the test part."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from sklearn.model_selection import train_test_split

from cvxmetric.estimators.inputs import dense
from cvxmetric.formulations.checks import Array, Indices, as_floats, as_number
from cvxmetric.formulations.operators.principal_axes import principal_axes
from cvxmetric.solvers.solution import Record
from cvxmetric.validation.accuracy.classifiers import by_neighbours, by_svms
from cvxmetric.validation.accuracy.learners import Learner, build

PICTURE_SAMPLES, PICTURE_COMPONENTS = 500, 50


@dataclass(frozen=True, eq=False)
class Split:
    seed: int
    train: Indices
    test: Indices

    @classmethod
    def stratified(cls, y: Indices, seed: int, test_size: float = 0.2) -> Split:
        """scikit-learn's stratified split. A class of one sample stays in the training part."""
        if not 0 < as_number(test_size, "test_size") < 1:
            raise ValueError(f"test_size must lie between 0 and 1, not {test_size:g}")
        alone = np.bincount(y)[y] == 1
        rows = np.flatnonzero(~alone)
        n_classes, n_test = len(np.unique(y[rows])), math.ceil(test_size * len(rows))
        if min(n_test, len(rows) - n_test) < n_classes:
            raise ValueError(
                f"test_size {test_size:g} splits {len(rows)} samples into {len(rows) - n_test} and "
                f"{n_test}, but each part needs one for each of the {n_classes} classes"
            )
        train, test = train_test_split(rows, test_size=n_test, stratify=y[rows], random_state=seed)
        return cls(seed, np.r_[train, np.flatnonzero(alone)], test)


@dataclass(frozen=True, eq=False)
class Trial:
    split: Split
    error: str = ""  # why the method failed; nothing else is set then
    notes: tuple[str, ...] = ()  # its warnings
    accuracy: dict[str, float] = field(default_factory=dict)  # by classifier
    seconds: float = math.nan
    cpu_seconds: float = math.nan
    status: str = ""
    gap: float = math.nan
    history: tuple[Record, ...] = ()
    predicted: Indices | None = None  # by 1-NN
    picture: Array | None = None  # the first test samples, embedded


def run_trial(
    learner: Learner,
    views: Sequence[Array],
    y: Indices,
    split: Split,
    *,
    svms: bool = True,
    picture: bool = False,
) -> Trial:
    """A method that raises gives a trial with its `error`, so that other rows still finish."""
    train, test = (np.hstack([v[rows] for v in views]) for rows in (split.train, split.test))
    known = y[split.train]
    try:
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always", UserWarning)
            model = build(learner, [view.shape[1] for view in views], split.seed)
            wall, cpu = time.perf_counter(), time.process_time()
            model.fit(train, known)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            train, test = (as_floats(dense(model.transform(X)), "output") for X in (train, test))
        predictions = by_neighbours(train, known, test)
        predictions |= by_svms(train, known, test) if svms else {}
    except Exception as error:
        return Trial(split, f"{type(error).__name__}: {' '.join(str(error).split())}")
    solution = getattr(model[-1] if hasattr(model, "steps") else model, "solution_", None)
    return Trial(
        split,
        notes=tuple(str(note.message) for note in notes),
        accuracy={name: float(np.mean(p == y[split.test])) for name, p in predictions.items()},
        seconds=wall,
        cpu_seconds=cpu,
        status=str(getattr(solution, "status", "")),
        gap=getattr(solution, "gap", math.nan),
        history=getattr(solution, "history", ()),
        predicted=predictions["1-NN"],
        picture=few_columns(test[:PICTURE_SAMPLES]) if picture else None,
    )


def few_columns(points: Array) -> Array:
    centred = points - points.mean(axis=0)
    return centred @ principal_axes(centred, PICTURE_COMPONENTS)
