"""Named values in a versioned .npz or .mat file. `layout.py` says what a value may be."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io

from cvxmetric.datasets.limits import Budget, ForeignFileError, about
from cvxmetric.datasets.matlab import read_mat
from cvxmetric.datasets.numpy_files import read_npz
from cvxmetric.validation.exchange.layout import Variables, single
from cvxmetric.validation.files import atomic

FORMAT = "cvxmetric"
VERSION = 3  # raise it when a stored name changes its meaning, and keep reading the older ones
SUFFIXES = (".npz", ".mat")


def is_matlab(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        raise ForeignFileError(f"the name must end in {' or '.join(SUFFIXES)}")
    return path.suffix.lower() == ".mat"


def write_archive(path: Path, kind: str, values: dict[str, Any], module: str = "") -> None:
    """`module` is where `kind` is defined, if it is a user's class."""
    with about(f"cannot write {path}"):
        variables = Variables(matlab := is_matlab(path))
        layout = variables.put("", values)
        # A loaded `format` or `version` would hide MATLAB's own command of that name.
        header = (
            {"cvxmetric_version": 1.0 * VERSION}
            if matlab
            else {"format": FORMAT, "version": VERSION}
        )
        stored: dict[str, Any] = {**header, "kind": kind, "cvxmetric_layout": json.dumps(layout)}
        stored |= ({"cvxmetric_module": module} if module else {}) | variables.stored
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
        if not self.is_ours(self.variables):
            raise ForeignFileError("not written by cvxmetric.save or `cvxmetric export`")
        if self.version > VERSION:
            raise ValueError(
                f"its format version is {self.version:g}, and this cvxmetric reads versions up to "
                f"{VERSION}: upgrade cvxmetric"
            )
        if self.version not in range(1, VERSION + 1):
            raise ValueError(f"damaged: there is no format version {self.version:g}")

    @staticmethod
    def is_ours(variables: dict[str, Any]) -> bool:
        return "cvxmetric_version" in variables or str(variables.get("format")) == FORMAT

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

    def values(self, layout: Any = None) -> dict[str, Any]:
        """What `write_archive` was given. A file of version 1 holds no layout, so it needs one."""
        try:
            layout = layout or json.loads(self._header("cvxmetric_layout"))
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
