"""Reading .npy and .npz files: sizes are checked first, and nothing is unpickled."""

from __future__ import annotations

import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from cvxmetric.datasets.limits import Budget, RefusedError, parsing, require_file


def read_npy(path: Path) -> NDArray[Any]:
    require_file(path)
    with parsing("an .npy"), path.open("rb") as stream:
        Budget().spend(_declared_numbers(stream, path.stat().st_size, path.stem))
        return np.load(path, allow_pickle=False)


def read_npz(path: Path) -> dict[str, NDArray[Any]]:
    require_file(path)
    with parsing("an .npz"), zipfile.ZipFile(path) as archive:
        members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
        budget = Budget()
        arrays = {}
        for name, member in members.items():
            # zipfile inflates the other methods without a bound.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise RefusedError(f"{name!r} has a compression that NumPy does not write")
            with archive.open(member) as stream:
                budget.spend(_declared_numbers(stream, member.file_size, name))
        for name, member in members.items():
            with archive.open(member) as stream:
                arrays[name] = npy.read_array(stream, allow_pickle=False)
        return arrays


def _declared_numbers(stream: IO[bytes], size: int, name: str) -> int:
    if npy.read_magic(stream) != (1, 0):  # later versions serve huge record types only
        raise RefusedError(f"{name!r} is not a plain array of numbers or text")
    shape, _, dtype = npy.read_array_header_1_0(stream)
    if dtype.hasobject:
        raise RefusedError(
            f"{name!r} holds pickled Python objects, which are never read: save one numeric "
            "array per name, and text with .astype(str)"
        )
    count = math.prod(shape)
    numbers = count * max(1, math.ceil(dtype.itemsize / 8))
    Budget().spend(numbers)
    if stream.tell() + count * dtype.itemsize != size:
        raise ValueError(f"the size of {name!r} does not match its shape {shape}")
    return numbers
