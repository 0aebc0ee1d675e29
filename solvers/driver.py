"""Solving a problem, and certifying anyone's answer to it."""

from __future__ import annotations

import math
import time
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cvxmetric.formulations.checks import as_count, as_number
from cvxmetric.formulations.conic.entry import as_problem, named_point
from cvxmetric.formulations.problem import Dual, Point, Problem
from cvxmetric.solvers.best import Best
from cvxmetric.solvers.judge import Certificate
from cvxmetric.solvers.loop import FINEST_TOLERANCE, Callback, Limits, Run, best_provable
from cvxmetric.solvers.registry import SolverLike, has_exact_solver, resolve
from cvxmetric.solvers.solution import Solution

if TYPE_CHECKING:
    import cvxpy as cp

__all__ = ["Callback", "best_provable", "certify", "run", "solve"]


def solve(
    problem: Problem | cp.Problem,
    solver: SolverLike = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    max_time: float | None = None,
    start: Any = None,
    *,
    callback: Callback | None = None,
    every: int | None = None,
) -> Solution:
    """Solve until the gap, recomputed from the problem's data, is within `tol`.

    Parameters
    ----------
    problem : Problem or cvxpy.Problem
        A CVXPY problem goes through `from_cvxpy`, and is left as it was.
    solver : str, Solver or callable
        A name, a settings object, or a function or generator of the problem that gives x or
        (x, dual).
    tol : float
        The largest (objective - lower_bound) / abs(objective) that is `optimal`, with its rounding.
    max_iter : int, optional
        By default each solver's own limit.
    max_time : float, optional
        Seconds, with set-up and judging. A run may take a fifth longer, plus one second.
    start : Solution, point or (point, dual), optional
        A warm start. Interior-point methods only keep it as the point to beat.
    callback : callable, optional
        Receives each new `Record` of the history.
    every : int, optional
        Judge each iterate whose number is a multiple of this, besides those that the solver offers.

    Returns
    -------
    Solution
        The best point of the run, and what is proved about it.

    Raises
    ------
    ValueError
        If an argument is unfit, naming the cause.
    SolverError
        If the solver crashes, or gives something that is no point of the problem.

    Warns
    -----
    ConvergenceWarning
        If the run ends short of `tol`.
    """
    options: dict[str, Any] = {"callback": callback, "every": every}
    solution = run(problem, solver, tol, max_iter, max_time, start, **options, trust_start=True)
    if not solution.converged:
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(
            f"{solution.solver} ended with status {solution.status} after {solution.iterations} "
            f"iterations, at a proved gap of {solution.gap:.2g} (tol {tol:g})"
            + (f": {solution.message}" if solution.message else ""),
            ConvergenceWarning,
            stacklevel=2,
        )
    return solution


def run(
    problem: Problem | cp.Problem,
    solver: SolverLike = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    max_time: float | None = None,
    start: Any = None,
    *,
    callback: Callback | None = None,
    every: int | None = None,
    trust_start: bool = False,
) -> Solution:
    """`solve` without the warning, for tools that read the status themselves.

    A reference runs even if the initial point is proved optimal, unless `trust_start` is set and
    that proof is ours.
    """
    given, began = problem, time.perf_counter()
    problem, tol = as_problem(given), as_number(tol, "tol")
    compiling = 0.0 if problem is given else time.perf_counter() - began
    stages = resolve(solver, problem, tol)
    limits = Limits(
        tol,
        None if max_iter is None else as_count(max_iter, "max_iter", least=0),
        max(_seconds(max_time) - compiling, 0.0),
        None if every is None else as_count(every, "every"),
        trust_start=start is not None or (trust_start and _has_our_bound(problem)),
    )
    s = Run(problem, limits, callback).through(stages, start)
    return replace(s, seconds=s.seconds + compiling, build_seconds=s.build_seconds + compiling)


def certify(
    problem: Problem | cp.Problem,
    x: Point | None = None,
    dual: Dual | None = None,
    *,
    max_time: float | None = None,
) -> Certificate:
    """Prove how far anyone's answer is from the optimum.

    Parameters
    ----------
    problem : Problem or cvxpy.Problem
    x : point
        It is moved into the domain (the PSD cone, say), and scored there. For a CVXPY problem it
        defaults to the values that its variables hold.
    dual : dual point, optional
        Any guess, which is repaired. Without it, the problem is solved until the bound is at least
        as close to the optimum as x is, so the gap is at most twice x's true error, down to 1e-10.
    max_time : float, optional
        Seconds for that search.

    Returns
    -------
    Certificate
        `within(tol)` is the verdict, and `explain()` says what is wrong.

    Notes
    -----
    A point that breaks a hard constraint by v can lie far more than v below the optimum. It is
    always held against the best bound that can be proved, whatever dual comes with it.
    """
    ends = time.perf_counter() + _seconds(max_time)
    problem, x = as_problem(problem), named_point(problem, x)
    best, message = Best(problem, 0.0), ""
    score = best.offer_point(x)
    best.offer_dual(problem.dual_from(score.x) if dual is None else dual)
    given = best.dual
    needs_best = score.excess or (problem._conic and given is None)
    if has_exact_solver(problem) and needs_best and best.bound < math.inf:
        strongest = best_provable(problem, max(ends - time.perf_counter(), 0))
        best.offer_dual(strongest.dual)
        message = strongest.message
    elif has_exact_solver(problem) and dual is None:
        rival = None
        for tol in (1e-4, 1e-7, FINEST_TOLERANCE):
            rival = run(problem, tol=tol, max_time=max(ends - time.perf_counter(), 0), start=rival)
            if rival.faults:
                raise ValueError(rival.faults[0])
            best.offer_dual(rival.dual)
            error_at_least = abs(score.objective - rival.objective)
            if not rival.converged or rival.objective - best.bound <= error_at_least:
                break
    if best.fault:
        raise ValueError(best.fault)
    own_dual = dual is not None and best.dual is given
    return replace(best.certificate(score), own_dual=own_dual, message=message)


def _has_our_bound(problem: Problem) -> bool:
    return type(problem).proved_bound is not Problem.proved_bound


def _seconds(max_time: float | None) -> float:
    return math.inf if max_time is None else as_number(max_time, "max_time", most=math.inf)
