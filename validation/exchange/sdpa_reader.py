"""A file in SDPA's format as a problem: min c'x such that sum_i x_i F_i - F_0 is PSD."""

from __future__ import annotations

import re
from itertools import takewhile

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.proof.conic.cones import Kind, triangle_places
from cvxmetric.validation.exchange.assembly import (
    Block,
    Objective,
    assembled,
    refuse_hollow,
    refuse_large,
    starts,
    triangle_sizes,
)
from cvxmetric.validation.exchange.text import NUMBER, SHOWN, Lines, as_float, is_repeat

PUNCTUATION = str.maketrans("{}(),", "     ")
REMARK = re.compile(r'["*=#%].*')
NOT_CONVEX = re.compile(r"\n[ \t*]*(INTEGER|RANK1)[ \t*]*$", re.IGNORECASE | re.MULTILINE)
ENTRY = ("matrix", "block", "row", "column", "value")


def parse_sdpa(text: str, may_be_dense: bool = False) -> ConicProblem:
    """A block of the size -n is diagonal. The constraints are the blocks."""
    if section := NOT_CONVEX.search(text):
        line = text.count("\n", 0, section.end()) + 1
        raise ValueError(
            f"line {line} begins a section of constraints that are not convex: {section[1].lower()}"
        )
    lines = Lines(REMARK.sub("", text).translate(PUNCTUATION))
    (count,) = _whole(_header(lines, 1, "the number of variables"), 1)
    refuse_large(count, "variables")
    (blocks,) = _whole(_header(lines, 1, "the number of blocks"), 1)
    declared = _whole(_header(lines, blocks, "the blocks' sizes"), -np.inf)
    if 0 in declared:
        raise ValueError("a block has the size 0")
    lengths = [-n if n < 0 else triangle_sizes(n) for n in declared]
    refuse_large(sum(lengths), "entries in its blocks")
    costs = np.array(_header(lines, count, "the objective's coefficients"))
    if not lines:
        raise ValueError("it has a header, but no entries of the matrices")

    sides, sizes = np.array(declared), np.array(lengths)
    read = _dense if may_be_dense and _is_dense(lines, count, sides) else _sparse
    F = read(lines, count, sides, sizes)
    kinds = np.where(sides < 0, Kind.NONNEGATIVE, Kind.SEMIDEFINITE)
    rows = Block(F[:, 1:], -F[:, [0]].toarray().ravel(), kinds, sizes, np.arange(blocks))
    return assembled(Objective(costs), [rows], [f"block {k + 1}" for k in range(blocks)])


def _header(lines: Lines, count: int, what: str) -> list[float]:
    """They may run over several lines, and words may follow the last of them."""
    values: list[float] = []
    while len(values) < count:
        words, line = lines.words(what)
        numbers = list(takewhile(NUMBER.fullmatch, words))
        values += [as_float(word, line) for word in numbers]
        if len(values) > count or (len(values) < count and numbers != words):
            found = len(values) if len(values) > count else repr(words[len(numbers)][:SHOWN])
            wanted = "1 number" if count == 1 else f"{count} numbers"
            raise ValueError(f"line {line}: expected {wanted} for {what}, but it has {found}")
    return values


def _whole(values: list[float], least: float) -> list[int]:
    for value in values:
        if not (value.is_integer() and least <= value and abs(value) < 2**53):
            raise ValueError(f"{value:g} in its header is not a size")
    return [int(value) for value in values]


def _sparse(lines: Lines, count: int, sides: Indices, sizes: Indices) -> sparse.csr_array:
    """A column for each matrix, with the upper triangles of its blocks."""
    refuse_hollow(sizes.sum(), len(lines))
    table = lines.table(len(lines), ENTRY, "its entries")
    matrices = table.indices(0, count + 1, "matrices")
    blocks = table.indices(1, len(sides), "blocks", first=1)
    places = table.triangle_places(2, np.abs(sides)[blocks], first=1)
    i, j, values = table.values[:, 2:].T
    is_diagonal = sides[blocks] < 0
    table.refuse(is_diagonal & (i != j), "it is off the diagonal of a diagonal block")
    rows = starts(sizes)[blocks] + np.where(is_diagonal, i.astype(np.intp) - 1, places)

    # An entry may be given in both triangles. Programs disagree on what other repeats mean.
    keys = rows * (count + 1) + matrices
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    is_wrong = is_repeat(2 * keys + (i > j)) | (values != values[first[same]])
    table.refuse(is_wrong, "an earlier line has the same entry")
    shape = (sizes.sum(), count + 1)
    return sparse.csr_array((values[first], (rows[first], matrices[first])), shape)


def _dense_sizes(sides: Indices) -> Indices:
    return np.where(sides < 0, -sides, sides**2)


def _is_dense(lines: Lines, count: int, sides: Indices) -> bool:
    """Sparse files are also named .dat. Each of their lines has five numbers."""
    widths = [len(text.split()) for text in lines.texts[lines.taken :]]
    return set(widths) != {len(ENTRY)} or sum(widths) == (count + 1) * _dense_sizes(sides).sum()


def _dense(lines: Lines, count: int, sides: Indices, sizes: Indices) -> sparse.csr_array:
    """The same from whole matrices, in which a diagonal block is a vector."""
    values = lines.numbers_left()
    expected = (count + 1) * _dense_sizes(sides).sum()
    if len(values) != expected:
        raise ValueError(
            f"its {count + 1} dense matrices need {expected:,} numbers, and it has {len(values):,}"
        )
    matrices: Array = values.reshape(count + 1, -1)
    places = [np.arange(-n) if n < 0 else triangle_places(n).ravel() for n in sides.tolist()]
    blocks = np.repeat(np.arange(len(sides)), _dense_sizes(sides))
    rows = starts(sizes)[blocks] + np.concatenate(places)
    F = matrices[:, np.unique(rows, return_index=True)[1]]
    unmirrored = np.argwhere(F[:, rows] != matrices)
    if len(unmirrored):
        matrix, entry = unmirrored[0]
        raise ValueError(f"block {blocks[entry] + 1} of matrix {matrix} is not symmetric")
    return sparse.csr_array(F.T)
