"""Saving and loading problems and solutions. docs/other-languages.md lists the stored names."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from cvxmetric.datasets.limits import about
from cvxmetric.formulations.conic.entry import from_cvxpy, is_cvxpy
from cvxmetric.formulations.problem import Evaluation, Problem
from cvxmetric.solvers.solution import Record, Solution, Status, TracePoint
from cvxmetric.validation.exchange import classes
from cvxmetric.validation.exchange.archive import Archive, write_archive
from cvxmetric.validation.files import PathLike

TABLES: dict[str, Any] = {"history": Record, "trace": TracePoint}  # fields of a solution


def save(item: Any, path: PathLike) -> None:
    """Write a problem, a solution or a model, without pickle. A failure leaves `path` as it was.

    Parameters
    ----------
    item : Problem, cvxpy.Problem, Solution or fitted estimator
        A problem of your own must define `arguments`. An estimator must be one of cvxmetric's.
        Its training data is not written, except for the landmarks of `MKE`.
    path : str or path
        Its name ends in .npz or, for a problem, in .mat.
    """
    path = Path(path)
    item = from_cvxpy(item) if is_cvxpy(item) else item
    kind = type(item)
    if isinstance(item, Solution):
        if path.suffix.lower() != ".npz":
            raise ValueError(f"cannot write {path}: a solution is saved as .npz")
        values = {field.name: getattr(item, field.name) for field in fields(Solution)}
        for name, line in TABLES.items():
            values[name] = np.array(values[name], dtype=np.float64).reshape(-1, len(line._fields))
        write_archive(path, "Solution", values)
    elif isinstance(item, Problem) and classes.can_be_stored(kind):
        module = "" if classes.is_ours(kind) else kind.__module__
        write_archive(path, kind.__name__, item.arguments(), module)
    elif hasattr(item, "get_params"):
        from cvxmetric.validation.exchange.models import save_model  # scikit-learn is slow to load

        save_model(item, path)
    else:
        raise ValueError(
            f"cannot save a {kind.__name__}: only MetricStep and our other problems, a problem "
            "whose own class defines `arguments`, a Solution, or a fitted estimator"
        )


def load_problem(path: PathLike, kind: type[Problem] | None = None) -> Problem:
    """Read a problem that `save` or `cvxmetric export` wrote.

    Parameters
    ----------
    path : str or path
        An .npz or .mat file.
    kind : type, optional
        The class to build. By default it is the one that was saved. If that is your own it must
        be defined already, since a module that a file names is never imported.

    Returns
    -------
    Problem
        Built by the class's `from_arguments`, so its data is checked again.
    """
    if not (kind is None or (isinstance(kind, type) and issubclass(kind, Problem))):
        raise ValueError(f"the class to load must derive from cvxmetric.Problem, not be {kind!r}")
    path = Path(path)
    with about(path):
        archive = Archive.read(path)
        if _holds_solution(archive):
            raise ValueError("it holds a solution, not a problem")
        if archive.kind == "Model" and not archive.module:
            raise ValueError("it holds a model, not a problem: use load_model")
        kind = kind or classes.stored_class(archive.kind, archive.module)
        arguments = archive.values()
        try:
            return kind.from_arguments(**arguments)
        except TypeError as error:
            raise ValueError(f"its values do not make a {kind.__name__}: {error}") from None


def load_solution(path: PathLike) -> Solution:
    """Read a solution that `save` wrote.

    Parameters
    ----------
    path : str or path
        An .npz file.

    Returns
    -------
    Solution
        Its figures are the stored ones; `certify` proves them again.
    """
    path = Path(path)
    with about(path):
        return solution_in(Archive.read(path))


def solution_in(archive: Archive) -> Solution:
    if not _holds_solution(archive):
        raise ValueError(f"it holds a {archive.kind}, not a solution")
    values = archive.values()
    try:
        for name in TABLES.keys() & values.keys():
            lines = np.asarray(values[name]).tolist()
            values[name] = tuple(TABLES[name](int(step), *rest) for step, *rest in lines)
        values["status"] = Status(values["status"])
        if "upper_bound" not in values and "rounding" in values and not values["violation"]:
            values["upper_bound"] = Evaluation(values["objective"], 0.0, values["rounding"]).upper
        return Solution(**values)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"damaged: its values do not make a Solution: {error}") from None


def _holds_solution(archive: Archive) -> bool:
    return archive.kind == "Solution" and not archive.module
