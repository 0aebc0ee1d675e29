"""The layouts of the four kinds of file in format version 1, which did not store theirs."""

from __future__ import annotations

from typing import Any

from cvxmetric.datasets.limits import DEEPEST_NESTING
from cvxmetric.validation.exchange.archive import Archive
from cvxmetric.validation.exchange.layout import Variables

MATRICES = {"type": "list", "each": "float64:2"}
PAIRS = {"views": MATRICES, "pairs": "int64:2"}
STEP = PAIRS | {"labels": "float64:1"} | dict.fromkeys(("mu", "beta", "C", "alpha"), "float")
FIGURES = ("objective", "lower_bound", "gap", "seconds", "build_seconds", "violation", "repair")


def layout_of(archive: Archive) -> dict[str, Any]:
    parts: dict[str, Any] = STEP
    if archive.kind == "HierarchicalMetric":
        parts = STEP | {"n_components": "int", "gamma": "float", "bound_effort": "float"}
    elif archive.kind == "GroupLasso":
        has_kernels = archive.variables.keys() & {"kernels", "n_kernels"}
        parts = {
            "z": "float64:1",
            "lam": "float",
            **({"kernels": MATRICES} if has_kernels else PAIRS),
        }
    elif archive.kind == "Solution":
        parts = {name: _point(archive.variables, name) for name in ("x", "dual")}
        parts |= dict.fromkeys(FIGURES, "float") | {"iterations": "int", "history": "float64:2"}
        parts |= dict.fromkeys(("status", "solver", "message"), "str")
    return {"type": "dict", "parts": parts}


def _point(variables: dict[str, Any], name: str) -> Any:
    """In place of a point that is not one array, the variable says what it is."""
    if name not in variables:
        raise ValueError(f"damaged: {name!r} is missing")
    array = variables[name]
    form = "" if array.ndim else str(array)
    if form in ("list", "tuple") and name.count("_") < DEEPEST_NESTING:
        count = Variables(False, variables).take(f"n_{name}", "int")
        return {"type": form, "parts": [_point(variables, f"{name}_{k}") for k in range(count)]}
    return None if form == "none" else f"{array.dtype.name}:{array.ndim}"
