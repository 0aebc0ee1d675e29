"""Choosing a method's parameters by cross-validation within one training part."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cvxmetric.estimators.inputs import Matrix
from cvxmetric.formulations.checks import Indices
from cvxmetric.validation.accuracy.classifiers import SVMS
from cvxmetric.validation.accuracy.grids import Candidates
from cvxmetric.validation.accuracy.learners import Learner
from cvxmetric.validation.accuracy.splits import Split
from cvxmetric.validation.accuracy.trial import Trial, run_trial

TIE = 1e-12  # equal means, summed in another order, differ by less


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
