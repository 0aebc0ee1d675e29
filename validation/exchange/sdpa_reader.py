"""A file in SDPA's sparse format as a problem: min c'x such that sum_i x_i F_i - F_0 is PSD."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from cvxmetric.datasets.limits import about, require_file
from cvxmetric.formulations.checks import Array, Indices, TooLargeError
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.validation.files import PathLike

SDPA_SUFFIXES = (".dat-s", ".sdpa")
MOST_ROWS = 30_000_000  # entries in the blocks' triangles
PUNCTUATION = str.maketrans("{}(),", "     ")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([ed][+-]?\d+)?", re.IGNORECASE)
REMARK = re.compile(r'["*=#%]')

Line = tuple[int, list[float], str]  # its number, its leading numbers, and the word after them


def read_sdpa(path: PathLike) -> ConicProblem:
    """Read a .dat-s file.

    Parameters
    ----------
    path : str or path
        Comments begin with " or *. Braces, parentheses and commas count as spaces.

    Returns
    -------
    Problem
        min c'x such that x_1 F_1 + ... + x_m F_m - F_0 is PSD. Its constraints are the blocks.
    """
    with about(path := Path(path)):
        require_file(path)
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            lines = _lines(stream)
            (count,) = _whole(_header(lines, 1, "the number of variables"), 1)
            (blocks,) = _whole(_header(lines, 1, "the number of blocks"), 1)
            sides = _whole(_header(lines, blocks, "the blocks' sizes"), -np.inf)
            if sum(-n if n < 0 else n * (n + 1) // 2 for n in sides) > MOST_ROWS:
                raise TooLargeError(f"its blocks have more than {MOST_ROWS:,} entries")
            if 0 in sides:
                raise ValueError("a block has the size 0")
            costs = np.array(_header(lines, count, "the objective's coefficients"))
            entries = np.fromiter(map(_entry, lines), dtype=(np.float64, 6))
        if not len(entries):
            raise ValueError("it has a header, but no entries of the matrices")
        return _problem(costs, np.array(sides), entries)


def _lines(stream: Iterator[str]) -> Iterator[Line]:
    for number, line in enumerate(stream, 1):
        if line.strip().upper().strip("*") in ("INTEGER", "RANK1"):
            raise ValueError(f"line {number} begins a section of constraints that are not convex")
        words = REMARK.split(line, maxsplit=1)[0].translate(PUNCTUATION).split()
        cut = next((k for k, word in enumerate(words) if not NUMBER.fullmatch(word)), len(words))
        values = [float(word.lower().replace("d", "e")) for word in words[:cut]]
        if not np.isfinite(sum(map(abs, values))):
            raise ValueError(f"line {number} has a number beyond float64")
        if words:
            yield number, values, "".join(words[cut : cut + 1])


def _header(lines: Iterator[Line], count: int, what: str) -> list[float]:
    """They may run over several lines, and words may follow the last of them."""
    values: list[float] = []
    for number, found, word in lines:
        values += found
        if len(values) == count:
            return values
        if len(values) > count or word:
            cause = f"has {len(values)}" if len(values) > count else f"has {word[:20]!r}"
            raise ValueError(f"line {number}: expected {count} for {what}, but it {cause}")
    raise ValueError(f"it ends before {what}")


def _whole(values: list[float], least: float) -> list[int]:
    for value in values:
        if not (value.is_integer() and value >= least):
            raise ValueError(f"{value:g} in its header is not a size")
    return [int(value) for value in values]


def _entry(line: Line) -> list[float]:
    number, values, word = line
    if len(values) != 5 or word:
        found = f"the word {word[:20]!r}" if word else f"{len(values)} numbers"
        raise ValueError(f"line {number} has {found}, not: matrix, block, row, column, value")
    return [number, *values]


def _problem(costs: Array, sides: Indices, entries: Array) -> ConicProblem:
    def refuse(is_wrong: Array, cause: str) -> None:
        if is_wrong.any():
            raise ValueError(f"line {entries[is_wrong, 0].min():.0f}: {cause}")

    refuse((entries[:, 1:5] % 1 != 0).any(axis=1), "its first four numbers must be whole")
    matrix, block, i, j = np.clip(entries[:, 1:5], -1, 2**40).astype(np.int64).T
    refuse((matrix < 0) | (matrix > len(costs)), f"the matrices are numbered 0 to {len(costs)}")
    refuse((block < 1) | (block > len(sides)), f"the blocks are numbered 1 to {len(sides)}")
    side, i, j = sides[block - 1], np.minimum(i, j) - 1, np.maximum(i, j) - 1
    refuse((i < 0) | (j >= np.abs(side)), "its row or column is outside the block")
    refuse((side < 0) & (i != j), "it is off the diagonal of a diagonal block")

    is_linear = sides <= 1
    lengths = np.where(is_linear, np.abs(sides), sides * (sides + 1) // 2)
    rows = (np.cumsum(lengths) - lengths)[block - 1] + j
    rows += np.where(side > 1, i * side - i * (i + 1) // 2, 0)
    # An entry may be given in both triangles. Programs disagree on what other repeats mean.
    places = rows * (len(costs) + 1) + matrix
    _, first, same, repeats = np.unique(places, True, True, True)
    is_later = np.arange(len(places)) != first[same]
    is_mirror = (entries[:, [4, 3, 5]] == entries[first[same], 3:]).all(axis=1) & (i != j)
    refuse(is_later & ~(is_mirror & (repeats[same] == 2)), "an earlier line has the same entry")

    shape = lengths.sum(), len(costs) + 1
    F = sparse.csr_array((entries[first, 5], (rows[first], matrix[first])), shape)
    F.eliminate_zeros()
    copies = np.where(is_linear, lengths, 1)
    kinds = np.repeat(np.where(is_linear, Kind.NONNEGATIVE, Kind.SEMIDEFINITE), copies)
    sizes, constants = np.repeat(lengths // copies, copies), -F[:, [0]].toarray().ravel()
    form = ConicForm(costs, 0.0, F[:, 1:], constants, kinds, sizes, np.zeros(len(kinds)))
    names = tuple(f"block {k + 1}" for k in range(len(sides)))
    return ConicProblem.of_form(form, names, np.repeat(np.arange(len(sides)), lengths))
