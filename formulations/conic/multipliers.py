"""Between the multipliers of a conic form's rows and those of a model's own constraints."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, as_floats
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.proof.conic.cones import Kind, side_of, triangle_places
from cvxmetric.proof.conic.program import Program
from cvxmetric.proof.conic.tape import FIRST_CONSTANTS


class Part(NamedTuple):
    """One array of a `dual_value`: the sum, over the first axis, of factors times multipliers."""

    registers: Indices  # each of which is in one row of the form
    factors: Array


@dataclass(frozen=True, eq=False)
class Layout:
    """All the constraints' entries in one line."""

    shapes: list[list[list[int]]]  # of each array of each constraint
    entries: Indices
    registers: Indices
    factors: Array  # imaginary for the imaginary part of an entry

    @classmethod
    def of(cls, constraints: Sequence[Sequence[Part]]) -> Layout:
        entries, count = [np.empty(0, dtype=np.intp)], 0
        every = [part for parts in constraints for part in parts]
        for registers, _ in every:
            size = math.prod(registers.shape[1:])
            entries.append(np.tile(np.arange(count, count + size), len(registers)))
            count += size
        return cls(
            [[list(part.registers.shape[1:]) for part in parts] for parts in constraints],
            np.concatenate(entries),
            np.concatenate([entries[0], *(part.registers.ravel() for part in every)]),
            np.concatenate([[], *(np.broadcast_to(f, r.shape).ravel() for r, f in every)]),
        )

    @classmethod
    def of_form(cls, form: ConicForm, registers: Indices, owners: Indices, count: int) -> Layout:
        """A constraint that is one PSD cone has a matrix, one row a number, any other a vector."""
        order = np.argsort(owners, kind="stable")
        ends = np.searchsorted(owners[order], np.arange(count + 1)).tolist()
        is_matrix = np.repeat(form.kinds == Kind.SEMIDEFINITE, form.sizes)
        sizes, parts = np.repeat(form.sizes, form.sizes), []
        for start, stop in pairwise(ends):
            own, factors = registers[order[start:stop]], np.ones(1)
            if stop > start and is_matrix[order[start]] and sizes[order[start]] == len(own):
                side = side_of(len(own))
                own, factors = own[triangle_places(side)], 0.5 + 0.5 * np.eye(side)
            parts.append([Part(own if own.size == 1 else own[None], factors)])
        return cls.of(parts)

    def _rows(self, program: Program) -> Indices:
        """-1 for a register in no row, such as that of a bound of infinity."""
        rows = np.full(program.tape.count, -1)
        rows[program.rows.registers] = np.arange(len(program.rows.registers))
        return np.where(self.registers < len(FIRST_CONSTANTS), -1, rows[self.registers])

    def by_constraint(self, program: Program, y: Any) -> list[Any]:
        """A constraint of several arrays has a list of them. The multipliers may be Fractions."""
        terms = np.append(y, 0)[self._rows(program)] * self._factors_like(y)
        flat = np.zeros(self.entries.max(initial=-1) + 1, dtype=terms.dtype)
        np.add.at(flat, self.entries, terms)
        is_complex = np.bincount(self.entries, np.imag(self.factors) != 0) > 0
        found, start = [], 0
        for shapes in self.shapes:
            arrays = []
            for shape in shapes:
                run = slice(start, start + math.prod(shape))
                values = (
                    flat[run] if is_complex[run].any() or flat.dtype == object else flat[run].real
                )
                arrays.append(values.reshape(shape)[()])
                start = run.stop
            found.append(arrays[0] if len(arrays) == 1 else arrays)
        return found

    def _factors_like(self, y: Any) -> Array:
        if y.dtype != object or np.iscomplexobj(self.factors):
            return self.factors
        return np.array([Fraction(factor) for factor in self.factors.tolist()], dtype=object)

    def by_row(self, program: Program, multipliers: Sequence[Any]) -> Array:
        """NaN for the rows of atoms and attributes, which CVXPY gives no multipliers."""
        if len(multipliers) != len(self.shapes):
            raise ValueError(
                f"there are {len(self.shapes)} constraints, but {len(multipliers)} multipliers"
            )
        flat = [np.empty(0)]
        for number, (shapes, given) in enumerate(zip(self.shapes, multipliers, strict=True)):
            arrays = given if len(shapes) > 1 and given is not None else [given] * len(shapes)
            if len(arrays) != len(shapes):
                raise ValueError(
                    f"the multiplier of constraint {number} must list {len(shapes)} arrays"
                )
            flat += [
                _flat(array, shape, number) for array, shape in zip(arrays, shapes, strict=True)
            ]
        is_imaginary = np.imag(self.factors) != 0
        kinds = 2 * self.entries + is_imaginary
        shares = (
            np.real(np.concatenate(flat)[self.entries] / self.factors) / np.bincount(kinds)[kinds]
        )
        y = np.full(len(program.rows.registers) + 1, np.nan)
        y[self._rows(program)] = shares
        return y[:-1]

    def arguments(self) -> dict[str, Any]:
        return {
            "shapes": json.dumps(self.shapes),
            "entries": self.entries,
            "registers": self.registers,
            "real": np.real(self.factors),
            "imaginary": np.imag(self.factors),
        }


def _flat(array: Any, shape: list[int], number: int) -> Array:
    if array is None:
        return np.full(math.prod(shape), np.nan)
    name = f"the multiplier of constraint {number}"
    values = as_floats(np.real(array), name) + 1j * as_floats(np.imag(array), name)
    if np.squeeze(values).shape != tuple(n for n in shape if n != 1):
        raise ValueError(f"{name} must have shape {tuple(shape)}, not {values.shape}")
    return values.ravel()
