"""What SciPy cannot tell of a version 5 to 7 MAT-file, from a pass over its tags alone.

`whosmat` sees no sizes inside cells and structs, while `loadmat` allocates whatever they declare
and crashes on an unknown data type. Both lose the names of objects, and fail on bytes after the
last variable. The layout is that of MathWorks' "MAT-File Format", chapter 1.
"""

from __future__ import annotations

import math
import os
import struct
import zlib
from typing import IO

from cvxmetric.datasets.arrays import Unreadable
from cvxmetric.datasets.limits import CELL_COST, DEEPEST_NESTING, Budget, RefusedError

MATRIX, COMPRESSED = 14, 15
ITEM_BYTES = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 4, 9: 8, 12: 8, 13: 8, 16: 1, 17: 2, 18: 4}
CELL, OBJECT, SPARSE, FUNCTION, OPAQUE = 1, 3, 5, 16, 17  # classes; a struct is 2
COMPLEX = 0x800
CHUNK = 1 << 16


def survey(file: IO[bytes]) -> tuple[dict[str, Unreadable | None], int]:
    """The variables, once known to be within the limits, and the count of bytes after them."""
    size = file.seek(0, os.SEEK_END)
    file.seek(126)
    order = "<" if file.read(2) == b"IM" else ">"
    budget = Budget()
    variables = dict[str, Unreadable | None]()
    while (start := file.tell()) < size:
        kind, length = struct.unpack(f"{order}II", file.read(8).ljust(8, b"\0"))
        if kind not in (MATRIX, COMPRESSED) and variables:
            break
        if kind not in (MATRIX, COMPRESSED) or start + 8 + length > size:
            raise ValueError("a variable is not whole")
        tags = _Tags(file, order, budget, kind == COMPRESSED)
        name, unreadable = tags.matrix(tags.element()[1] if kind == COMPRESSED else length, 0)
        variables |= {name: unreadable} if name else {}
        file.seek(start + 8 + length)
    return variables, size - start


class _Tags:
    """The nested data elements of one variable."""

    def __init__(self, file: IO[bytes], order: str, budget: Budget, compressed: bool) -> None:
        self.file = file
        self.order = order
        self.budget = budget
        self.position = 0
        self.inflater = zlib.decompressobj() if compressed else None

    def take(self, count: int) -> bytes:
        """Pass `count` bytes and return the first few of them."""
        kept = b""
        end = self.position + count
        while (wanted := min(end - self.position, CHUNK)) > 0:
            if self.inflater is None:
                part = source = self.file.read(wanted)
            else:
                source = self.inflater.unconsumed_tail or self.file.read(4096)
                part = self.inflater.decompress(source, wanted)
            if not part and (not source or (self.inflater and self.inflater.eof)):
                raise ValueError("a variable ends early")
            self.position += len(part)
            kept += part[: 256 - len(kept)]
        return kept

    def element(self, end: float = math.inf) -> tuple[int, int, bytes]:
        """(type, length, first bytes). The content of a matrix is left to be read."""
        tag = self.take(8)
        kind, length = struct.unpack(f"{self.order}II", tag)
        if kind == MATRIX:
            return kind, length, b""
        if kind & 0xFFFF not in ITEM_BYTES:
            raise ValueError(f"unknown data type {kind}")
        if kind >> 16:  # up to four bytes are stored inside the tag
            return kind & 0xFFFF, kind >> 16, tag[4 : 4 + (kind >> 16)]
        Budget().spend(length // ITEM_BYTES[kind])
        padding = min(-length % 8, max(0, end - self.position - length))
        return kind, length, self.take(length + int(padding))[:length]

    def matrix(self, length: int, depth: int) -> tuple[str, Unreadable | None]:
        """Charge a matrix and all inside it to the budget. Return its name, and any class."""
        if depth > DEEPEST_NESTING:
            raise RefusedError(f"cells or structs nest more than {DEEPEST_NESTING} deep")
        if length == 0:
            return "", None
        end = self.position + length
        (flags,) = struct.unpack_from(f"{self.order}I", self.element()[2])
        category = flags & 0xFF
        first = self.element()[2]
        second = self.element()[2]
        name = second.decode("latin1")
        nests = category <= OBJECT or category >= FUNCTION
        if depth == 0 and category == OPAQUE:
            return first.decode("latin1"), Unreadable(self.element()[2].decode("latin1"))
        if depth == 0 and category == FUNCTION:
            return name, Unreadable("function_handle")
        sides = struct.unpack_from(f"{self.order}{len(first) // 4}I", first)
        paid = 0 if category in (SPARSE, OPAQUE) else math.prod(sides)
        parts = 0
        self.budget.spend(paid * (CELL_COST if nests else 1))
        while self.position < end:
            kind, size, _ = self.element(end)
            parts += 1
            if kind == MATRIX and nests:
                self.budget.spend(0 if category == CELL and parts <= paid else CELL_COST)
                self.matrix(size, depth + 1)
            elif kind == MATRIX or (parts > 4 and not nests):
                raise ValueError("a matrix has parts that do not belong to it")
            else:
                items = size // ITEM_BYTES[kind]
                # A struct stores its field names once, and has every field in every element.
                cost = items * max(paid, 1) + CELL_COST if nests else max(items - paid, 0)
                self.budget.spend(cost)
        if not nests and parts < (3 if category == SPARSE else 1) + bool(flags & COMPLEX):
            raise ValueError("a matrix lacks its data")
        return name, None
