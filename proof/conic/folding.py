"""Multiplying out a tape's sums, so that each register is an affine function of the columns.

The columns are the variables and the atoms' values. `folded` encloses the coefficients in balls,
which have no radius where they are exact (lemma 13). `exact_rows` gives them as rationals.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.proof import rational
from cvxmetric.proof.ball import Ball, Indices
from cvxmetric.proof.conic.tape import SUM, Step, Tape
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.rational import fmpq
from cvxmetric.proof.sparse import BallMatrix, sums_of_products

MOST_TERMS = 4_000_000  # of one step that are listed singly; a product of two matrices has more
CONSTANT = -1  # the column of an exact row's constant term

ExactRow = dict[int, Any]  # a fmpq for each column


# The atoms whose value is rational on rationals, as functions of all their inputs' entries
RATIONAL: dict[str, Callable[..., Any]] = {
    "reciprocal": lambda x: 1 / x,
    "abs": abs,
    "max": lambda *x: max(x),
    "quad_over_lin": lambda *x: sum(v * v for v in x[:-1]) / x[-1] if any(x[:-1]) else fmpq(0),
    "huber": lambda x, M: x * x if abs(x) <= M else M * (2 * abs(x) - M),
}


class IrrationalError(ValueError):
    """A constant of the model is not a rational number."""


def folded(
    tape: Tape, steps: Sequence[Step], columns: Indices, constants: Ball, wanted: Indices
) -> BallMatrix:
    """The coefficients of the wanted registers. `constants` has the constant registers' values."""
    store = _Store(tape.count, len(columns))
    store.add(
        columns, np.arange(len(columns)), np.arange(len(columns)), Ball(np.ones(len(columns)))
    )
    for step in steps:
        if step.name == SUM:
            checkpoint()
            rows, coefficients, terms = (
                part[store.lengths[step.inputs[2]] > 0] for part in step.inputs
            )
            store.add(step.outputs, *store.combined(rows, constants[coefficients], terms))
    return store.matrix(wanted)


class _Store:
    """The coefficients of the registers so far, each register's in one run."""

    def __init__(self, registers: int, columns: int) -> None:
        self.width, self.size = columns, 0
        self.starts = np.zeros(registers, dtype=np.intp)
        self.lengths = np.zeros(registers, dtype=np.intp)
        self.columns = np.empty(0, dtype=np.intp)
        self.values = Ball(np.empty(0), np.empty(0))

    def add(self, registers: Indices, rows: Indices, columns: Indices, values: Ball) -> None:
        """The entries must be sorted by row."""
        lengths = np.bincount(rows, minlength=len(registers))
        self.starts[registers] = self.size + np.cumsum(lengths) - lengths
        self.lengths[registers] = lengths
        run = slice(self.size, self.size + len(rows))
        if run.stop > len(self.columns):
            room = np.empty(run.stop)
            self.columns = np.concatenate([self.columns, room.astype(np.intp, casting="unsafe")])
            self.values = Ball.joined([self.values, Ball(room, room)])
        self.columns[run] = columns
        self.values.mid[run] = values.mid
        self.values.rad[run] = values.rad
        self.size = run.stop

    def _entries(self, registers: Indices) -> tuple[Indices, Indices]:
        """For each entry of these registers: which of them it belongs to, and where it is."""
        lengths = self.lengths[registers]
        owners = np.repeat(np.arange(len(registers)), lengths)
        shifts = self.starts[registers] - (np.cumsum(lengths) - lengths)
        return owners, np.arange(len(owners)) + shifts[owners]

    def matrix(self, registers: Indices) -> BallMatrix:
        owners, places = self._entries(registers)
        shape = len(registers), self.width
        return BallMatrix.of(self.values[places], owners, self.columns[places], shape)

    def combined(
        self, rows: Indices, coefficients: Ball, terms: Indices
    ) -> tuple[Indices, Indices, Ball]:
        """The entries of the sums, sorted by row and column."""
        if self.lengths[terms].sum() > max(MOST_TERMS, 8 * len(terms)):
            used, places = np.unique(terms, return_inverse=True)
            left = BallMatrix.of(coefficients, rows, places, (int(rows.max()) + 1, len(used)))
            if left.mid.nnz == np.count_nonzero(coefficients.mid):  # no two were added up
                return (left @ self.matrix(used)).entries()
        owners, places = self._entries(terms)
        keys = rows[owners].astype(np.int64) * self.width + self.columns[places]
        order = np.argsort(keys, kind="stable")
        keys, owners, places = keys[order], owners[order], places[order]
        is_first = np.diff(keys, prepend=-1) > 0
        sums = np.cumsum(is_first) - 1
        values = sums_of_products(coefficients[owners], self.values[places], sums, is_first.sum())
        kept = np.flatnonzero(~values.is_zero)
        return *np.divmod(keys[is_first][kept], self.width), values[kept]


def exact_rows(
    tape: Tape,
    steps: Sequence[Step],
    columns: Indices,
    wanted: Indices,
    reading: Callable[[float], Any] = rational.number,
) -> list[ExactRow]:
    """The wanted registers. `reading` gives the rational that each float constant stands for."""
    is_needed = np.zeros(tape.count, dtype=bool)
    is_needed[wanted] = True
    for step in reversed(steps):
        if step.name == SUM:
            used = is_needed[step.outputs][step.inputs[0]]
            is_needed[step.inputs[1][used]] = is_needed[step.inputs[2][used]] = True
        elif step.name in RATIONAL:
            for part in step.inputs:
                is_needed[part[(is_needed & tape.is_constant[: tape.count])[step.outputs]]] = True
    rows: dict[int, ExactRow] = {r: {column: fmpq(1)} for column, r in enumerate(columns.tolist())}
    given = np.flatnonzero(is_needed & ~np.isnan(tape.numbers[: tape.count]))
    numbers, places = np.unique(tape.numbers[given], return_inverse=True)
    read = [{CONSTANT: reading(number)} for number in numbers.tolist()]
    rows |= {register: read[k] for register, k in zip(given.tolist(), places.tolist(), strict=True)}
    rows |= {register: {CONSTANT: rational.number(f)} for register, f in tape.fractions.items()}
    try:
        for step in steps:
            _run_exactly(step, is_needed[step.outputs], rows)
        return [{k: v for k, v in rows[register].items() if v} for register in wanted.tolist()]
    except KeyError:
        raise IrrationalError(
            "a constant is the value of a function, such as a logarithm"
        ) from None


def _run_exactly(step: Step, is_needed: Any, rows: dict[int, ExactRow]) -> None:
    for line in np.flatnonzero(is_needed) if step.name in RATIONAL else ():
        if step.outputs[line] not in rows:  # it is no column, so its inputs are constant
            given = np.concatenate([np.ravel(part[line]) for part in step.inputs]).tolist()
            value = RATIONAL[step.name](*(rows[k].get(CONSTANT, fmpq(0)) for k in given))
            rows[int(step.outputs[line])] = {CONSTANT: value}
    if step.name != SUM:
        return
    rows |= {register: {} for register in step.outputs[is_needed].tolist()}
    used = is_needed[step.inputs[0]]
    each = step.outputs[step.inputs[0][used]], step.inputs[1][used], step.inputs[2][used]
    for k, (output, coefficient, term) in enumerate(zip(*(a.tolist() for a in each), strict=True)):
        if k % 1024 == 0:
            checkpoint()
        row, factor = rows[output], rows[coefficient].get(CONSTANT, 0)
        for column, value in rows[term].items():
            row[column] = row[column] + factor * value if column in row else factor * value


def rows_of(matrix: sparse.csr_array, constants: Any) -> list[ExactRow]:
    """Rows of floats, which are exact as they are."""
    numbers, places = np.unique(matrix.data, return_inverse=True)
    values = np.array([rational.number(number) for number in numbers.tolist()], object)[places]
    columns, values, ends = matrix.indices.tolist(), values.tolist(), matrix.indptr.tolist()
    rows = []
    for start, stop, constant in zip(ends, ends[1:], constants.tolist(), strict=False):
        rows.append(dict(zip(columns[start:stop], values[start:stop], strict=True)))
        if constant:
            rows[-1][CONSTANT] = rational.number(constant)
    return rows
