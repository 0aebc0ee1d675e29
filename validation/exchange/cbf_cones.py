"""CBF's cones in terms of the kernel's.

Most are the kernel's own, up to a sign or the order of the rows. The others are derived: they need
differences and quotients of the file's rows, or atoms. Those are written on the problem's tape,
where nothing is rounded.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic import ConicProblem, functions
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.proof.conic.program import Model
from cvxmetric.proof.conic.tape import Tape, stacked
from cvxmetric.validation.exchange.assembly import Block, starts
from cvxmetric.validation.exchange.cbf_sections import Cone

KINDS = {
    "L=": Kind.ZERO,
    "L+": Kind.NONNEGATIVE,
    "L-": Kind.NONNEGATIVE,
    "Q": Kind.SECOND_ORDER,
    "QR": Kind.ROTATED,
    "EXP": Kind.EXPONENTIAL,
    "POW": Kind.POWER,
}


def _is_derived(cone: Cone) -> bool:
    is_plain_power = cone.size == 3 and len(cone.exponents) == 2 and float(max(cone.exponents)) < 1
    return cone.name in ("EXP*", "POW*") or (cone.name == "POW" and not is_plain_power)


@dataclass(frozen=True, eq=False)
class ConeRows:
    """A x + b lies in these cones, which are the constraints from `first_owner` on."""

    A: Any
    b: Array
    cones: list[Cone]
    first_owner: int

    @property
    def sizes(self) -> Indices:
        return np.array([cone.size for cone in self.cones], dtype=np.intp)

    def block(self) -> Block:
        """The cones that are the kernel's own. A free row constrains nothing."""
        sizes = self.sizes
        names = np.array([cone.name for cone in self.cones], dtype=str)
        is_own = np.array([c.name != "F" and not _is_derived(c) for c in self.cones], dtype=bool)
        rows = np.arange(len(self.b))
        first = starts(sizes)[names == "EXP"]
        rows[first], rows[first + 2] = first + 2, first  # CBF's has the bound first
        rows = rows[np.repeat(is_own, sizes)]
        signs = np.repeat(np.where(names == "L-", -1.0, 1.0), sizes)[rows]
        chosen = np.flatnonzero(is_own)
        own = [self.cones[k] for k in chosen.tolist()]
        return Block(
            sparse.diags_array(signs) @ self.A[rows],
            signs * self.b[rows],
            [KINDS[cone.name] for cone in own],
            sizes[chosen],
            self.first_owner + chosen,
            [float(cone.exponents[0]) if cone.exponents else 0.0 for cone in own],
        )

    def derived(self) -> dict[Cone, list[int]]:
        """The places of the other cones, with those that are alike together."""
        places = defaultdict(list)
        for place, cone in enumerate(self.cones):
            if _is_derived(cone):
                places[cone].append(place)
        return places


def with_derived_cones(problem: ConicProblem, parts: list[ConeRows]) -> ConicProblem:
    """The problem with the cones that `ConeRows.block` leaves out."""
    groups = [(part, *group) for part in parts for group in part.derived().items()]
    if not groups:
        return problem
    model = problem.model
    tape = model.tape.copy()
    for part, cone, places in groups:
        rows = (starts(part.sizes)[places, None] + np.arange(cone.size)).ravel()
        values = tape.add(tape.product(part.A[rows], model.variables), tape.constants(part.b[rows]))
        _require(tape, cone, values.reshape(-1, cone.size), part.first_owner + np.array(places))
    return ConicProblem(
        model=Model(tape, model.variables, model.objective, model.signs),
        variables=problem.variables,
        constraints=problem.constraints,
        layout=problem.layout,
        maximised=problem.maximised,
        has_lower_bounds=problem.has_lower_bounds,
    )


def _require(tape: Tape, cone: Cone, lines: Indices, owners: Indices) -> None:
    tape.owner = owners
    if cone.name == "EXP*":
        # (u, v, w) is in the dual exponential cone just if (u - v, -u, w) is in the cone.
        w, v, u = lines.T
        tape.require(Kind.EXPONENTIAL, stacked(tape.subtract(u, v), tape.negative(u), w))
        return
    # The power cone is prod x_i^a_i >= |z| with x >= 0. Its dual has x_i / a_i for x_i.
    x, z = np.split(lines, [len(cone.exponents)], axis=1)
    if cone.name == "POW*":
        x = tape.multiply(tape.exact_constants([1 / a for a in cone.exponents]), x)
    if len(cone.exponents) == 2 and z.shape[1] == 1:
        tape.require(Kind.POWER, np.hstack([x, z]), tape.number(cone.exponents[0]))
    elif z.shape[1]:
        for base in x.T:
            tape.require(Kind.NONNEGATIVE, base)
        mean = functions.geo_mean(tape, x, tape.exact_constants(cone.exponents))
        tape.at_least(mean, tape.reducing("norm", z))
    else:
        for base in x.T:
            tape.require(Kind.NONNEGATIVE, base)
