"""A conic program: min c'x + offset such that A x + b lies in a product of cones.

Any y in the dual cone with A'y = c proves the bound offset - b'y.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices, as_floats
from cvxmetric.formulations.conic.cones.cone import Cone, Nonnegative, Scaling, Zero
from cvxmetric.formulations.conic.cones.nonsymmetric import Exponential, Power
from cvxmetric.formulations.conic.cones.second_order import Rotated, SecondOrder
from cvxmetric.formulations.conic.cones.semidefinite import Semidefinite
from cvxmetric.formulations.conic.schur import WIDE_SIDE, WideCone
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.proof.conic.program import Program

BALANCING_ROUNDS = 10  # each halves the exponents' spread


CLASSES = Zero, Nonnegative, SecondOrder, Rotated, Semidefinite, Exponential, Power
SIZES: tuple[Callable[[int], bool], ...] = (
    *[lambda size: size == 1] * 2,
    *[lambda size: size >= 2] * 2,
    lambda size: size > 0 and math.isqrt(8 * size + 1) ** 2 == 8 * size + 1,
    *[lambda size: size == 3] * 2,
)


@dataclass(frozen=True, eq=False)
class ConicForm:
    """The cones take the rows in order. Each linear row is a cone of its own."""

    c: Array
    offset: float
    A: sparse.csr_array
    b: Array
    kinds: Indices  # one a cone, like the next two
    sizes: Indices
    alphas: Array  # zero but for power cones

    @classmethod
    def of(cls, program: Program) -> ConicForm:
        """The midpoints of the kernel's balls."""
        rows = program.rows
        data = program.c.mid, float(program.offset.mid), program.A.mid, program.b.mid
        return cls(*data, rows.kinds, rows.sizes, program.at_origin.mid[rows.alphas])

    @property
    def summary(self) -> str:
        counts = {kind.name.lower(): self.sizes[self.kinds == kind].sum() for kind in Kind}
        return ", ".join(f"{n} {kind.replace('_', '-')}" for kind, n in counts.items() if n)

    @cached_property
    def starts(self) -> Indices:
        """Each cone's first row."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def cones(self) -> list[Cone]:
        """Those of one kind and size together."""
        groups: list[Cone] = []
        keys = self.sizes * len(Kind) + self.kinds
        for key in np.unique(keys).tolist():
            (size, kind), chosen = divmod(key, len(Kind)), keys == key
            rows = self.starts[chosen, None] + np.arange(size)
            groups.append(CLASSES[kind](rows, self.alphas[chosen]))
        return groups

    @cached_property
    def wide_cones(self) -> list[list[WideCone]]:
        """For each of `cones`, its members if they are wide PSD cones."""
        return [
            [WideCone.of(cone, k, self.A) for k in range(len(cone.rows))]
            if isinstance(cone, Semidefinite) and cone.side >= WIDE_SIDE
            else []
            for cone in self.cones
        ]

    @cached_property
    def transposed(self) -> sparse.csr_array:
        return self.A.T.tocsr()

    @cached_property
    def equalities(self) -> Array:
        """Which rows are."""
        return np.repeat(self.kinds == Kind.ZERO, self.sizes)

    @cached_property
    def units(self) -> tuple[Array, Array]:
        """Powers of two for the rows, one a cone, and the columns, that bring A's peaks near 1."""
        rows, columns, A = np.ones(len(self.b)), np.ones(len(self.c)), abs(self.A).tocoo()
        for _ in range(BALANCING_ROUNDS):
            peaks, tops = np.zeros(len(rows)), np.zeros(len(columns))
            scaled = A.data * rows[A.row] * columns[A.col]
            np.maximum.at(peaks, A.row, scaled)
            np.maximum.at(tops, A.col, scaled)
            row_factors = inverse_power_of_two(np.sqrt(self.largest_in_cone(peaks) / 2))
            column_factors = inverse_power_of_two(np.sqrt(tops / 2))
            if (row_factors == 1).all() and (column_factors == 1).all():
                break
            rows *= row_factors
            columns *= column_factors
        return rows, columns

    def largest_in_cone(self, values: Array) -> Array:
        """For each row, the largest value in its cone."""
        return np.repeat(np.maximum.reduceat(values, self.starts), self.sizes)

    def joined(self, parts: Iterable[Array]) -> Array:
        """One vector from an array for each of `cones`."""
        result = np.empty(len(self.b))
        for cone, part in zip(self.cones, parts, strict=True):
            result[cone.rows] = part
        return result

    def centre(self) -> Array:
        """A y deep inside the dual cone, in the rows' units."""
        return self.joined(cone.centre() for cone in self.cones) * self.units[0]

    def gradient(self, y: Array) -> Array:
        return self.joined(cone.gradient(y[cone.rows]) for cone in self.cones)

    def conjugate(self, s: Array) -> Array:
        return self.joined(cone.conjugate(s[cone.rows]) for cone in self.cones)

    def inward(self, v: Array, floor: float, dual: bool) -> list[Array]:
        """For each of `cones`, directions deep inside it: of the size of v, plus the floor."""
        units = floor * self.units[0] ** (1 if dual else -1)
        return [cone.inward(v[cone.rows], units[cone.rows], dual) for cone in self.cones]

    def moved_inside(self, v: Array, floor: float, margins: list[Array], dual: bool) -> Array:
        """v, moved along `inward` as far as gives each cone its margin."""
        parts = []
        for cone, direction, margin in zip(
            self.cones, self.inward(v, floor, dual), margins, strict=True
        ):
            length = np.maximum(cone.shortfall(v[cone.rows], direction, dual) + margin, 0)
            parts.append(v[cone.rows] + length[:, None] * direction)
        return self.joined(parts)

    def holds(self, s: Array) -> bool:
        """Whether these slacks seem to lie in the cones, leaving the equalities aside."""
        pairs = zip(self.cones, self.inward(s, 1.0, dual=False), strict=True)
        return all((cone.shortfall(s[cone.rows], e, False) <= 0).all() for cone, e in pairs)

    def reach(self, v: Array, change: Array, dual: bool) -> float:
        steps = (cone.reach(v[cone.rows], change[cone.rows], dual) for cone in self.cones)
        return min(steps, default=math.inf)

    def scalings(self, s: Array, y: Array) -> list[Scaling]:
        """Raises LinAlgError unless both are strictly inside."""
        scalings = [cone.scaling(s[cone.rows], y[cone.rows]) for cone in self.cones]
        if not all(np.isfinite(scaling.point).all() for scaling in scalings):
            raise np.linalg.LinAlgError("outside the cone")
        return scalings

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def check_cone(kind: int, size: int) -> None:
        if not (0 <= kind < len(Kind) and SIZES[kind](size)):
            raise ValueError("a cone has a size that its kind cannot have")

    @classmethod
    def from_arguments(cls, **given: Any) -> ConicForm:
        """Checked, as they may come from a file."""
        c, b = as_floats(given["c"], "c").ravel(), as_floats(given["b"], "b").ravel()
        kinds = as_indices(given["kinds"], "kinds", len(Kind))
        sizes = as_indices(given["sizes"], "sizes", len(b) + 1)
        alphas = as_floats(given["alphas"], "alphas", kinds.shape)
        if sizes.shape != kinds.shape or sizes.sum() != len(b):
            raise ValueError("the cones do not cover the rows")
        for kind, size in np.unique([kinds, sizes], axis=1).T:
            cls.check_cone(kind, size)
        if (np.abs(alphas[kinds == Kind.POWER] - 0.5) >= 0.5).any():
            raise ValueError("a power cone's exponent must lie strictly between 0 and 1")
        offset = float(as_floats(given["offset"], "offset", ()))
        return cls(c, offset, loaded_matrix(given["A"], (len(b), len(c))), b, kinds, sizes, alphas)


def inverse_power_of_two(sizes: Array) -> Array:
    """The power of two that brings each size into [1/2, 1), or 1 for a zero."""
    return np.ldexp(1.0, -np.clip(np.frexp(sizes)[1], -500, 500))


def as_indices(values: Any, name: str, limit: int, least: int = 0) -> Indices:
    numbers = as_floats(values, name).ravel()
    if ((numbers < least) | (numbers >= limit) | (numbers != np.rint(numbers))).any():
        raise ValueError(f"{name} must hold whole numbers from {least} to {limit - 1}")
    return numbers.astype(np.intp)


def loaded_matrix(stored: dict[str, Any], shape: tuple[int, int]) -> sparse.csr_array:
    rows = as_indices(stored["rows"], "rows", shape[0])
    columns = as_indices(stored["columns"], "columns", shape[1])
    matrix = sparse.csr_array((as_floats(stored["values"], "values"), (rows, columns)), shape)
    matrix.eliminate_zeros()
    return matrix
