"""Named values in a versioned .npz or .mat file. `layout.py` says what a value may be."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io

from cvxmetric.datasets.limits import DEEPEST_NESTING, Budget, ForeignFileError, about
from cvxmetric.datasets.matlab import read_mat
from cvxmetric.datasets.numpy_files import read_npz
from cvxmetric.datasets.problem_files import FORMAT, is_saved
from cvxmetric.validation.exchange.layout import Variables, single
from cvxmetric.validation.files import atomic

VERSION = 3  # raise it when a stored name changes its meaning, and keep reading the older ones
SUFFIXES = (".npz", ".mat")


def is_matlab(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        raise ForeignFileError(f"the name must end in {' or '.join(SUFFIXES)}")
    return path.suffix.lower() == ".mat"


def write_archive(path: Path, kind: str, values: dict[str, Any], module: str = "") -> None:
    """`module` is where `kind` is defined, if it is a user's class."""
    with about(f"cannot write {path}"):
        matlab = is_matlab(path)
        variables = Variables(matlab)
        layout = variables.put("", values)
        # A loaded `format` or `version` would hide MATLAB's own command of that name.
        header = (
            {"cvxmetric_version": 1.0 * VERSION}
            if matlab
            else {"format": FORMAT, "version": VERSION}
        )
        stored: dict[str, Any] = {**header, "kind": kind, "cvxmetric_layout": json.dumps(layout)}
        if module:
            stored["cvxmetric_module"] = module
        stored |= variables.stored
        Budget().spend(sum(map(_size, stored.values())))  # what is written must be readable
    with atomic(path) as scratch, scratch.open("wb") as stream:
        if matlab:
            # Compression brings the checksum by which damage is noticed.
            io.savemat(stream, stored, do_compression=True, oned_as="column")
        else:
            np.savez(stream, **stored)


def read_variables(path: Path) -> dict[str, Any]:
    return read_mat(path) if is_matlab(path) else read_npz(path)


@dataclass(frozen=True)
class Archive:
    """The variables of a file whose format and version are ours."""

    variables: dict[str, Any]
    matlab: bool = False

    @classmethod
    def read(cls, path: Path) -> Archive:
        return cls(read_variables(path), is_matlab(path))

    def __post_init__(self) -> None:
        if not is_saved(self.variables):
            raise ForeignFileError("not written by cvxmetric.save or `cvxmetric export`")
        if self.version > VERSION:
            raise ValueError(
                f"its format version is {self.version:g}, and this cvxmetric reads versions up to "
                f"{VERSION}: upgrade cvxmetric"
            )
        if self.version not in range(1, VERSION + 1):
            raise ValueError(f"damaged: there is no format version {self.version:g}")

    @property
    def version(self) -> float:
        name = "cvxmetric_version" if "cvxmetric_version" in self.variables else "version"
        return single(self.variables.get(name), name, "iuf", "one number")

    @property
    def kind(self) -> str:
        return self._header("kind")

    @property
    def module(self) -> str:
        return self._header("cvxmetric_module") if "cvxmetric_module" in self.variables else ""

    def values(self) -> dict[str, Any]:
        """What `write_archive` was given."""
        try:
            if self.version == 1:
                layout = _version_1_layout(self)
            else:
                layout = json.loads(self._header("cvxmetric_layout"))
            values = Variables(self.matlab, self.variables).take("", layout)
        except (json.JSONDecodeError, RecursionError):
            values = None
        if not isinstance(values, dict):
            raise ValueError("damaged: its layout cannot be read")
        return values

    def _header(self, name: str) -> str:
        return single(self.variables.get(name), name, "U", "text")


def _size(value: Any) -> int:
    is_cell = isinstance(value, np.ndarray) and value.dtype.hasobject
    return sum(map(np.size, value)) if is_cell else np.size(value)


# Version 1 stored no layout. It had four kinds of file, whose layouts are these.

MATRICES = {"type": "list", "each": "float64:2"}
PAIRS = {"views": MATRICES, "pairs": "int64:2"}
STEP = PAIRS | {"labels": "float64:1"} | dict.fromkeys(("mu", "beta", "C", "alpha"), "float")
FIGURES = ("objective", "lower_bound", "gap", "seconds", "build_seconds", "violation", "repair")


def _version_1_layout(archive: Archive) -> dict[str, Any]:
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
        parts = {name: _version_1_point(archive.variables, name) for name in ("x", "dual")}
        parts |= dict.fromkeys(FIGURES, "float") | {"iterations": "int", "history": "float64:2"}
        parts |= dict.fromkeys(("status", "solver", "message"), "str")
    return {"type": "dict", "parts": parts}


def _version_1_point(variables: dict[str, Any], name: str) -> Any:
    """In place of a point that is not one array, the variable says what it is."""
    if name not in variables:
        raise ValueError(f"damaged: {name!r} is missing")
    array = variables[name]
    form = "" if array.ndim else str(array)
    if form in ("list", "tuple") and name.count("_") < DEEPEST_NESTING:
        count = Variables(False, variables).take(f"n_{name}", "int")
        return {
            "type": form,
            "parts": [_version_1_point(variables, f"{name}_{k}") for k in range(count)],
        }
    return None if form == "none" else f"{array.dtype.name}:{array.ndim}"
