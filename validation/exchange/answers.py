"""A point that another program computed, and perhaps its dual, read from a file."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.datasets.limits import about
from cvxmetric.datasets.naming import TEXT_SUFFIXES, in_counting_order
from cvxmetric.datasets.numpy_files import read_npy
from cvxmetric.datasets.options import Options, listed
from cvxmetric.formulations.checks import Array, as_floats
from cvxmetric.formulations.hierarchical.problem import HierarchicalMetric
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Dual, Point, Problem
from cvxmetric.validation.exchange.archive import SUFFIXES, Archive, read_variables
from cvxmetric.validation.exchange.sdpa import read_csdp_solution
from cvxmetric.validation.exchange.storage import solution_in

Variables = dict[str, Any]
Shape = tuple[int, ...]


def read_answer(
    path: Path, problem: Problem, variable: str | None, options: Options
) -> tuple[Point, Dual | None]:
    """(x, dual), checked. `variable` names x in an .npz or .mat file; `options` are for CSV."""
    with about(path):
        variables = _variables(path, problem, options)
        if Archive.is_ours(variables):
            solution = solution_in(Archive(variables))
            problem.project(solution.x)
            return solution.x, solution.dual
        if isinstance(problem, HierarchicalMetric):
            return _factors(variables, problem, variable), None
        shape = np.shape(problem.initial_point())
        usual, dual_shape = "A", shape
        if isinstance(problem, MetricStep):
            usual, dual_shape = "M", problem.labels.shape
        dual = _shaped(variables.pop("dual"), "dual", dual_shape) if "dual" in variables else None
        return _matrix(variables, variable, usual, shape), dual


def _variables(path: Path, problem: Problem, options: Options) -> Variables:
    suffix = path.suffix.lower()
    if suffix in SUFFIXES:
        return read_variables(path)
    if suffix == ".npy":
        return {"x": read_npy(path)}
    if suffix in TEXT_SUFFIXES:
        from cvxmetric.datasets.csv_matrix import read_matrix

        return {"x": read_matrix(path, options)}
    if suffix == ".sol" and isinstance(problem, MetricStep):
        return {"x": read_csdp_solution(path, problem)}
    raise ValueError(
        "unknown kind of answer: give a .npy, .npz, .mat, .csv, .tsv or .txt file, "
        "or CSDP's .sol file for a MetricStep"
    )


def _matrix(variables: Variables, asked: str | None, usual: str, shape: Shape) -> Array:
    """The variable that was asked for, or else has a usual name, or else alone has the shape."""
    if asked is not None and asked not in variables:
        raise ValueError(f"there is no variable {asked!r}; there are {listed(variables)}")
    fitting = [name for name, value in variables.items() if _fits(value, shape)]
    named = [name for name in variables if name in ("x", usual)]
    names = [asked] if asked else [n for n in named if n in fitting] or named[:1] or fitting
    if not names and len(variables) == 1:
        names = list(variables)
    if not names:
        raise ValueError(f"no variable is {_spelt(shape)}; there are {listed(variables)}")
    if len(names) > 1:
        raise ValueError(
            f"more than one variable could be the answer: {listed(names)}; "
            f"choose, as in --variable {names[0]}"
        )
    return _shaped(variables[names[0]], names[0], shape)


def _factors(variables: Variables, problem: HierarchicalMetric, variable: str | None) -> Point:
    """M, and the projections as the cell P or as variables numbered like P0, P1, ..."""
    d, widths = problem.n_components, problem.widths
    numbered = [name for name in variables if name.rstrip("0123456789") in ("P", "P_")]
    Ps = [variables.pop(name) for name in sorted(numbered, key=in_counting_order)]
    Ps = Ps[0] if len(Ps) == 1 and isinstance(Ps[0], list) else Ps
    if len(Ps) != len(widths):
        raise ValueError(
            f"the answer to a HierarchicalMetric is an .npz or .mat file with M and {len(widths)} "
            f"projections, named P0, P1, ... or in a cell P; this file has {len(Ps)} of them"
        )
    return _matrix(variables, variable, "M", (d, d)), [
        _shaped(P, f"projection {k}", (d, widths[k])) for k, P in enumerate(Ps)
    ]


def _fits(value: Any, shape: Shape) -> bool:
    """Whether the axes match in either order, leaving aside those of length 1."""
    if not (isinstance(value, np.ndarray) or sparse.issparse(value)):
        return False
    return sorted(n for n in value.shape if n != 1) == sorted(n for n in shape if n != 1)


def _shaped(value: Any, name: str, shape: Shape) -> Array:
    if not _fits(value, shape):
        given = _spelt(value.shape) if hasattr(value, "shape") else "not a matrix"
        raise ValueError(f"{name} must be {_spelt(shape)} for this problem, and it is {given}")
    array = as_floats(value, name).squeeze()
    is_transposed = array.ndim == 2 and array.shape != shape
    return (array.T if is_transposed else array).reshape(shape)


def _spelt(shape: Shape) -> str:
    return " x ".join(map(str, shape)) if len(shape) > 1 else f"of length {math.prod(shape)}"
