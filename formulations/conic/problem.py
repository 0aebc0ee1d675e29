"""A CVXPY problem as a problem of ours."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices, TooLargeError, as_floats
from cvxmetric.formulations.conic import findings
from cvxmetric.formulations.conic.bound import Prover
from cvxmetric.formulations.conic.cones.second_order import Rotated
from cvxmetric.formulations.conic.cones.semidefinite import Semidefinite
from cvxmetric.formulations.conic.form import ConicForm, Kind, as_indices
from cvxmetric.formulations.conic.model import Model, Values
from cvxmetric.formulations.conic.variables import Variables
from cvxmetric.formulations.problem import Evaluation, Finding, Point
from cvxmetric.formulations.verified_problem import VerifiedProblem
from cvxmetric.proof.ball import Ball, quietly

if TYPE_CHECKING:
    import cvxpy as cp

FLOOR_SHARE = 1e-3  # `gap_floor` is this share of the objective's scale, and at most 1
NEAR_ZERO = 1e-5  # of `gap_floor`: a bound further below zero shows that the optimum is not zero
MISMATCH = 1e-6  # between two formulas for one objective, which rounding does not explain
NEARLY_A_RAY = 1e-4  # A'y beside its terms, for a y that may prove infeasibility


class ConicProblem(VerifiedProblem):
    """What `from_cvxpy` returns. Its dual has one multiplier for each row of `form`."""

    form: ConicForm
    model: Model
    variables: Variables
    constraints: tuple[str, ...]  # the user's, then the atoms' domains
    owners: Indices  # for each row of `form`, its place in `constraints` or -1
    outer_owners: Indices  # the same for `model.outer`
    nonnegative: bool  # whether the objective is, by CVXPY's rules

    def __init__(self, **parts: Any) -> None:
        self._set(**parts)

    @classmethod
    def of_form(cls, form: ConicForm, constraints: tuple[str, ...], owners: Indices) -> Self:
        """The problem whose variable x has all the columns."""
        count = len(form.c)
        unbounded = np.full(count, np.inf)
        return cls(
            form=form,
            model=Model(form, sparse.csr_array((0, count + 1)), ()),
            variables=Variables({"x": np.arange(count)}, {}, -unbounded, unbounded),
            constraints=constraints,
            owners=owners,
            outer_owners=owners,
            maximised=False,
            nonnegative=False,
        )

    def __repr__(self) -> str:
        form, names = self.form, list(self.variables.columns)
        rows = {kind.name.lower(): form.sizes[form.kinds == kind].sum() for kind in Kind}
        cones = ", ".join(f"{n} {kind.replace('_', '-')}" for kind, n in rows.items() if n)
        goal = "a maximum, as the minimum of MINUS its objective; " if self.maximised else ""
        over = ", ".join(names) if len(names) <= 4 else f"{len(names)} variables"
        return f"ConicProblem({goal}over {over}; rows: {cones or 'none'})"

    @property
    def _conic(self) -> Self:
        return self

    @cached_property
    def prover(self) -> Prover:
        return Prover(self.form)

    @cached_property
    def ray_prover(self) -> Prover:
        """A bound above zero on a cost of zero proves that no point is feasible."""
        return Prover(replace(self.form, c=np.zeros(len(self.form.c)), offset=0.0))

    def initial_point(self) -> Point:
        return self.variables.point(self.variables.projected(np.zeros(len(self.variables))))

    def project(self, x: Point) -> Point:
        """On the variables' attributes."""
        return self.variables.point(self.variables.projected(self.variables.entries(x)))

    @cached_property
    def _last_values(self) -> dict[bytes, Values]:
        return {}

    @quietly
    def _values(self, x: Point) -> Values:
        entries = self.variables.entries(x)
        if (values := self._last_values.get(key := entries.tobytes())) is None:
            self._last_values.clear()
            values = self._last_values[key] = self.model.at(entries)
        return values

    def _enclose(self, x: Point, accuracy: float) -> tuple[Ball, float]:
        values = self._values(x)
        objective = values.objective if np.isfinite(values.objective.rad) else Ball(np.inf)
        return objective, float(values.violations.max(initial=0.0))

    def confirmed(self, x: Point, claim: Evaluation, claimant: str) -> Evaluation:
        """What a subclass's own formulas say of x, held against this declaration of them."""
        ours = self.evaluate(x)
        difference = abs(claim.objective - ours.objective) + ours.rounding
        is_wrong = difference > MISMATCH * max(abs(ours.objective), self.gap_floor) + ours.rounding
        if is_wrong and self.relative_violation(x, ours.violation) <= MISMATCH**2:
            raise ValueError(
                f"{claimant}.objective gives {claim.objective:.9g} where `to_cvxpy` gives "
                f"{ours.objective:.9g}" + (", negated as it maximises" if self.maximised else "")
            )
        rounding = difference if math.isfinite(difference) else math.inf
        return Evaluation(claim.objective, max(claim.violation, ours.violation), rounding)

    @quietly
    def relative_violation(self, x: Point, violation: float) -> float:
        """Each row is measured against its own size."""
        if not violation:
            return 0.0
        values = self._values(x)
        return float((values.violations / values.sizes).max(where=values.violations > 0, initial=0))

    @cached_property
    def gap_floor(self) -> float:
        (rows, columns), form = self.form.units, self.form
        scale = abs(self.objective(self.initial_point()))
        if not 0 < scale < math.inf:
            scale = np.abs(form.c * columns).max() * (np.abs(form.b * rows).max(initial=0) or 1.0)
        return float(min(FLOOR_SHARE * scale, 1.0)) or 1.0

    def gap_unit(self, objective: float, bound: float) -> float:
        """A scale that is only guessed must not hide the error in an optimum that is not zero."""
        may_be_zero = -NEAR_ZERO * self.gap_floor <= bound <= 0
        return super().gap_unit(objective, bound) if may_be_zero else abs(objective)

    def prior_bound(self) -> float:
        return 0.0 if self.nonnegative and self.form.c.any() else self._bound_without_cost()

    def _bound_without_cost(self) -> float:
        return -math.inf if self.form.c.any() else self.form.offset

    def _checked(self, dual: Any) -> Array:
        return as_floats(dual, "dual (a multiplier for each conic row)", self.form.b.shape)

    def _prove(self, dual: Array, accuracy: float) -> tuple[Array | None, float]:
        guess = self._checked(dual)
        with suppress(TooLargeError):
            if self.form.c.any() and (proof := self.prover.prove(guess)):
                return proof.dual, proof.bound
        return None, -math.inf

    @quietly
    def infeasibility_proof(self, dual: Array) -> Array | None:
        """A y in the dual cone with A'y = 0 and b'y < 0 (Farkas)."""
        form, y = self.form, self._checked(dual)
        units, image = form.units[1], form.transposed @ y
        size, terms = np.abs(image * units).max(), np.abs(y / form.units[0]).max(initial=0)
        is_a_dual = np.abs((image - form.c) * units).max() < size
        with suppress(TooLargeError):
            if form.b @ y < 0 and size <= NEARLY_A_RAY * terms and not is_a_dual:
                proof = self.ray_prover.prove(y)
                return proof.dual if proof and proof.bound > 0 else None
        return None

    def explain(self, x: Point, dual: Array | None) -> list[Finding]:
        values = self._values(x)
        found = findings.broken(values, self.outer_owners, self.constraints)
        if dual is None:
            return found
        gap = float(values.objective.mid) - (self.form.offset - self.form.b @ dual)
        rows = self.owners, self.outer_owners
        return found + findings.slack(values, dual, gap, *rows, self.constraints)

    def explain_conflict(self, dual: Array) -> Finding:
        return findings.conflict(self.form, dual, self.owners, self.constraints, self.variables)

    def to_cvxpy(self) -> cp.Problem:
        """The conic form, always as a minimisation, in variables with the user's names."""
        from cvxmetric.formulations.conic.declaration import declare

        return declare(self.form, self.variables.columns)

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Point | None, Array | None]:
        x = {name: solved.var_dict[name].value for name in self.variables.columns}
        has_point = all(value is not None for value in x.values())
        point = self.variables.point(self.variables.entries(x)) if has_point else None
        duals = [constraint.dual_value for constraint in solved.constraints[: len(self.form.cones)]]
        if any(part is None for y in duals for part in (y if isinstance(y, list) else [y])):
            return point, None
        return point, self.form.joined(map(_multipliers, self.form.cones, duals))

    @property
    def reference_entries(self) -> int:
        return self.form.A.nnz

    def arguments(self) -> dict[str, Any]:
        parts = self.__getstate__()
        return parts | {name: parts[name].arguments() for name in ("form", "model", "variables")}

    @classmethod
    def from_arguments(cls, **given: Any) -> Self:
        try:
            form = ConicForm.from_arguments(**given["form"])
            model = Model.from_arguments(**given["model"])
            variables, names = Variables.from_arguments(**given["variables"]), given["constraints"]
            owners = {
                n: as_indices(given[n], n, len(names), -1) for n in ("owners", "outer_owners")
            }
            flags = {name: bool(given[name]) for name in ("maximised", "nonnegative")}
        except KeyError as error:
            raise ValueError(f"damaged: {error} is missing") from None
        if [*map(len, owners.values())] != [len(form.b), len(model.outer.b)] or not (
            len(variables) <= min(len(form.c), len(model.outer.c))
        ):
            raise ValueError("damaged: its parts do not fit together")
        return cls(
            form=form, model=model, variables=variables, constraints=tuple(names), **owners, **flags
        )


def _multipliers(cone: Any, value: Any) -> Array:
    """From the `dual_value` of the constraint that `declare` makes for these cones."""
    count = len(cone.rows)
    if isinstance(cone, Semidefinite):
        return cone.packed(np.reshape(value, (count, cone.side, cone.side), order="F"), 2)
    parts = value if isinstance(value, list) else [value]
    y = np.hstack([np.reshape(part, (count, -1)) for part in parts])
    if isinstance(cone, Rotated):
        return np.column_stack([y[:, 0] + y[:, 1], 2 * (y[:, 0] - y[:, 1]), 2 * y[:, 2:]])
    return y
