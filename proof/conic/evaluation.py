"""Running a tape: on balls for its values, and on signs and curvatures for the rules of DCP."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.proof import rational
from cvxmetric.proof.ball import Array, Ball, Indices
from cvxmetric.proof.conic.atoms import ATOMS, CONCAVE, CONVEX, Slope
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.proof.conic.tape import SUM, Requirement, Step, Tape
from cvxmetric.proof.sparse import sums_of_products


def evaluate(
    tape: Tape,
    steps: Sequence[Step],
    variables: Indices,
    point: Ball,
    known: tuple[Indices, Ball] | None = None,
) -> Ball:
    """The value of every register. `known` has registers whose values are proved in another way."""
    values = Ball(tape.numbers[: tape.count].copy(), np.zeros(tape.count))
    _write(values, list(tape.fractions), rational.enclosed(tape.fractions.values()))
    _write(values, variables, point)
    for step in steps:
        if known is not None:
            _write(values, *known)
        _write(values, step.outputs, result_of(step, values))
    if known is not None:
        _write(values, *known)
    return values


def result_of(step: Step, values: Ball) -> Ball:
    if step.name == SUM:
        rows, coefficients, terms = step.inputs
        return sums_of_products(values[coefficients], values[terms], rows, len(step.outputs))
    return ATOMS[step.name].value(*(values[part] for part in step.inputs))


def _write(values: Ball, registers: Indices | list[int], given: Ball) -> None:
    values.mid[registers] = given.mid
    values.rad[registers] = np.where(np.isnan(given.mid + given.rad), np.inf, given.rad)


class Curvature(NamedTuple):
    """What is proved of each register as a function of the variables, within the atoms' domains.

    Where all requirements follow these rules, a point of the conic form gives a point of the model
    that is as good (Grant, Boyd and Ye, Disciplined convex programming, 2006).
    """

    convex: Array
    concave: Array
    nonnegative: Array
    nonpositive: Array

    @classmethod
    def of(cls, tape: Tape, steps: Sequence[Step], constants: Ball, signs: Array) -> Curvature:
        """`signs` is +1 or -1 for each register that is a variable of that sign."""
        is_constant = tape.is_constant[: tape.count]
        known = cls(
            np.ones(tape.count, dtype=bool),
            np.ones(tape.count, dtype=bool),
            np.where(is_constant, constants.lower >= 0, signs > 0),
            np.where(is_constant, constants.upper <= 0, signs < 0),
        )
        for step in steps:
            varying = ~is_constant[step.outputs]
            found = known._of_sum(step) if step.name == SUM else known._of_atom(step)
            for table, values in zip(known, found, strict=True):
                lines = values.reshape(-1, *[1] * (varying.ndim - 1))
                table[step.outputs[varying]] = np.broadcast_to(lines, varying.shape)[varying]
        return known

    def _of_sum(self, step: Step) -> list[Array]:
        rows, coefficients, terms = step.inputs
        may_keep, may_flip = ~self.nonpositive[coefficients], ~self.nonnegative[coefficients]

        def holds(kept: Array, flipped: Array) -> Array:
            spoils = (may_keep & ~kept[terms]) | (may_flip & ~flipped[terms])
            return np.bincount(rows[spoils], minlength=len(step.outputs)) == 0

        return [
            holds(self.convex, self.concave),
            holds(self.concave, self.convex),
            holds(self.nonnegative, self.nonpositive),
            holds(self.nonpositive, self.nonnegative),
        ]

    def _of_atom(self, step: Step) -> list[Any]:
        atom, count = ATOMS[step.name], len(step.outputs)

        def holds(kept: Array, flipped: Array) -> Array:
            result = np.ones(count, dtype=bool)
            for slope, x in zip(atom.slopes, step.inputs, strict=True):
                rises = (slope is Slope.RISING) | (slope is Slope.OUTWARD) & self.nonnegative[x]
                falls = (slope is Slope.FALLING) | (slope is Slope.OUTWARD) & self.nonpositive[x]
                fits = (kept[x] & flipped[x]) | (rises & kept[x]) | (falls & flipped[x])
                result &= fits.reshape(count, -1).all(axis=1)
            return result

        first = step.inputs[0].reshape(count, -1)
        is_above_all = step.name in ("max", "log_sum_exp")
        return [
            holds(self.convex, self.concave) & (atom.curvature != CONCAVE),
            holds(self.concave, self.convex) & (atom.curvature != CONVEX),
            atom.is_nonnegative | is_above_all & self.nonnegative[first].any(axis=1),
            (step.name == "max") & self.nonpositive[first].all(axis=1),
        ]

    def allows(self, requirement: Requirement) -> bool:
        """Whether the requirement is convex by these rules."""
        r = requirement.registers
        if requirement.kind is Kind.NONNEGATIVE:
            return bool((self.concave[r] | self.nonnegative[r] & requirement.is_implied).all())
        return bool((self.convex[r] & self.concave[r]).all())
