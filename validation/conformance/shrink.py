"""Cut a failing instance down while the same fault shows, in the manner of delta debugging."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from cvxmetric.formulations.problem import Problem
from cvxmetric.validation.conformance import edits
from cvxmetric.validation.conformance.examiner import Trial

MOST_SOLVES = 200  # about ten times as many as the suite itself makes
# The smallest first, and several draws of a size, since any one may miss the fault.
SAMPLE_SIZES = (1, 2, 2, 3, 3, 4, 4, 6, 6, 8, 8, 10, 10, 10)
DROPS_OF_A_SIZE = 10  # so that single pairs cannot use up all the solves


def shrink(
    problem: Problem, trial: Trial, examine: Callable[[Problem], Trial], seed: int
) -> tuple[Problem, Trial]:
    """Take the first smaller instance with the same fault, again and again."""
    rng = np.random.default_rng(seed)
    solves = 0
    for candidates in (_samples, _without_some_pairs, _with_less_data, _without_some_pairs):
        progress = True
        while progress:
            progress = False
            for smaller in candidates(problem, rng):
                solves += 1
                if solves > MOST_SOLVES:
                    return problem, trial
                result = examine(smaller)
                if result.kind == trial.kind:
                    problem = smaller
                    trial = result
                    progress = candidates is not _samples
                    break
    return problem, trial


def _samples(problem: Problem, rng: np.random.Generator) -> Iterator[Problem]:
    """Most faults show on almost any few pairs, and this finds them in a few solves."""
    count = edits.n_pairs(problem)
    for size in SAMPLE_SIZES:
        if size < count:
            kept = np.sort(rng.choice(count, size, replace=False))
            yield from _edited(edits.with_pairs, problem, kept)


def _without_some_pairs(problem: Problem, rng: np.random.Generator) -> Iterator[Problem]:
    """Drop a half, then a quarter, and so on, for faults that need certain pairs or many."""
    count = edits.n_pairs(problem)
    for size in (count >> halvings for halvings in range(1, count.bit_length())):
        for first in rng.permutation(np.arange(0, count, size))[:DROPS_OF_A_SIZE]:
            kept = np.delete(np.arange(count), np.s_[first : first + size])
            yield from _edited(edits.with_pairs, problem, kept)


def _with_less_data(problem: Problem, rng: np.random.Generator) -> Iterator[Problem]:
    """Half of the views, or half of the features."""
    views = edits.arrays(problem)
    options = [views[: (len(views) + 1) // 2], views[len(views) // 2 :]] if len(views) > 1 else []
    if edits.has_features(problem) and max(view.shape[1] for view in views) > 1:
        options.append(tuple(view[:, : (view.shape[1] + 1) // 2] for view in views))
    for option in options:
        yield from _edited(edits.with_arrays, problem, option)


def _edited(edit: Callable[..., Problem], problem: Problem, argument: object) -> list[Problem]:
    """Nothing if the class refuses what is left, as some do pairs that are all similar."""
    with suppress(ValueError):
        return [edits.reweighted(edit(problem, argument), problem)]
    return []
