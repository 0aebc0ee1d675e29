"""Run a solver on planted, real and hostile instances and on invariances."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cvxmetric.formulations.checks import as_count, as_number
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem, flatten
from cvxmetric.solvers.registry import SolverLike, resolve
from cvxmetric.validation.conformance import edits
from cvxmetric.validation.conformance.cases import Case, lasso_cases, step_cases
from cvxmetric.validation.conformance.judge import Judge
from cvxmetric.validation.conformance.report import Conformance, Result
from cvxmetric.validation.conformance.shrink import shrink
from cvxmetric.validation.exchange.storage import save
from cvxmetric.validation.files import PathLike

KINDS = {"step": MetricStep, "lasso": GroupLasso}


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
) -> Conformance:
    """Check that `solver` comes within `tol` of the optimum on every case of the suite.

    `kind` is `MetricStep` or `GroupLasso` ("step" or "lasso"). The limits hold for each solve.
    `eq3` adds M-steps with hard constraints, one of them infeasible. `doublets` gives lassos as
    views and pairs instead of kernels. `extreme` draws that many instances whose units and
    weights span twelve orders of magnitude, and `extra` adds your own. The first failure of
    each kind is shrunk and saved in the folder `save_to`. The run ends after `max_failures`.
    """
    cases = _cases(kind, as_count(seed, "seed", least=0), eq3, doublets, extreme, extra)
    first = resolve(solver, cases[0].problem, as_number(tol, "tol", positive=True))[0]
    name = "auto" if solver == "auto" else first.name
    judge = Judge(solver, max(tol, first.tolerance), max_iter, max_time)
    failures_left = math.inf if max_failures is None else as_count(max_failures, "max_failures")
    if save_to is not None and Path(save_to).is_file():
        raise ValueError(f"save_to must be a folder, but {save_to} is a file")
    rows: list[Result] = []
    for case in cases:
        outcome = judge(case.problem, case.dual)
        row = Result(case.group, case.name, case.problem, **asdict(outcome))
        if outcome.fault and all(earlier.fault != outcome.fault for earlier in rows):
            small, again = shrink(case.problem, outcome, judge, seed)
            path = None if save_to is None else _saved(small, Path(save_to), name, case)
            row = replace(row, shrunk=small, shrunk_reason=again.reason, path=path)
        rows.append(row)
        failures_left -= not row.passed
        if not failures_left:
            break
    return Conformance(name, judge.tol, tuple(rows))


def assert_conforms(
    solver: SolverLike, kind: type[Problem] | str, tol: float = 1e-6, **options: Any
) -> None:
    """`conformance` for a test: the first failure raises an `AssertionError` that explains it."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = conformance(solver, kind, tol, **{"max_failures": 1, **options})
    if not report.passed:
        reasons = "\n\n".join(failure.explain() for failure in report.failures)
        raise AssertionError(f"{report.solver} does not conform\n{reasons}")


def _cases(
    kind: Any, seed: int, eq3: bool, doublets: bool, extreme: int, extra: Iterable[Problem]
) -> list[Case]:
    kind = KINDS.get(kind, kind) if isinstance(kind, str) else kind
    if kind not in KINDS.values():
        raise ValueError(f"kind must be MetricStep or GroupLasso ('step' or 'lasso'), not {kind!r}")
    if doublets if kind is MetricStep else eq3:
        raise ValueError("eq3 is an option for MetricStep, and doublets for GroupLasso")
    extreme = as_count(extreme, "extreme", least=0)
    build, option = (step_cases, eq3) if kind is MetricStep else (lasso_cases, doublets)
    own = [extra] if isinstance(extra, Problem) else list(extra)
    for problem in own:
        if not isinstance(problem, kind):
            raise ValueError(f"extra must hold {kind.__name__}s, not {type(problem).__name__}")
    yours = (Case("extra", f"instance {k}", problem) for k, problem in enumerate(own))
    return [*build(seed, option, extreme), *yours]


def _saved(problem: edits.Convex, folder: Path, solver: str, case: Case) -> Path:
    # The digest keeps one failure from overwriting another of the same name.
    content = repr(problem).encode() + flatten(edits.arrays(problem)).tobytes()
    stem = re.sub(r"[^A-Za-z0-9]+", "-", f"{solver[:40]} {case.group} {case.name}").strip("-")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{hashlib.sha256(content).hexdigest()[:8]}.npz"
    save(problem, path)
    return path
