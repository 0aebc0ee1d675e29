"""Run a solver on planted, real and hostile instances and on invariances."""

from __future__ import annotations

import hashlib
import math
import pickle
import re
import sys
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cvxmetric.formulations.checks import as_count, as_number
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.registry import SolverLike, resolve
from cvxmetric.validation.conformance import edits
from cvxmetric.validation.conformance.cases import (
    METHODS,
    Case,
    lasso_cases,
    method_cases,
    step_cases,
)
from cvxmetric.validation.conformance.examiner import Examiner
from cvxmetric.validation.conformance.report import Conformance, Result
from cvxmetric.validation.conformance.shrink import shrink
from cvxmetric.validation.exchange.classes import can_be_stored, is_ours, our_problems
from cvxmetric.validation.exchange.storage import save
from cvxmetric.validation.files import PathLike

SHORT_NAMES = {
    "step": "MetricStep",
    "lasso": "GroupLasso",
    "mtsrml": "GroupLasso",
    "hm3l": "HierarchicalMetric",
}


def conformance(
    solver: SolverLike,
    kind: type[Problem] | str,
    tol: float = 1e-6,
    max_iter: int | None = None,
    max_time: float | None = None,
    *,
    seed: int = 0,
    eq3: bool = False,
    doublets: bool = False,
    extreme: int = 0,
    extra: Iterable[Problem] = (),
    max_failures: int | None = None,
    save_to: PathLike | None = "conformance-failures",
    progress: bool = True,
) -> Conformance:
    """Check that a solver comes within `tol` of the optimum on every case of a suite.

    Parameters
    ----------
    solver : str, Solver or callable
        Anything that `solve` takes.
    kind : type or str
        A problem class, or "step", "lasso" or a method's name such as "ITML". The only cases
        for a class of your own are those in `extra`.
    tol : float
        The gap to reach, or the stationarity if the problem is not convex.
    max_iter : int, optional
        The iteration limit of each solve.
    max_time : float, optional
        The time limit of each solve, in seconds.
    seed : int
        Draws the instances.
    eq3 : bool
        Add M-steps with hard constraints, one of them infeasible.
    doublets : bool
        Give lassos as views and pairs instead of kernels.
    extreme : int
        Add this many M-steps or lassos whose units and weights span twelve orders of magnitude.
    extra : iterable of Problem
        Add these instances.
    max_failures : int, optional
        Stop after this many failures.
    save_to : str, path or None
        The folder for the first failure of each kind, once it is shrunk.
    progress : bool
        Write a line for each case to standard error.

    Returns
    -------
    Conformance
        `passed`, `failures` and a row for each case. A case that our own solver cannot prove
        is skipped.
    """
    cases = _cases(_class(kind), as_count(seed, "seed", least=0), eq3, doublets, extreme, extra)
    first = resolve(solver, cases[0].problem, as_number(tol, "tol", positive=True))[0]
    name = "auto" if solver == "auto" else first.name
    examine = Examiner(solver, max(tol, first.tolerance), max_iter, max_time)
    failures_left = math.inf if max_failures is None else as_count(max_failures, "max_failures")
    if save_to is not None and Path(save_to).is_file():
        raise ValueError(f"save_to must be a folder, but {save_to} is a file")

    def show(text: str, end: str = "\n") -> None:
        if progress:
            print(text, end=end, file=sys.stderr, flush=True)

    rows: list[Result] = []
    for case in cases:
        show(f"[{len(rows) + 1}/{len(cases)}] {case.group}, {case.name}:", end=" ")
        trial = examine(case.problem, case.dual)
        row = Result(case.group, case.name, case.problem, **asdict(trial))
        show(row.verdict)
        if trial.fault and all((seen.fault, seen.slow) != trial.kind for seen in rows):
            small = case.problem
            if not trial.slow and edits.editable(small):
                show("shrinking it")
                small, trial = shrink(small, trial, examine, seed)
            path = _saved(small, save_to, f"{name[:40]} {case.group} {case.name}")
            row = replace(row, shrunk=small, shrunk_reason=trial.reason, path=path)
        rows.append(row)
        failures_left -= bool(row.fault)
        if not failures_left:
            break
    return Conformance(name, examine.tol, tuple(rows))


def assert_conforms(
    solver: SolverLike, kind: type[Problem] | str, tol: float = 1e-6, **options: Any
) -> None:
    """Run `conformance` inside a test, up to the first failure.

    Parameters
    ----------
    solver, kind, tol, **options
        As in `conformance`.

    Raises
    ------
    AssertionError
        With the explanation of the failure, or if every case was skipped.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = conformance(solver, kind, tol, **{"max_failures": 1, **options})
    if not report.passed:
        reasons = "\n\n".join(row.explain() for row in report.failures or report.rows)
        raise AssertionError(f"{report.solver} does not conform\n{reasons}")


def _class(kind: Any) -> type[Problem]:
    if isinstance(kind, str):
        word = kind.lower().replace("-", "")
        wanted = (SHORT_NAMES.get(word, word).lower(), f"{word}problem")
        kind = next((k for name, k in our_problems().items() if name.lower() in wanted), kind)
    if not (isinstance(kind, type) and issubclass(kind, Problem)):
        raise ValueError(
            f"kind must be a problem class, 'step', 'lasso' or a method's name, not {kind!r}"
        )
    return kind


def _cases(
    kind: type[Problem],
    seed: int,
    eq3: bool,
    doublets: bool,
    extreme: int,
    extra: Iterable[Problem],
) -> list[Case]:
    if (doublets and kind is not GroupLasso) or (eq3 and kind is not MetricStep):
        raise ValueError("eq3 is an option for MetricStep, and doublets for GroupLasso")
    extreme = as_count(extreme, "extreme", least=0)
    own = [extra] if isinstance(extra, Problem) else list(extra)
    for problem in own:
        if not isinstance(problem, kind):
            raise ValueError(f"extra must hold {kind.__name__}s, not {type(problem).__name__}")
    yours = [Case("extra", f"instance {k}", problem) for k, problem in enumerate(own)]
    if kind is MetricStep:
        return [*step_cases(seed, eq3, extreme), *yours]
    if kind is GroupLasso:
        return [*lasso_cases(seed, doublets, extreme), *yours]
    if extreme:
        raise ValueError("extreme is an option for MetricStep and GroupLasso")
    if is_ours(kind) and kind.__name__ in METHODS:
        return [*method_cases(kind, seed), *yours]
    if not yours:
        raise ValueError(f"the suite has no cases for a {kind.__name__}: give some as extra=[...]")
    return yours


def _saved(problem: Problem, folder: PathLike | None, title: str) -> Path | None:
    if folder is None or not can_be_stored(type(problem)):
        return None
    # The digest keeps one failure from overwriting another of the same name.
    digest = hashlib.sha256(pickle.dumps(problem.arguments())).hexdigest()[:8]
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder, f"{re.sub('[^A-Za-z0-9]+', '-', title).strip('-')}-{digest}.npz")
    save(problem, path)
    return path
