"""Running the solver for an estimator: where it starts, and what the user hears of it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from cvxmetric.estimators.inputs import warn
from cvxmetric.formulations.problem import Problem, flatten
from cvxmetric.solvers.driver import Callback, run
from cvxmetric.solvers.solution import Record, Solution

SECONDS_BETWEEN_REPORTS = 1.0
PROBLEM_DATA = ("views", "X", "pairs", "neighbours", "impostors")

Rerun = Callable[..., Solution]  # takes further keywords of `run`

_reruns: ContextVar[list[Rerun] | None] = ContextVar("reruns", default=None)


@contextmanager
def remembering_runs() -> Iterator[list[Rerun]]:
    """Collect a way to repeat each fit's run. A plot can then trace it outside the fit's time."""
    reruns: list[Rerun] = []
    token = _reruns.set(reruns)
    try:
        yield reruns
    finally:
        _reruns.reset(token)


def solved(problem: Problem, say: Callable[[str], None], **settings: Any) -> Solution:
    rerun = partial(run, problem, **settings)
    reruns = _reruns.get()
    if reruns is not None:
        reruns.append(rerun)
    return rerun(callback=progress(say))


def warm_start(problem: Problem, previous: tuple[Problem, Solution] | None) -> Solution | None:
    """The last fit's solution, if only the problem's weights have changed since.

    On other data its coordinates would mean something else. Zero is no start: HM3L stays there.
    """
    if previous is None or not flatten(previous[1].x).any():
        return None
    old = previous[0].arguments()
    new = problem.arguments()
    shared = [name for name in PROBLEM_DATA if name in old and name in new]
    same = old.get("n_components") == new.get("n_components")
    return previous[1] if same and all(_equal(old[name], new[name]) for name in shared) else None


def _equal(old: Any, new: Any) -> bool:
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(np.array_equal, old, new))
    return np.array_equal(old, new)


def progress(say: Callable[[str], None]) -> Callback:
    """A callback that reports a record now and then."""
    last = -math.inf

    def report(r: Record) -> None:
        nonlocal last
        if time.perf_counter() - last >= SECONDS_BETWEEN_REPORTS:
            last = time.perf_counter()
            say(f"iteration {r.iteration}, objective {r.objective:.6g}, gap {r.gap:.2g}")

    return report


def ending(solution: Solution) -> str:
    return (
        f"{solution.status} after {solution.iterations} iterations of {solution.solver}, "
        f"objective {solution.objective:.6g}, proved gap {solution.gap:.2g}"
    )


def warn_of_ending(method: str, solution: Solution, tol: float) -> None:
    cause = f": {solution.message}" if solution.message else ""
    warn(f"{method} ended with status {ending(solution)} (tol {tol:g}){cause}", ConvergenceWarning)
