"""A model's conic form in exact rationals, as the stand-alone checker takes it.

The form of `program.py` only has to bound the model from below. This one must have the model's own
optimum. It does if the model follows the kernel's convexity rules, and each atom's graph is exact.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.proof import checker, rational
from cvxmetric.proof.checker import Cone, Conic
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.proof.conic.folding import CONSTANT, ExactRow, exact_rows
from cvxmetric.proof.conic.program import Program
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.rational import fmpq

NAMES = {kind: kind.name.lower().replace("_", "-") for kind in Kind}
KINDS = {name: kind for kind, name in NAMES.items()}


class ExactVector(NamedTuple):
    """A witness for the checker: a point, a dual or a ray of the exact form, in rationals."""

    entries: list[Any]


class ExactChecks:
    """The checker's word on such witnesses, as floats that are rounded outwards."""

    def __init__(self, program: Program) -> None:
        self.form = exact_form(without_quad_forms(program), rational.number)

    def lower(self, dual: ExactVector) -> float:
        with suppress(checker.NotProved, ValueError):
            value = checker.dual_value(self.form, dual.entries)
            return rational.rounded_down(rational.fraction(value))
        return -math.inf

    def upper(self, point: ExactVector) -> float:
        with suppress(checker.NotProved, ValueError):
            value = checker.point_value(self.form, point.entries)
            return -rational.rounded_down(-rational.fraction(value))
        return math.inf

    def refutes(self, dual: ExactVector) -> bool:
        return self._passes(checker.check_conflict, dual)

    def is_ray(self, ray: ExactVector) -> bool:
        return self._passes(checker.check_ray, ray)

    def _passes(self, check: Callable[..., None], vector: ExactVector) -> bool:
        with suppress(checker.NotProved, ValueError):
            check(self.form, vector.entries)
            return True
        return False


def without_quad_forms(program: Program) -> Program:
    """Their graphs rest on float factors, so `exact_form` writes its own."""
    if all(step.name != "quad_form" for step in program.tape.steps):
        return program
    return Program.of(program.model, without=lambda step: step.name == "quad_form")


def exact_form(program: Program, reading: Callable[[float], Any]) -> Conic:
    """Of a program `without_quad_forms`, whose columns and rows come first.

    `reading` gives the rational that each float constant stands for.
    """
    if not program.model.is_dcp:
        raise ValueError(
            "the model is convex only by CVXPY's rules for signs, which round, so its conic form "
            "may have another optimum: state each sign that it needs as a variable's attribute"
        )

    def folded(registers: Any) -> list[ExactRow]:
        return exact_rows(program.tape, program.steps, program.columns, registers, reading)

    layout = program.rows
    *rows, cost = folded(np.append(layout.registers, program.model.objective))
    is_power = layout.kinds == Kind.POWER
    alphas = iter(folded(layout.alphas[is_power]) if is_power.any() else [])
    cones = []
    for kind, size in zip(layout.kinds.tolist(), layout.sizes.tolist(), strict=True):
        alpha = next(alphas)[CONSTANT] if kind == Kind.POWER else None
        cones.append(Cone(NAMES[Kind(kind)], size, alpha))

    count = len(program.columns)
    for step in (step for step in program.steps if step.name == "quad_form"):
        for value, x, image in zip(step.outputs, *step.inputs[:2], strict=True):
            [excess] = folded(value[None])
            for weight, line in _squares(folded(x), folded(image)):
                rows += [{count: fmpq(1)}, {CONSTANT: fmpq(1, 2)}, line]
                cones.append(Cone("rotated", 3))
                excess[count] = -weight
                count += 1
            rows.append(excess)
            cones.append(Cone("nonnegative", 1))

    zero = fmpq(0)
    return Conic(
        cost=[cost.get(column, zero) for column in range(count)],
        offset=cost.get(CONSTANT, zero),
        A=[{k: entry for k, entry in row.items() if k != CONSTANT} for row in rows],
        b=[row.get(CONSTANT, zero) for row in rows],
        cones=cones,
    )


def _squares(x: list[ExactRow], image: list[ExactRow]) -> list[tuple[Any, ExactRow]]:
    """x'image as a sum of weight line^2 with positive weights, by symmetric elimination."""
    matrix: dict[int, ExactRow] = {}
    for left, right in zip(x, image, strict=True):
        checkpoint()
        for i, a in left.items():
            for j, b in right.items():
                for first, second in ((i, j), (j, i)):
                    row = matrix.setdefault(first, {})
                    row[second] = row.get(second, 0) + a * b / 2

    squares = []
    while matrix:
        checkpoint()
        k = min(matrix, key=lambda k: len(matrix[k]))
        row = matrix.pop(k)
        pivot = row.pop(k, 0)
        if pivot < 0 or (pivot == 0 and any(row.values())):
            raise ValueError(
                "the matrix of a quad_form is not semidefinite in exact arithmetic: write it as "
                "sum_squares of a factor"
            )
        line = {j: entry / pivot for j, entry in row.items() if entry}
        for i, entry in row.items():
            other = matrix[i]
            del other[k]
            for j, factor in line.items():
                other[j] = other.get(j, 0) - entry * factor
        if pivot:
            squares.append((pivot, line | {k: fmpq(1)}))
    return squares
