"""Saving and loading problems and solutions. docs/other-languages.md lists the stored names."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from cvxmetric.datasets.limits import DEEPEST_NESTING, about
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hierarchical.problem import HierarchicalMetric
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.solution import Record, Solution, Status
from cvxmetric.validation.exchange.archive import Archive, read_variables, write_archive
from cvxmetric.validation.files import PathLike

HINGE_SETTINGS = ("mu", "beta", "C", "alpha")
# The attributes that define each problem. Those that are None are not stored.
STORED: dict[type[Problem], tuple[str, ...]] = {
    MetricStep: ("views", "pairs", "labels", *HINGE_SETTINGS),
    GroupLasso: ("kernels", "views", "pairs", "z", "lam"),
    HierarchicalMetric: (
        *("views", "pairs", "labels", "n_components", "gamma", "bound_effort"),
        *HINGE_SETTINGS,
    ),
}
FIGURES = ("objective", "lower_bound", "gap", "seconds", "build_seconds", "violation", "repair")
WORDS = ("status", "solver", "message")


def save(item: Problem | Solution, path: PathLike) -> None:
    """Write a problem as .npz or .mat, or a solution as .npz. A failure leaves `path` as it was.

    The problems that can be stored are `MetricStep`, `GroupLasso` and `HierarchicalMetric`.
    The solution of any problem can.
    """
    path = Path(path)
    if isinstance(item, Solution):
        if path.suffix.lower() != ".npz":
            raise ValueError(f"cannot write {path}: a solution is saved as .npz")
        write_archive(path, "Solution", _solution_values(item))
    elif type(item) in STORED:  # a subclass would come back as a different problem
        write_archive(path, type(item).__name__, _problem_values(item, _first_row(path)))
    else:
        known = ", ".join(kind.__name__ for kind in STORED)
        raise ValueError(f"cannot save a {type(item).__name__}: only {known} and Solution")


def load_problem(path: PathLike) -> Problem:
    """Read what `save` or `cvxmetric export` wrote as .npz or .mat."""
    with about(path := Path(path)):
        archive = Archive(read_variables(path))
        kind = archive.text("kind")
        if kind == "Solution":
            raise ValueError("it holds a solution, not a problem")
        known = {problem.__name__: problem for problem in STORED}
        if kind not in known:
            raise ValueError(f"it holds an unknown kind of problem, {kind!r}")
        return _problem(known[kind], archive, _first_row(path))


def load_solution(path: PathLike) -> Solution:
    """Read a saved solution. Its figures are the stored ones; `certify` proves them again."""
    with about(path := Path(path)):
        return solution_in(Archive(read_variables(path)))


def solution_in(archive: Archive) -> Solution:
    if (kind := archive.text("kind")) != "Solution":
        raise ValueError(f"it holds a {kind}, not a solution")
    history = archive.array("history")
    if history.shape[1:] != (len(Record._fields),) or not np.isfinite(history[:, 0]).all():
        raise ValueError("damaged: 'history' is not a table of records")
    return Solution(
        x=_nested(archive, "x"),
        dual=_nested(archive, "dual"),
        status=Status(archive.text("status")),
        solver=archive.text("solver"),
        message=archive.text("message"),
        iterations=archive.count("iterations"),
        history=tuple(Record(int(step), *rest) for step, *rest in history.tolist()),
        **{name: archive.number(name) for name in FIGURES},
    )


def _first_row(path: Path) -> int:
    """Row numbers count as the file's own language does."""
    return int(path.suffix.lower() == ".mat")


def _problem_values(problem: Problem, first_row: int) -> dict[str, Any]:
    values = {}
    for name in STORED[type(problem)]:
        if (value := getattr(problem, name)) is not None:
            values[name] = list(value) if isinstance(value, tuple) else value
    if "pairs" in values:
        values["pairs"] = np.add(values["pairs"], first_row)
    return values


def _problem(kind: type[Problem], archive: Archive, first_row: int) -> Problem:
    def value(name: str) -> Any:
        if name in ("views", "kernels"):
            return archive.matrices(name)
        if name in ("labels", "z"):
            return archive.array(name).ravel()
        if name == "pairs":
            return archive.array(name).astype(np.float64) - first_row
        return archive.count(name) if name == "n_components" else archive.number(name)

    if kind is not GroupLasso:
        return kind(**{name: value(name) for name in STORED[kind]})
    if archive.variables.keys() & {"kernels", "n_kernels"}:
        return GroupLasso(*map(value, ("kernels", "z", "lam")))
    return GroupLasso.from_doublets(*map(value, ("views", "pairs", "z", "lam")))


def _solution_values(solution: Solution) -> dict[str, Any]:
    history = np.array(solution.history, dtype=np.float64).reshape(-1, len(Record._fields))
    return {
        **_unnested(solution.x, "x"),
        **_unnested(solution.dual, "dual"),
        **{name: float(getattr(solution, name)) for name in FIGURES},
        **{name: str(getattr(solution, name)) for name in WORDS},
        "iterations": solution.iterations,
        "history": history,
    }


def _unnested(point: Any, name: str) -> dict[str, Any]:
    """An array goes under its name. Anything else is described there, and its parts numbered."""
    if point is None:
        return {name: "none"}
    if isinstance(point, list | tuple):
        values = {name: "list" if isinstance(point, list) else "tuple", f"n_{name}": len(point)}
        for k, part in enumerate(point):
            values |= _unnested(part, f"{name}_{k}")
        return values
    if np.asarray(point).dtype.kind not in "biuf":
        raise ValueError(
            f"cannot save a solution whose {name} is a {type(point).__name__}: "
            "only arrays of real numbers, and lists and tuples of them"
        )
    return {name: np.asarray(point)}


def _nested(archive: Archive, name: str) -> Any:
    stored: Any = archive.variables.get(name)
    form = str(stored) if np.ndim(stored) == 0 else ""
    if form == "none":
        return None
    if form in ("list", "tuple") and name.count("_") < DEEPEST_NESTING:
        parts = [_nested(archive, f"{name}_{k}") for k in range(archive.count(f"n_{name}"))]
        return parts if form == "list" else tuple(parts)
    return archive.array(name)
