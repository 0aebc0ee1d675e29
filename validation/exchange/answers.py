"""A point that another program computed, and perhaps its dual, read from a file."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.datasets.limits import about
from cvxmetric.datasets.naming import TEXT_SUFFIXES, in_counting_order
from cvxmetric.datasets.numpy_files import read_npy
from cvxmetric.datasets.options import Options, listed
from cvxmetric.datasets.problem_files import is_saved
from cvxmetric.formulations.checks import Array, as_floats
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hierarchical.problem import HierarchicalMetric
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Dual, Point, Problem
from cvxmetric.validation.exchange.archive import SUFFIXES, Archive, read_variables
from cvxmetric.validation.exchange.layout import HEADER
from cvxmetric.validation.exchange.sdpa import read_csdp_solution
from cvxmetric.validation.exchange.storage import solution_in

Variables = dict[str, Any]
Shape = tuple[int, ...]


def read_answer(
    path: Path, problem: Problem, variable: str | None, options: Options
) -> tuple[Point, Dual | None]:
    """(x, dual), checked. `variable` names x in an .npz or .mat file; `options` are for CSV."""
    suffix = path.suffix.lower()
    matlab = suffix == ".mat"
    with about(path):
        if suffix == ".sol" and isinstance(problem, MetricStep | ConicProblem):
            return read_csdp_solution(path, problem), None
        variables = _variables(path, options)
        if is_saved(variables):
            if str(variables.get("kind")) == "Solution":
                solution = solution_in(Archive(variables))
                problem.project(solution.x)
                return solution.x, solution.dual
            variables = _added(variables, problem, variable)
        like = problem.initial_point()
        dual = _gathered(variables, "dual")
        variables.pop("dual", None)
        if isinstance(problem, HierarchicalMetric):
            return _factors(variables, like, variable), None
        usual = "A" if isinstance(problem, GroupLasso) else "M"
        x = _point(variables, variable, usual, like, matlab)
        if dual is not None and (guess := problem.dual_from(like)) is not None:
            dual = _conformed(dual, "dual", guess, matlab)
        elif dual is not None:
            dual = as_floats(dual, "dual")
            dual = dual.ravel() if matlab and 1 in dual.shape else dual
            problem.dual_bound(dual)  # so that a wrong shape is blamed on this file
        return x, dual


def _variables(path: Path, options: Options) -> Variables:
    suffix = path.suffix.lower()
    if suffix in SUFFIXES:
        return read_variables(path)
    if suffix == ".npy":
        return {"x": read_npy(path)}
    if suffix in TEXT_SUFFIXES:
        from cvxmetric.datasets.csv_file import read_matrix

        return {"x": read_matrix(path, options)}
    raise ValueError(
        "unknown kind of answer: give a .npy, .npz, .mat, .csv, .tsv or .txt file, "
        "or CSDP's .sol file for an M-step, a CVXPY model or a problem from another format"
    )


def _added(workspace: Variables, problem: Problem, asked: str | None) -> Variables:
    """What a program added to the variables of our file before it saved them all."""
    ours = "|".join(map(re.escape, [*HEADER, *problem.arguments()]))
    kept = [n for n in workspace if n == asked or not re.fullmatch(rf"(n_)?({ours})(_\d+)?", n)]
    if not kept:
        raise ValueError(f"it holds a {workspace.get('kind')}, not a solution")
    return {name: workspace[name] for name in kept}


def _point(variables: Variables, asked: str | None, usual: str, like: Point, matlab: bool) -> Point:
    """The value that was asked for, or else has a usual name, or else alone has the shape."""
    names = [asked] if asked else ["x", usual, *variables]
    values = {name: v for name in names if (v := _gathered(variables, name)) is not None}
    if asked and not values:
        raise ValueError(f"there is no variable {asked!r}; there are {listed(variables)}")
    parts = {key: _gathered(variables, key) for key in _keys(like)}
    if parts and not asked and all(part is not None for part in parts.values()):
        values = {"x": parts}
    fitting = [name for name, value in values.items() if _fits(value, like)]
    named = [name for name in values if name in ("x", usual)]
    names = [name for name in named if name in fitting] or named[:1] or fitting
    if not names and len(values) == 1:
        names = list(values)
    if not names:
        raise ValueError(f"no variable is {_described(like)}; there are {listed(variables)}")
    if len(names) > 1:
        raise ValueError(
            f"more than one variable could be the answer: {listed(names)}; "
            f"choose, as in --variable {names[0]}"
        )
    return _conformed(values[names[0]], names[0], like, matlab)


def _factors(variables: Variables, like: Point, variable: str | None) -> Point:
    """M, and the projections as the cell P or as variables numbered like P0, P1, ..."""
    M, Ps = like
    given = _gathered(variables, "P")
    given = [] if given is None else given if isinstance(given, list) else [given]
    if len(given) != len(Ps):
        raise ValueError(
            f"the answer to a HierarchicalMetric is an .npz or .mat file with M and {len(Ps)} "
            f"projections, named P0, P1, ... or in a cell P; this file has {len(given)} of them"
        )
    others = {name: v for name, v in variables.items() if not re.fullmatch(r"P_?\d*", name)}
    return _point(others, variable, "M", M, False), _conformed(given, "P", Ps, False)


def _gathered(variables: Variables, name: str) -> Any:
    """A variable, or else the fields of that struct, or else the list name0, name1, ..."""
    if name in variables:
        return variables[name]
    fields = {n[len(name) + 1 :]: v for n, v in variables.items() if n.startswith(f"{name}.")}
    numbered = (n for n in variables if re.fullmatch(rf"{re.escape(name)}_?\d+", n))
    return fields or [variables[n] for n in sorted(numbered, key=in_counting_order)] or None


def _conformed(value: Any, name: str, like: Point, matlab: bool) -> Point:
    """The value, nested and shaped as `like` is."""
    if not isinstance(like, Mapping | list | tuple):
        return _shaped(value, name, like)
    keys = _keys(like)
    parts = list(like.values() if isinstance(like, Mapping) else like)
    if keys and isinstance(value, dict):
        value = [_gathered(value, key) for key in keys]
    elif isinstance(value, np.ndarray) and len(parts) == 1 and _fits(value, parts[0]):
        value = [value]
    elif isinstance(value, np.ndarray) and value.ndim == 3:  # a stack of matrices
        value = list(np.moveaxis(value, -1, 0) if matlab else value)
    if not isinstance(value, list) or len(value) != len(parts):
        raise ValueError(f"{name} must be {_described(like)} for this problem")
    labelled = zip(value, keys or range(len(parts)), parts, strict=True)
    found = [_conformed(given, f"{name}[{key}]", part, matlab) for given, key, part in labelled]
    if isinstance(like, Mapping):
        return dict(zip(keys, found, strict=True))
    return type(like)(*found) if keys else type(like)(found)


def _keys(like: Point) -> list[str]:
    """The names of the parts of a dict or a named tuple."""
    return list(like if isinstance(like, Mapping) else getattr(like, "_fields", ()))


def _fits(value: Any, like: Point) -> bool:
    """Whether the axes match in either order, leaving aside those of length 1."""
    if isinstance(like, Mapping | list | tuple):
        return isinstance(value, dict | list) and len(value) == len(like)
    if not (isinstance(value, np.ndarray) or sparse.issparse(value)):
        return False
    given, wanted = ([n for n in shape if n != 1] for shape in (value.shape, np.shape(like)))
    return given == wanted or (len(given) == 2 and given[::-1] == wanted)


def _shaped(value: Any, name: str, like: Point) -> Array:
    if not _fits(value, like):
        given = _spelt(value.shape) if hasattr(value, "shape") else "not a matrix"
        raise ValueError(f"{name} must be {_described(like)} for this problem, and it is {given}")
    if np.iscomplexobj(like) and np.iscomplexobj(value):
        return _shaped(value.real, name, like) + 1j * _shaped(value.imag, name, like)
    array = as_floats(value, name).squeeze()
    is_transposed = array.shape != np.squeeze(like).shape
    return (array.T if is_transposed else array).reshape(np.shape(like))


def _described(like: Point) -> str:
    if keys := _keys(like):
        return f"a struct or variables {listed(keys)}"
    if isinstance(like, list | tuple):
        return f"a cell or numbered variables ({', '.join(map(_described, like))})"
    return _spelt(np.shape(like))


def _spelt(shape: Shape) -> str:
    return " x ".join(map(str, shape)) if len(shape) > 1 else f"of length {math.prod(shape)}"
