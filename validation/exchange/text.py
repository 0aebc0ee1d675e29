"""The lines of a problem's file, and tables of numbers whose faults are reported by line."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, TooLargeError

MOST_BYTES = 300_000_000  # of a text, which takes several times its size while it is read
MOST_LINES = 10_000_000  # each is a Python string for a while: about 1 GB in all
NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
FORTRAN_EXPONENT = re.compile(r"[dD](?<=[\d.].)(?=[+-]?\d)")  # as in 1.5D+02
SHOWN = 20  # characters of a word that a message quotes


def read_text(path: Path) -> str:
    if path.stat().st_size > MOST_BYTES:
        raise TooLargeError(f"it has more than {MOST_BYTES:,} bytes")
    # Bytes that are not UTF-8 occur in comments and names. Escaped, two names stay different.
    text = path.read_text(encoding="utf-8-sig", errors="backslashreplace")
    if "\0" in text:
        raise ValueError("not UTF-8 text: it is UTF-16, binary, or compressed but not named .gz")
    if text.count("\n") > MOST_LINES:
        raise TooLargeError(f"it has more than {MOST_LINES:,} lines")
    return text


def as_float(word: str, line: int) -> float:
    if not NUMBER.fullmatch(word):
        raise ValueError(f"line {line} has the word {word[:SHOWN]!r} where a number must be")
    value = float(word)
    if math.isinf(value):
        raise ValueError(f"line {line} has a number beyond float64")
    return value


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of finite numbers, and the line of the file that each came from."""

    values: Array
    lines: Indices

    def refuse(self, is_wrong: Array, cause: str) -> None:
        if is_wrong.any():
            raise ValueError(f"line {self.lines[is_wrong].min()}: {cause}")

    def indices(self, column: int, count: int, what: str, first: int = 0) -> Indices:
        """A column that numbers `count` things from `first`, counted from 0."""
        found = self.values[:, column] - first
        is_wrong = (found < 0) | (found >= count) | (found != np.rint(found))
        numbering = f"the {what} are numbered {first} to {first + count - 1}"
        self.refuse(is_wrong, numbering if count else f"there are no {what}")
        return found.astype(np.intp)

    def triangle_places(self, column: int, sides: Indices, first: int = 0) -> Indices:
        """The place in its matrix's upper triangle of the entry that two columns give."""
        entries = self.values[:, column : column + 2] - first
        is_wrong = (entries < 0) | (entries >= sides[:, None]) | (entries != np.rint(entries))
        self.refuse(is_wrong.any(axis=1), "its row or column is outside the matrix")
        i, j = np.sort(entries.astype(np.intp), axis=1).T
        return i * sides - i * (i + 1) // 2 + j


class Lines:
    """The lines of a text that are not blank, to be taken in order."""

    def __init__(self, text: str) -> None:
        every = list(map(str.strip, FORTRAN_EXPONENT.sub("e", text).split("\n")))
        self.texts = list(filter(None, every))
        self.numbers = np.flatnonzero(np.fromiter(map(bool, every), bool)) + 1
        self.taken = 0

    def __len__(self) -> int:
        return len(self.texts) - self.taken

    def take(self, count: int, what: str) -> tuple[list[str], Indices]:
        """The next lines, and their numbers."""
        if count > len(self):
            raise ValueError(f"it ends before {what}")
        run = slice(self.taken, self.taken + count)
        self.taken += count
        return self.texts[run], self.numbers[run]

    def words(self, what: str) -> tuple[list[str], int]:
        """Those of the next line, and its number."""
        (text,), (number,) = self.take(1, what)
        return text.split(), int(number)

    def table(self, count: int, columns: Sequence[str], what: str) -> Table:
        texts, numbers = self.take(count, what)
        if not count:
            return Table(np.empty((0, len(columns))), numbers)
        with suppress(ValueError):  # NumPy's message does not give the line in the file
            values = np.loadtxt(texts, comments=None, ndmin=2)
            if values.shape[1] == len(columns) and np.isfinite(values).all():
                return Table(values, numbers)
        raise _fault(texts, numbers, columns)

    def numbers_left(self) -> Array:
        """All the numbers that remain, however many there are on a line."""
        texts, numbers = self.take(len(self), "its numbers")
        with suppress(ValueError):
            values = np.loadtxt([" ".join(texts)], comments=None, ndmin=1)
            if np.isfinite(values).all():
                return values
        raise _fault(texts, numbers)


def _fault(texts: list[str], numbers: Indices, columns: Sequence[str] = ()) -> ValueError:
    """What is wrong with the first faulty line."""
    for text, number in zip(texts, numbers.tolist(), strict=True):
        found = [as_float(word, number) for word in text.split()]
        if columns and len(found) != len(columns):
            wanted = ", ".join(columns)
            return ValueError(
                f"line {number} has {len(found)} numbers where these must be: {wanted}"
            )
    return ValueError(f"the lines from {numbers[0]} on are not all numbers")


def is_repeat(keys: Indices) -> Array:
    """For each key, whether an earlier one equals it."""
    found = np.ones(len(keys), dtype=bool)
    found[np.unique(keys, return_index=True)[1]] = False
    return found
