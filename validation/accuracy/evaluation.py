"""The papers' accuracy tables for any data set, method and rival, on the same seeded splits."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.utils.validation import column_or_1d

from cvxmetric.datasets import Dataset, load
from cvxmetric.estimators.inputs import checked_views, class_numbers, dense
from cvxmetric.estimators.methods import OURS
from cvxmetric.estimators.scaling import ViewScaling
from cvxmetric.formulations.checks import Array, Indices, as_count
from cvxmetric.validation.accuracy.learners import Learner, named_learners
from cvxmetric.validation.accuracy.report import Evaluation
from cvxmetric.validation.accuracy.rivals import RIVALS
from cvxmetric.validation.accuracy.scores import Row
from cvxmetric.validation.accuracy.trial import (
    PICTURE_SAMPLES,
    Split,
    Trial,
    few_columns,
    run_trial,
)
from cvxmetric.validation.tables import printable

MOST_SPLITS = 1_000
LARGEST_SEED = 2**32 - 1  # scikit-learn's


def evaluate(
    data: Any = "handwritten",
    methods: Learner | Iterable[Learner] | Mapping[str, Learner] = OURS,
    *,
    y: Any = None,
    splits: int = 5,
    test_size: float = 0.2,
    seed: int = 0,
    rivals: bool = True,
    each_view: bool = True,
    n_jobs: int = 1,
    verbose: bool = False,
) -> Evaluation:
    """Accuracy of k-NN and SVMs after each method, over stratified splits with seeds from `seed`.

    `data` is a `Dataset`, a path, or a list of views with their labels in `y`. `methods` are names,
    "all" or scikit-learn transformers; a dict gives them titles. `rivals` adds scaled Euclidean
    distance, NCA and LDA. With `each_view`, the methods and the Euclidean distance are also fitted
    to each view alone. Nothing is fitted on a test part. A method that raises is a failed row.
    """
    dataset = _as_dataset(data, y)
    class_numbers(dataset.y, len(dataset.views[0]))  # refuses labels that no method could use
    names, classes = np.unique(dataset.y, return_inverse=True)
    parts = [Split.stratified(classes, s, test_size) for s in _seeds(seed, splits)]
    if not isinstance(n_jobs, Integral) or (n_jobs < 1 and n_jobs != -1):
        raise ValueError(f"n_jobs must be a number of processes, or -1 for all cores: {n_jobs!r}")
    chosen = named_learners(methods)
    learners = ({name: name for name in RIVALS} if rivals else {}) | chosen
    if not learners:
        raise ValueError("there is nothing to evaluate: name a method, or keep the rivals")

    cases: list[tuple[str, int | None]] = [(title, None) for title in learners]
    if each_view and len(dataset.views) > 1:
        alone = [title for title in learners if title in chosen or title == "Euclidean"]
        cases += [(title, k) for k in range(len(dataset.views)) for title in alone]
    trials = Parallel(n_jobs, return_as="generator")(
        delayed(_trial)(learners[title], dataset.views, k, classes, part, part is parts[0])
        for title, k in cases
        for part in parts
    )
    rows = []
    for title, k in cases:
        view = None if k is None else dataset.view_names[k]
        rows.append(Row(title, view, tuple(next(trials) for _ in parts)))
        if verbose:
            print(printable(f"[{len(rows)}/{len(cases)}] {rows[-1]}"), file=sys.stderr, flush=True)
    next(trials, None)  # lets joblib finish
    before = _before_learning(dataset.views, parts[0])
    return Evaluation(dataset.name, names.tolist(), classes, test_size, tuple(rows), before)


def _before_learning(views: list[Array], split: Split) -> Array:
    shown = split.test[:PICTURE_SAMPLES]
    return few_columns(np.hstack([ViewScaling.fit(v[split.train]).apply(v[shown]) for v in views]))


def _trial(
    learner: Learner, views: list[Array], k: int | None, y: Indices, split: Split, first: bool
) -> Trial:
    if k is None:
        return run_trial(learner, views, y, split, picture=first)
    return run_trial(learner, [views[k]], y, split)


def _seeds(first: int, count: int) -> range:
    first, count = as_count(first, "seed", least=0), as_count(count, "splits")
    if count > MOST_SPLITS:
        raise ValueError(f"splits must be at most {MOST_SPLITS:,}, not {count:,}")
    if first + count - 1 > LARGEST_SEED:
        raise ValueError(f"seeds must be at most {LARGEST_SEED}: lower seed")
    return range(first, first + count)


def _as_dataset(data: Any, y: Any) -> Dataset:
    if isinstance(data, str | os.PathLike):
        data = load(data)
    if not isinstance(data, Dataset):
        if y is None or not isinstance(data, list | tuple) or not data:
            raise ValueError("data must be a Dataset, a path, or a list of views with labels in y")
        data = Dataset("data", list(data), [f"view{k}" for k in range(len(data))], y)
    views = [dense(view) for view in checked_views(data.views)]
    return Dataset(data.name, views, data.view_names, column_or_1d(data.y if y is None else y))
