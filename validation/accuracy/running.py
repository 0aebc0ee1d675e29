"""Running and tuning every row's trials, so that the finished rows outlive an interruption."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from cvxmetric.estimators.inputs import Matrix
from cvxmetric.estimators.missing import absent_rows, empty_rows
from cvxmetric.formulations.checks import Indices
from cvxmetric.validation.accuracy.classifiers import SVMS
from cvxmetric.validation.accuracy.grids import Candidates
from cvxmetric.validation.accuracy.learners import Learner
from cvxmetric.validation.accuracy.protocol import Protocol
from cvxmetric.validation.accuracy.scores import Row
from cvxmetric.validation.accuracy.splits import Split
from cvxmetric.validation.accuracy.trial import Trial, run_trial

TIE = 1e-12  # equal means, summed in another order, differ by less


@dataclass(frozen=True, eq=False)
class Case:
    """A row that is yet to be run."""

    title: str
    learner: Learner
    grid: Candidates
    views: Sequence[Matrix]
    view: str | None = None  # the name, if it is one view alone or a group of views


def finished_rows(
    cases: Sequence[Case], y: Indices, protocol: Protocol, n_jobs: int
) -> Iterator[tuple[int, Row]]:
    """Each case's position and row, as soon as its last trial ends."""
    options = {
        "classifier": protocol.classifier,
        "retrieval": True,
        "per_class": protocol.per_class,
        "missing_views": protocol.missing_views,
    }
    jobs = (
        delayed(_trial)((i, j), case, y, split, options | {"picture": not j and case.view is None})
        for i, case in enumerate(cases)
        for j, split in enumerate(protocol.splits)
    )
    trials: dict[int, dict[int, Trial]] = defaultdict(dict)
    for (i, j), trial in Parallel(n_jobs, return_as="generator_unordered")(jobs):
        trials[i][j] = trial
        if len(trials[i]) == len(protocol.splits):
            in_order = tuple(trials[i][j] for j in range(len(protocol.splits)))
            yield i, Row(cases[i].title, cases[i].view, in_order, cases[i].grid)


def _trial(
    place: tuple[int, int], case: Case, y: Indices, split: Split, options: dict
) -> tuple[tuple[int, int], Trial]:
    if options["missing_views"] and case.view is not None:
        # A sample that lacks all of these views has nothing to be classified by.
        absent = np.array([absent_rows(view) for view in case.views])
        if options["missing_views"] == "empty":
            absent |= [empty_rows(view) for view in case.views]
        split = split.within(np.asarray(~absent.all(axis=0)))
    return place, tuned_trial(case.learner, case.views, y, split, case.grid, **options)


def tuned_trial(
    learner: Learner,
    views: Sequence[Matrix],
    y: Indices,
    split: Split,
    candidates: Candidates,
    classifier: str = "1-NN",
    **options: Any,
) -> Trial:
    """`run_trial` with the candidate of the best mean score over `split.folds`.

    A tie goes to the earlier candidate. One that fails on a fold is passed over, with a note.
    """
    if len(candidates) < 2:
        return run_trial(learner, views, y, split, parameters=next(iter(candidates), {}), **options)
    inner = options | {"svms": classifier in SVMS, "picture": False, "retrieval": False}
    scores, notes = [], []
    for candidate in candidates:
        found = []
        for fold in split.folds:
            trial = run_trial(learner, views, y, fold, parameters=candidate, **inner)
            if trial.error or classifier not in trial.accuracy:
                cause = trial.error or f"a fold is too small for {classifier}"
                notes.append(f"tuning could not try {candidate}: {cause}")
                break
            found.append(trial.accuracy[classifier])
        scores.append(float(np.mean(found)) if len(found) == len(split.folds) else math.nan)
    if len(notes) == len(candidates):
        return Trial(split, notes[0], form=trial.form)
    best = int(np.argmax(np.array(scores) >= np.nanmax(scores) - TIE))
    trial = run_trial(learner, views, y, split, parameters=candidates[best], **options)
    return replace(trial, notes=(*notes, *trial.notes), inner_scores=tuple(scores))
