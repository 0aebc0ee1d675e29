"""The papers' accuracy tables for any data set, method and rival, on the same splits."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from cvxmetric.datasets import Dataset, load
from cvxmetric.estimators.inputs import as_flag, class_numbers
from cvxmetric.estimators.methods import OURS, canonical_name
from cvxmetric.estimators.missing import MissingViews, as_missing_views, doubt_about_empty_rows
from cvxmetric.estimators.views import checked_views
from cvxmetric.formulations.checks import Indices
from cvxmetric.validation.accuracy import splits as splitting
from cvxmetric.validation.accuracy.classifiers import SVMS, known_classifier
from cvxmetric.validation.accuracy.grids import candidates_by_title
from cvxmetric.validation.accuracy.learners import Learner, named_learners
from cvxmetric.validation.accuracy.protocol import Protocol
from cvxmetric.validation.accuracy.report import Evaluation
from cvxmetric.validation.accuracy.rivals import RIVALS
from cvxmetric.validation.accuracy.running import Case, finished_rows
from cvxmetric.validation.accuracy.scores import Row
from cvxmetric.validation.accuracy.trial import run_trial
from cvxmetric.validation.accuracy.view_groups import checked_groups
from cvxmetric.validation.labels import printable

SPLITS, TEST_SIZE = 5, 0.2
UNCHOSEN = (*OURS,)  # an object of its own, so that naming the same two methods can be told apart


def evaluate(
    data: Any = "handwritten",
    methods: Learner | Iterable[Learner] | Mapping[str, Learner] = UNCHOSEN,
    *,
    y: Any = None,
    splits: int = SPLITS,
    test_size: float = TEST_SIZE,
    seed: int = 0,
    rivals: bool = True,
    each_view: bool = True,
    n_jobs: int = 1,
    verbose: bool = False,
    published: bool | None = None,
    cv: Any = None,
    groups: Any = None,
    tune: bool = False,
    grid: Mapping[str, Any] | None = None,
    inner_cv: Any = 3,
    per_class: bool = False,
    classifier: str = "1-NN",
    baseline: str | None = None,
    missing_views: MissingViews = False,
    view_groups: Mapping[str, Any] | None = None,
) -> Evaluation:
    """The accuracy of k-NN and SVMs, and retrieval scores, after each method on the same splits.

    Nothing is fitted or tuned on a test part. A method that raises gives a failed row.

    Parameters
    ----------
    data : Dataset, path, or list of arrays
        A list holds the views, dense or sparse, and needs `y`.
    methods : name, transformer, or a list or dict of them
        A name may set parameters, as in "HM3L(C=0.1)"; "all" is every method. A dict gives the
        rows their titles. The default is HM3L and MTSRML, with their `published` forms.
    y : array of shape (n_samples,), optional
        Class labels, in place of the data set's own.
    splits, test_size : int, float
        How many stratified splits to draw, and the share of the samples that each holds out.
    seed : int
        Split j is drawn, and its methods are seeded, with `seed` + j.
    rivals : bool
        Add scaled Euclidean distance, NCA and LDA.
    each_view : bool
        Also fit the methods and the Euclidean distance to each view alone.
    n_jobs : int
        Processes; -1 uses all cores.
    verbose : bool
        Print each row on standard error as it finishes.
    published : bool, optional
        Add "HM3L-published" and "MTSRML-published", the papers' methods without our additions,
        beside ours. By default they are added if `methods` is left out or is "all".
    cv : int, splitter, or list of (train, test), optional
        In place of `splits` and `test_size`: a number of stratified folds, any scikit-learn
        splitter, or row numbers or masks. A fixed split is ``[(train, test)]``.
    groups : array of shape (n_samples,), optional
        No group is ever in both parts, in tuning either. Without `cv`, each split leaves out one
        group of each class at random or, if groups span classes, `test_size` of the groups.
    tune : bool
        Tune each method and rival on its stated grid, anew within each training part. A parameter
        that you have set is left as it is.
    grid : dict, optional
        Your own grids by row, each as `GridSearchCV` takes it: ``{"HM3L": {"C": [0.1, 1]}}``.
        These rows are tuned with or without `tune`.
    inner_cv : int or splitter
        The folds of tuning.
    per_class : bool
        Score by the mean of the classes' accuracies, in tuning too.
    classifier : str
        The column that tuning maximises, differences compare and plots show, such as "linear SVM".
    baseline : str, optional
        The row from which the differences are taken; by default the first.
    missing_views : bool or "empty"
        Accept samples whose whole view is NaN or, with "empty", zero. A view alone is scored on
        the samples that have it.
    view_groups : dict, optional
        Also fit every row to each of these groups of views, given by name or position:
        ``{"RGB": ["colour", "gradient"], "depth": ["normals"]}``.

    Returns
    -------
    Evaluation
        It prints as tables, and gives a frame, CSV, LaTeX, JSON and plots.

    Raises
    ------
    KeyboardInterrupt
        On Ctrl-C. The exception's attribute `evaluation` holds the rows that had finished.
    """
    missing_views = as_missing_views(missing_views)
    dataset = _as_dataset(data, y, bool(missing_views))
    subsets = checked_groups(view_groups, dataset)
    doubt = doubt_about_empty_rows(dataset.views, dataset.view_names)
    doubts = (f"The data's {doubt}.",) if doubt and missing_views != "empty" else ()
    class_numbers(dataset.y, dataset.views[0].shape[0])  # refuses labels that no method could use
    names, classes = np.unique(dataset.y, return_inverse=True)
    class_names = tuple(str(dataset.class_names.get(label, label)) for label in names.tolist())
    groups = None if groups is None else splitting.group_numbers(groups, len(classes))
    parts, description = _splits(classes, groups, cv, splits, test_size, seed)
    if not isinstance(n_jobs, Integral) or (n_jobs < 1 and n_jobs != -1):
        raise ValueError(f"n_jobs must be a number of processes, or -1 for all cores: {n_jobs!r}")
    classifier = known_classifier(classifier)

    chosen = named_learners(
        methods, True if published is None and methods is UNCHOSEN else published
    )
    learners = ({name: name for name in RIVALS} if rivals else {}) | chosen
    if not learners:
        raise ValueError("there is nothing to evaluate: name a method, or keep the rivals")
    grids = candidates_by_title(learners, as_flag(tune, "tune"), grid)
    if any(len(candidates) > 1 for candidates in grids.values()):
        parts = [splitting.with_folds(part, inner_cv, classes, groups) for part in parts]
    per_class = as_flag(per_class, "per_class")
    baseline = _baseline(baseline, learners)
    protocol = Protocol(
        tuple(parts),
        description,
        groups,
        per_class,
        classifier,
        baseline,
        missing_views,
        view_groups={name: [dataset.view_names[k] for k in subsets[name]] for name in subsets},
        n_views=len(dataset.views),
    )

    cases = [Case(title, learners[title], grids[title], dataset.views) for title in learners]
    cases += [
        Case(title, learners[title], grids[title], [dataset.views[k] for k in places], name)
        for name, places in subsets.items()
        for title in learners
    ]
    if each_view and len(dataset.views) > 1:
        cases += [
            Case(title, learners[title], grids[title], [view], name)
            for name, view in zip(dataset.view_names, dataset.views, strict=True)
            for title in learners
            if name not in subsets and (title in chosen or title == "Euclidean")
        ]
    if cv is not None or groups is not None:
        test_size = float(np.mean([len(part.test) for part in parts])) / len(classes)
    options: dict[str, Any] = {
        "svms": classifier in SVMS,
        "picture": True,
        "per_class": per_class,
        "missing_views": missing_views,
    }
    rows: dict[int, Row] = {}
    unlearned = None

    def so_far() -> Evaluation:
        done = tuple(rows[i] for i in sorted(rows))
        left = tuple((case.title, case.view) for i, case in enumerate(cases) if i not in rows)
        about = dataset.name, names.tolist(), classes, test_size
        return Evaluation(*about, done, protocol, left, unlearned, class_names, doubts)

    try:
        unlearned = run_trial("Euclidean", dataset.views, classes, parts[0], **options)
        for i, row in finished_rows(cases, classes, protocol, n_jobs):
            rows[i] = row
            if verbose:
                print(printable(f"[{len(rows)}/{len(cases)}] {row}"), file=sys.stderr, flush=True)
    except KeyboardInterrupt as interruption:
        vars(interruption)["evaluation"] = finished = so_far()
        interruption.add_note(f"{finished}\n\nThese rows are in this exception's `evaluation`.")
        raise
    return so_far()


def _splits(
    y: Indices, groups: Indices | None, cv: Any, count: int, test_size: float, seed: int
) -> tuple[list[splitting.Split], str]:
    if cv is not None:
        if (count, test_size) != (SPLITS, TEST_SIZE):
            raise ValueError("cv or a fixed split sets the splits: leave out splits and test_size")
        return splitting.given_splits(cv, y, groups, seed)
    if (
        groups is not None
        and test_size != TEST_SIZE
        and splitting.groups_lie_within_classes(y, groups)
    ):
        raise ValueError(
            "one group of each class is left out, whatever test_size is: leave it out, or give "
            f"GroupShuffleSplit(test_size={test_size}) as cv"
        )
    return splitting.drawn_splits(y, groups, count, test_size, seed)


def _baseline(given: str | None, learners: Mapping[str, Learner]) -> str:
    if given is None:
        return next(iter(learners))
    try:
        return given if given in learners else canonical_name(str(given), tuple(learners))
    except ValueError:
        raise ValueError(
            f"the baseline {given!r} is not among the rows: {', '.join(learners)}"
        ) from None


def _as_dataset(data: Any, y: Any, missing_views: bool) -> Dataset:
    if isinstance(data, str | os.PathLike):
        data = load(data, missing_views=missing_views)
    if not isinstance(data, Dataset):
        if y is None or not isinstance(data, list | tuple) or not data:
            raise ValueError("data must be a Dataset, a path, or a list of views with labels in y")
        data = Dataset("data", list(data), [f"view{k}" for k in range(len(data))], y)
    views = checked_views(data.views, data.view_names, missing_views)
    if y is None:
        return replace(data, views=views, y=column_or_1d(data.y))
    return replace(data, views=views, y=column_or_1d(y), class_names={})
