"""Bounds on each column that every feasible point of a conic form obeys (bound propagation).

A row's cone gives the row a range. With the other columns' bounds, that bounds each of its columns.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cvxmetric.proof.ball import OUTWARD, TINY, Array, Ball, gamma
from cvxmetric.proof.conic.cones import Cones, Kind, side_of, triangle_places
from cvxmetric.proof.conic.program import Program
from cvxmetric.proof.deadline import checkpoint

MOST_ROUNDS = 12  # enough to pass through a few atoms; a long chain of rows is not worth following
HUGE = 1e100  # a larger bound is of no use, and its products could overflow


class Range(NamedTuple):
    lower: Array
    upper: Array

    @property
    def largest(self) -> Array:
        return np.maximum(self.upper, -self.lower)


def column_ranges(program: Program, cutoff: float = np.inf) -> Range:
    """For the feasible points whose objective is at most the cutoff."""
    count = len(program.rows.registers)
    rows, columns, values = program.A.entries()
    costly = np.flatnonzero(~program.c.is_zero)
    rows = np.append(rows, np.full(len(costly), count))
    columns = np.append(columns, costly)
    values = Ball.joined([values, program.c[costly]])
    constants = Ball.joined([program.b, program.offset])
    entries = _Entries(rows, columns, values, constants)

    known = Range(np.full(len(program.columns), -np.inf), np.full(len(program.columns), np.inf))
    finite = -1
    for _ in range(MOST_ROUNDS):
        checkpoint()
        least, most = entries.activity(known, -1), entries.activity(known, 1)
        allowed = Range(np.full(count + 1, -np.inf), np.full(count + 1, np.inf))
        allowed.upper[count] = cutoff
        for cones in program.cones:
            _restrict(allowed, cones, most.total)
        entries.tighten(known, least, allowed.upper)
        entries.tighten(known, most, -allowed.lower)
        before, finite = finite, int(np.isfinite(known).sum())
        if finite in (before, 2 * len(program.columns)):
            break
    return known


def _restrict(allowed: Range, cones: Cones, most: Array) -> None:
    """The range of each row in its cone, given the most that the cone's other rows can be."""
    rows, heads = cones.rows, np.maximum(most[cones.rows], 0)
    match cones.kind:
        case Kind.ZERO:
            limit, signed = np.zeros(rows.shape), 0
        case Kind.NONNEGATIVE:
            limit, signed = np.full(rows.shape, np.inf), 1
        case Kind.SECOND_ORDER:
            limit, signed = np.broadcast_to(heads[:, :1], rows.shape), 1
        case Kind.ROTATED:
            limit, signed = np.sqrt(2 * heads[:, :1]) * np.sqrt(heads[:, 1:2]), 2
        case Kind.POWER:
            limit, signed = heads[:, :2].max(axis=1, keepdims=True), 2
        case Kind.EXPONENTIAL:
            allowed.lower[rows[:, 1:]] = 0
            allowed.upper[rows[:, 0]] = heads[:, 2]  # x <= y exp(x / y)
            return
        case Kind.SEMIDEFINITE:
            side = side_of(rows.shape[1])
            diagonal, (i, j) = np.diagonal(triangle_places(side)), np.triu_indices(side)
            roots = np.sqrt(heads[:, diagonal])
            _set(allowed, rows, roots[:, i] * roots[:, j] * OUTWARD + TINY, rows[:, diagonal])
            return
    spare = TINY if cones.kind is Kind.ROTATED else 0.0
    _set(allowed, rows, limit * OUTWARD + spare, rows[:, :signed])


def _set(allowed: Range, rows: Array, limit: Array, nonnegative: Array) -> None:
    limit = np.where(np.isnan(limit), np.inf, limit)
    allowed.lower[rows], allowed.upper[rows] = -limit, limit
    allowed.lower[nonnegative], allowed.upper[nonnegative] = 0, np.inf


class _Activity(NamedTuple):
    """The most that each row, times a sign, can be."""

    sign: int
    terms: Array  # of each entry; zero where that is unbounded
    is_unbounded: Array
    finite_part: Array  # of each row, rounded up, with room to subtract one term
    unbounded: Array  # the number of such entries in each row

    @property
    def total(self) -> Array:
        return np.where(self.unbounded > 0, np.inf, self.finite_part)


class _Entries:
    def __init__(self, rows: Array, columns: Array, values: Ball, constants: Ball) -> None:
        self.rows, self.columns, self.constants = rows, columns, constants
        self.low, self.high = values.lower, values.upper
        self.count = len(constants.mid)
        self.rounding = gamma(np.bincount(rows, minlength=self.count) + 8)

    def activity(self, known: Range, sign: int) -> _Activity:
        lower, upper = known.lower[self.columns], known.upper[self.columns]
        ends = [sign * a * x for a in (self.low, self.high) for x in (lower, upper)]
        terms = np.fmax(np.fmax(ends[0], ends[1]), np.fmax(ends[2], ends[3]))
        is_unbounded = ~(np.abs(terms) < HUGE)
        terms[is_unbounded] = 0
        constants = (self.constants if sign > 0 else -self.constants).upper
        # Products, their sum, and the subtraction of one of them (lemma 2).
        rises = np.maximum(sign * self.low, sign * self.high) > 0
        falls = np.minimum(sign * self.low, sign * self.high) < 0
        may_underflow = ~is_unbounded & (rises & (upper != 0) | falls & (lower != 0))
        sizes = np.bincount(self.rows, np.abs(terms), self.count) + np.abs(constants)
        spread = self.rounding * sizes + TINY * np.bincount(self.rows, may_underflow, self.count)
        finite_part = np.bincount(self.rows, terms, self.count) + constants + spread
        unbounded = np.bincount(self.rows[is_unbounded], minlength=self.count)
        return _Activity(sign, terms, is_unbounded, finite_part, unbounded)

    def tighten(self, known: Range, activity: _Activity, limits: Array) -> None:
        """Each row has -sign row <= limit, so each entry has -sign a x <= limit + the others."""
        has_sign = (self.low > 0) | (self.high < 0)
        are_others_bounded = activity.unbounded[self.rows] == activity.is_unbounded
        k = np.flatnonzero(has_sign & are_others_bounded & np.isfinite(limits)[self.rows])
        rows = self.rows[k]
        room = limits[rows] + (activity.finite_part[rows] - activity.terms[k])
        room += gamma(2) * (np.abs(room) + np.abs(limits[rows]))
        ends = room / np.abs(self.low[k]), room / np.abs(self.high[k])
        bounds = np.maximum(*ends)
        bounds += gamma(2) * np.abs(bounds) + TINY * (room != 0)
        bounds[~(np.abs(bounds) < HUGE)] = np.inf
        is_upper = (self.low[k] > 0) == (activity.sign < 0)
        np.minimum.at(known.upper, self.columns[k[is_upper]], bounds[is_upper])
        np.maximum.at(known.lower, self.columns[k[~is_upper]], -bounds[~is_upper])
