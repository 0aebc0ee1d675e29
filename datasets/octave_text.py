"""Octave's own text format, which its `save` writes unless told otherwise.

A variable is a few lines of the form "# key: value", and then its content.
"""

from __future__ import annotations

import math
import re
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cvxmetric.datasets.arrays import Unreadable
from cvxmetric.datasets.limits import CELL_COST, DEEPEST_NESTING, Budget, RefusedError

FIELD = re.compile(rb"[#%] ([a-z, ]+)(?:: (.*))?\s*")
NUMERIC = re.compile(r"((u?int\d+|float|bool|sparse|diagonal|null_) ?)*(scalar|matrix)?")


def read_octave_text(stream: IO[bytes]) -> dict[str, Any]:
    reader = _Reader(stream)
    variables = {}
    while reader.skip_to_name():
        name, value = reader.variable(depth=0)
        variables[name] = value
    return variables


class _Reader:
    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.budget = Budget()
        self.line = stream.readline()

    def take(self) -> bytes:
        if not self.line:
            raise ValueError("the file ends inside a variable")
        line, self.line = self.line, self.stream.readline()
        return line

    def skip_to_name(self) -> bool:
        while self.line and not self.line.startswith((b"# name: ", b"% name: ")):
            self.take()
        return bool(self.line)

    def fields(self, *keys: str) -> dict[str, str]:
        """Those of the keys that come next, in their order."""
        found = {}
        for key in keys:
            if (match := FIELD.fullmatch(self.line)) and match[1].decode() == key:
                found[key] = (match[2] or b"").decode().strip()
                self.take()
        return found

    def shape(self) -> list[int]:
        sides = self.fields("ndims", "rows", "columns")
        return list(map(int, self.take().split() if "ndims" in sides else sides.values()))

    def numbers(self, count: int) -> NDArray[np.float64]:
        self.budget.spend(count)
        values = np.empty(count)
        done = 0
        while done < count:
            row = self.take().replace(b"NA", b"NaN").split()
            values[done : done + len(row)] = row
            done += len(row)
        return values

    def variable(self, depth: int) -> tuple[str, Any]:
        if depth > DEEPEST_NESTING:
            raise RefusedError(f"cells or structs nest more than {DEEPEST_NESTING} deep")
        self.budget.spend(CELL_COST)
        self.skip_to_name()
        fields = self.fields("name", "type")
        return fields["name"], self.value(fields["type"].removeprefix("global "), depth + 1)

    def value(self, kind: str, depth: int) -> Any:
        if kind == "cell":
            return [self.variable(depth)[1] for _ in range(math.prod(self.shape()))]
        if kind in ("struct", "scalar struct"):
            is_single = math.prod(self.shape()) == 1 and kind == "struct"
            members = [self.variable(depth) for _ in range(int(self.fields("length")["length"]))]
            return {name: value[0] if is_single else value for name, value in members}
        if kind.endswith("string"):
            rows = [self.text() for _ in range(int(self.fields("elements").get("elements", 0)))]
            return rows if len(rows) > 1 else "".join(rows)
        if kind.endswith("range"):
            self.take()
            first, last, step = self.numbers(3)
            count = max(0, math.floor((last - first) / step + 1e-9) + 1)
            self.budget.spend(count)
            return first + step * np.arange(count)[None]
        if NUMERIC.fullmatch(kind):
            return self.matrix(kind)
        if kind == "function handle":
            # The variables that it captured follow, and are not the file's.
            while self.line.strip() and not (captured := self.fields("length")):
                self.take()
            for _ in range(int(captured.get("length", 0))):
                self.variable(depth)
            return Unreadable("function_handle")
        if "complex" in kind or kind == "permutation matrix":
            return Unreadable(kind)
        raise RefusedError(f"it holds an Octave {kind}; save the data alone, with save -v7")

    def text(self) -> str:
        length = int(self.fields("length")["length"])
        raw = b""
        while len(raw) <= length:
            raw += self.take()
        return raw[:length].decode().rstrip()

    def matrix(self, kind: str) -> Any:
        if not kind.endswith("matrix"):
            return self.numbers(1).reshape(1, 1)
        count = int(self.fields("nnz").get("nnz", 0))
        order: Any = "F" if b"ndims" in self.line else "C"
        shape = self.shape()
        if "sparse" in kind:
            rows, columns, values = self.numbers(3 * count).reshape(count, 3).T
            places = rows.astype(np.int64) - 1, columns.astype(np.int64) - 1
            return sparse.coo_array((values, places), shape=shape)
        if "diagonal" in kind:
            return sparse.diags_array(self.numbers(min(shape)), shape=shape, format="coo")
        return self.numbers(math.prod(shape)).reshape(shape, order=order)
