"""MATLAB's version 7.3 files, which are HDF5 with every array's axes reversed."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.datasets.arrays import Unreadable
from cvxmetric.datasets.limits import CELL_COST, DEEPEST_NESTING, Budget, RefusedError

Deferred = Callable[[], Any]


def read_hdf5(path: Path) -> dict[str, Any]:
    import h5py

    with h5py.File(path, "r") as file:
        return _plan(file, Budget(), depth=0)()


def _plan(node: Any, budget: Budget, depth: int) -> Deferred:
    """Charge a node to the budget now, and return the function that reads it."""
    import h5py

    if depth > DEEPEST_NESTING:
        raise RefusedError(f"cells or structs nest more than {DEEPEST_NESTING} deep")
    if node.attrs.get("MATLAB_object_decode"):
        return lambda: Unreadable(np.asarray(node.attrs.get("MATLAB_class", "object"), str).item())
    if isinstance(node, h5py.Group):
        names = [name for name in node if not name.startswith("#")]
        if not all(isinstance(node.get(name, getlink=True), h5py.HardLink) for name in names):
            raise RefusedError(f"{node.name} links to data elsewhere")
        budget.spend(CELL_COST * len(names))
        fields = {name: _plan(node[name], budget, depth + 1) for name in names}
        if "MATLAB_sparse" in node.attrs:
            return lambda: _sparse(int(node.attrs["MATLAB_sparse"]), fields)
        return lambda: {name: read() for name, read in fields.items()}
    if node.external or node.is_virtual:
        raise RefusedError(f"{node.name} links to data elsewhere")
    is_text = node.attrs.get("MATLAB_class") in (b"char", "char")
    if node.attrs.get("MATLAB_empty"):
        return lambda: "" if is_text else np.empty((0, 0))
    is_cell = h5py.check_ref_dtype(node.dtype) is not None
    # A chunk is inflated whole, however little of it the array uses.
    count = max(node.size, math.prod(node.chunks or ()))
    budget.spend(count * math.ceil(node.dtype.itemsize / 8) + is_cell * node.size * CELL_COST)
    if is_cell:
        cells = [_plan(node.file[ref], budget, depth + 1) for ref in node[()].ravel()]
        return lambda: [read() for read in cells]
    if is_text:
        return lambda: _text(node[()].T)
    return lambda: np.asarray(node[()]).T


def _sparse(rows: int, fields: dict[str, Deferred]) -> sparse.csc_array:
    starts = fields["jc"]().ravel().astype(np.int64)
    shape = (rows, len(starts) - 1)
    if "data" not in fields:
        return sparse.csc_array(shape)
    indices = fields["ir"]().ravel().astype(np.int64)
    return sparse.csc_array((fields["data"]().ravel(), indices, starts), shape=shape)


def _text(codes: Any) -> str | list[str]:
    rows = [row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in codes]
    return rows if len(rows) > 1 else "".join(rows)
