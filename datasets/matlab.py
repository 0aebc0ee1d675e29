"""The variables of a MATLAB file as arrays, sparse matrices, text, and lists for cells.

A struct's fields become variables of their own, named "struct.field"; those of an array of
structs are cells. Objects, which only MATLAB can decode, are `Unreadable`.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import Unreadable, cells
from cvxmetric.datasets.limits import parsing, require_file
from cvxmetric.datasets.matlab_hdf5 import read_hdf5
from cvxmetric.datasets.matlab_survey import survey
from cvxmetric.datasets.octave_text import read_octave_text

OCTAVE_TEXT = re.compile(rb"[#%] (Created by Octave|name: )")
SAVE_AGAIN = "load it in Octave and save it again with save -v7"
DOWNLOAD = "download the file itself"
# What else is found under the name .mat, by its first bytes.
OTHER_FORMATS = {
    rb"Octave-1-[LB]": f"in Octave's binary format; {SAVE_AGAIN}",
    rb"\x89HDF": f"plain HDF5, as from Octave's save -hdf5; {SAVE_AGAIN}",
    rb"\x1f\x8b": "compressed with gzip, as from Octave's save -zip; unpack it",
    rb"PK\x03\x04": "a zip archive; unpack it",
    rb"version https://git-lfs": f"a Git LFS pointer; {DOWNLOAD}, as with git lfs pull",
    rb"(?i)\s*<(!doctype|html)": f"a web page; {DOWNLOAD}",
    rb"[-+\d.eE,\s]+\Z": "a bare table of numbers, as from save -ascii; rename it to .txt",
}


def read_mat(path: Path, account: Account | None = None) -> dict[str, Any]:
    """Without an `account` to note them in, oddities of the file are warned of at once."""
    require_file(path)
    with path.open("rb") as stream:
        start = stream.read(64)
        for signature, cause in OTHER_FORMATS.items():
            if re.match(signature, start):
                raise ValueError(f"not a MATLAB file but {cause}")
        stream.seek(0)
        if OCTAVE_TEXT.match(start):
            with parsing("an Octave text"):
                return _flattened(read_octave_text(stream))
        with parsing("a binary MATLAB"):
            major, _ = io.matlab.matfile_version(stream)
            if major == 2:
                return _flattened(read_hdf5(path))
            found, junk = survey(stream) if major == 1 else ({}, 0)
            names = [name for name, unreadable in found.items() if not unreadable]
            stored = {}
            if names or major == 0:
                stored = io.loadmat(stream, variable_names=names or None, spmatrix=False)
            plain = {k: _plain(v) for k, v in stored.items() if not k.startswith("__")}
            listed = {k: v or Unreadable("variable") for k, v in found.items() if k[:2] != "__"}
            variables = _flattened(listed | plain)
    if junk:
        own = account or Account()
        own.note(f"{junk} bytes after the variable {[*found][-1]!r} are not MATLAB data")
        if account is None:
            own.warn(path)
    return variables


def _plain(value: Any) -> Any:
    if sparse.issparse(value):
        return value
    if isinstance(value, io.matlab.MatlabFunction):
        return Unreadable("function_handle")
    if type(value) is not np.ndarray:
        return Unreadable("object")
    if value.dtype.names:
        fields = {name: _plain(value[name]) for name in value.dtype.names}
        return {name: cell[0] for name, cell in fields.items()} if value.size == 1 else fields
    if value.dtype.kind == "O":
        return [_plain(cell) for cell in value.ravel(order="F") if cell is not None]
    if value.dtype.kind == "U":
        rows = [row.rstrip() for row in value.ravel().tolist()]
        return rows if len(rows) > 1 else "".join(rows)
    return value


def _flattened(variables: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in variables.items():
        elements = cells(value)
        if not any(isinstance(element, dict) for element in elements):
            for matrix in filter(sparse.issparse, elements):
                if matrix.format == "csc":
                    matrix.check_format(full_check=True)  # SciPy trusts the indices from here on
            flat[prefix + name] = value
        elif isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{name}.")
        elif all(isinstance(e, dict) and e.keys() == elements[0].keys() for e in elements):
            fields = {field: [element[field] for element in elements] for field in elements[0]}
            flat |= _flattened(fields, f"{prefix}{name}.")
        else:
            flat |= _flattened({f"{name}{{{k}}}": e for k, e in enumerate(elements, 1)}, prefix)
    return flat
