"""A CVXPY problem as a problem of ours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, TooLargeError, as_floats
from cvxmetric.formulations.conic import findings, storage
from cvxmetric.formulations.conic.form import ConicForm, as_indices
from cvxmetric.formulations.conic.multipliers import Layout
from cvxmetric.formulations.conic.quadratic import Deficit, quad_form
from cvxmetric.formulations.conic.repair import Repair
from cvxmetric.formulations.conic.variables import Variables
from cvxmetric.formulations.problem import Evaluation, Finding, Point
from cvxmetric.formulations.verified_problem import VerifiedProblem
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.conic.bounds import Bounds, Proposal
from cvxmetric.proof.conic.exact import ExactChecks, ExactVector
from cvxmetric.proof.conic.program import Model, Program
from cvxmetric.proof.conic.quadratic import deficit_bound
from cvxmetric.proof.conic.scoring import Scoring, Values
from cvxmetric.proof.conic.tape import Tape
from cvxmetric.proof.sparse import BallMatrix
from cvxmetric.proof.verdict import NEAR_ZERO, Ceiling, Floor, Witnessed

if TYPE_CHECKING:
    import cvxpy as cp

FLOOR_SHARE = 1e-3  # `gap_floor` is this share of the objective's scale, and at most 1
MISMATCH = 1e-6  # between two formulas for one objective, which rounding does not explain
NEARLY_A_RAY = 1e-4  # A'y beside its terms, for a y that may prove infeasibility


def finished_model(
    tape: Tape, columns: Indices, objective: Any, variables: Variables, deficits: Sequence[Deficit]
) -> tuple[Model, bool]:
    """The model, and whether its conic form is proved to be a relaxation of it."""
    if not all(np.isfinite(each.weights).all() for each in deficits):
        raise ValueError("the matrix of a quad_form is too large to bound: rescale it")
    draft = Model(tape, columns, int(objective), variables.signs)
    bounds = [deficit_bound(draft, each.x, each.weights) for each in deficits]
    is_relaxation = all(map(math.isfinite, bounds))
    for each, bound in zip(deficits, bounds, strict=True):
        tape.numbers[each.register] = bound if is_relaxation else 0.0
    return Model(tape, columns, int(objective), variables.signs), is_relaxation


class Proved(NamedTuple):
    dual: Array
    bound: float


class Prover(NamedTuple):
    """`dual_bound` of a bare conic form, for programs that ask a model for its `prover`."""

    form: ConicForm

    def prove(self, guess: Array) -> Proved | None:
        problem = ConicProblem.of_form(self.form, (), np.full(len(self.form.b), -1))
        dual, bound = problem.dual_bound(guess)
        return None if dual is None else Proved(dual, bound)


class ConicProblem(VerifiedProblem):
    """What `from_cvxpy` and `read_problem` return.

    A dual has one multiplier for each row of `form`. A list with each constraint's multiplier, as
    CVXPY gives it, is taken too.
    """

    _explains_points_alone = True

    model: Model
    variables: Variables
    constraints: Sequence[str]  # the user's, then the atoms' domains
    layout: Layout
    has_lower_bounds: bool  # not if a quad_form is indefinite by rounding, and x unbounded
    _source: cp.Problem | None = None  # which is not stored
    _read: tuple[ConicForm, Any] | None = None  # the arguments of `of_form`, if it has a quadratic
    _parameters: Sequence[Array] = ()  # their values when the source was taken

    def __init__(self, **parts: Any) -> None:
        self._set(**parts)
        form = self.form
        if not all(np.isfinite(part).all() for part in (form.A.data, form.b, form.c, form.offset)):
            raise ValueError("the problem's constants or parameters contain NaN or infinity")

    @classmethod
    def of_form(
        cls,
        form: ConicForm,
        constraints: Sequence[str],
        owners: Indices,
        variables: Variables | None = None,
        quadratic: Any = None,
        maximised: bool = False,
    ) -> Self:
        """The problem min c'x + x'P x + offset in a form's columns, for the sparse P `quadratic`.

        `owners` has each row's place in `constraints`, or -1. By default the variable is a vector
        x without bounds. If `maximised`, the form already holds minus the objective.
        """
        tape, unbounded = Tape(), np.full(len(form.c), np.inf)
        variables = variables or Variables.vector(-unbounded, unbounded)
        columns, deficits = tape.variables(len(form.c)), list[Deficit]()
        variables.require_bounds(tape, columns)
        objective, rows = storage.write_form(tape, form, columns, owners)
        if quadratic is not None:
            image = partial(tape.product, quadratic, columns)
            value = quad_form(tape, columns, BallMatrix.exact(quadratic), image, deficits)
            objective = tape.add(objective, value)
        model, is_relaxation = finished_model(tape, columns, objective, variables, deficits)
        if quadratic is not None and not model.is_dcp:
            raise ValueError("its quadratic objective is not convex")
        return cls(
            model=model,
            variables=variables,
            constraints=tuple(constraints),
            layout=Layout.of_form(form, rows, owners, len(constraints)),
            maximised=maximised,
            has_lower_bounds=is_relaxation,
            _read=None if quadratic is None else (form, quadratic),
        )

    def __repr__(self) -> str:
        names = list(self.variables.columns)
        goal = "a maximum, as the minimum of MINUS its objective; " if self.maximised else ""
        over = ", ".join(names) if len(names) <= 4 else f"{len(names)} variables"
        return f"ConicProblem({goal}over {over}; rows: {self.form.summary or 'none'})"

    def __getstate__(self) -> dict[str, Any]:
        """CVXPY numbers its variables within one process, so the source stays behind."""
        return super().__getstate__() | {"_source": None, "constraints": tuple(self.constraints)}

    @cached_property
    @quietly
    def program(self) -> Program:
        """The conic form, as the kernel holds it."""
        return Program.of(self.model)

    @cached_property
    def _checks(self) -> Bounds:
        return Bounds(self.program)

    @cached_property
    def _exact_checks(self) -> ExactChecks:
        return ExactChecks(self.program)

    @cached_property
    def _scoring(self) -> Scoring:
        return Scoring(self._checks, self.variables.is_logarithmic, self.maximised)

    @cached_property
    def _repair(self) -> Repair:
        return Repair(self._checks)

    @property
    def form(self) -> ConicForm:
        """The conic form in floats, for solvers."""
        return self._repair.form

    @property
    def prover(self) -> Prover:
        return Prover(self.form)

    @property
    def ray_prover(self) -> Prover:
        """A bound above zero on a cost of zero proves that no point is feasible."""
        return Prover(replace(self.form, c=0 * self.form.c, offset=0.0))

    # Points

    def initial_point(self) -> Point:
        entries = np.full(len(self.variables), 1.0 * self.variables.is_logarithmic)
        return self.variables.point(self.variables.projected(entries))

    def project(self, x: Point) -> Point:
        """On the variables' attributes."""
        return self.variables.point(self.variables.projected(self.variables.entries(x)))

    @quietly
    def _values(self, x: Point) -> Values:
        return self._scoring.at(self.variables.entries(x))

    def _enclose(self, x: Point, accuracy: float) -> tuple[Ball, float]:
        values = self._values(x)
        return values.objective, float(values.violations.max(initial=0.0))

    def _ceiling_near(self, x: Point, violation: float, witness: Any) -> Ceiling:
        if isinstance(witness, ExactVector):
            return Ceiling(self._exact_checks.upper(witness))
        return Ceiling() if witness is None else self._scoring.ceiling(witness)

    def relative_violation(self, x: Point, violation: float) -> float:
        """Each constraint is measured against the size of its terms at x."""
        return self._scoring.relative_violation(self._values(x)) if violation else 0.0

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

    @cached_property
    def gap_floor(self) -> float:
        if self.variables.is_logarithmic:
            return 0.0
        (rows, columns), form = self.form.units, self.form
        scale = abs(self.objective(self.initial_point()))
        if not 0 < scale < math.inf:
            scale = np.abs(form.c * columns).max() * (np.abs(form.b * rows).max(initial=0) or 1.0)
        return float(min(FLOOR_SHARE * scale, 1.0)) or 1.0

    def _floor(self, objective: float, bound: float) -> Floor:
        return Floor(self.gap_floor, is_guessed=True)

    def gap_unit(self, objective: float, bound: float) -> float:
        """A scale that is only guessed must not hide the error in an optimum that is not zero."""
        return self._floor(objective, bound).unit(objective, bound)

    def form_unit(self, value: float, has_floor: bool = True) -> float:
        """What a solver's error in this value of the conic form is relative to."""
        if self.variables.is_logarithmic:
            return 1.0
        return max(abs(value), (1e-6 if has_floor else NEAR_ZERO) * self.gap_floor)

    # Duals and rays

    def prior_bound(self) -> float:
        return self._scoring.bound(self._checks.least) if self.has_lower_bounds else -math.inf

    def by_row(self, dual: Any) -> Array:
        """One multiplier for each row of `form`: NaN where the dual has none."""
        is_flat = isinstance(dual, np.ndarray) or (
            len(dual) != len(self.layout.shapes) and all(map(np.isscalar, dual))
        )
        if not is_flat:
            return self.layout.by_row(self.program, dual)
        y = as_floats(dual, "dual (a multiplier for each conic row)")
        if y.ndim != 1:
            raise ValueError(f"dual must have shape {self.form.b.shape}, not {y.shape}")
        # Earlier releases made another conic form, so a stored dual of theirs is no guess at all.
        return y if y.shape == self.form.b.shape else np.full(self.form.b.shape, np.nan)

    def _multipliers(self, dual: Array | None) -> list[Any] | None:
        """The bound that needs no dual is that of zero multipliers."""
        y = np.zeros(len(self.form.b)) if dual is None else dual
        return self.layout.by_constraint(self.program, y)

    def _prove(self, dual: Any, accuracy: float) -> tuple[Array | None, float]:
        if isinstance(getattr(dual, "witness", None), ExactVector):
            return dual.x, self._exact_checks.lower(dual.witness)
        if not isinstance(dual, Witnessed):
            y = np.nan_to_num(self.by_row(dual))
            budget = accuracy * self.form_unit(self.form.offset - self.form.b @ y)
            with suppress(TooLargeError):
                dual = self._repair.dual(y, None, budget)
        if not (isinstance(dual, Witnessed) and self.has_lower_bounds):
            return None, -math.inf
        bound = self._scoring.bound(self._checks.lower(dual.witness))
        return (dual.x, bound) if bound > -math.inf else (None, -math.inf)

    @quietly
    def infeasibility_proof(self, dual: Any) -> Array | None:
        """A y in the dual cone with A'y = 0 and b'y < 0 (Farkas)."""
        if isinstance(getattr(dual, "witness", None), ExactVector):
            return dual.x if self._exact_checks.refutes(dual.witness) else None
        y = dual.x if isinstance(dual, Witnessed) else np.nan_to_num(self.by_row(dual))
        form, units = self.form, self.form.units[1]
        image = form.transposed @ y
        size, terms = np.abs(image * units).max(), np.abs(y / form.units[0]).max(initial=0)
        is_a_dual = np.abs((image - form.c) * units).max() < size
        if is_a_dual or not (size <= NEARLY_A_RAY * terms and self.has_lower_bounds):
            return None
        if not isinstance(dual, Witnessed) and form.b @ y < 0:
            with suppress(TooLargeError):
                dual = self._repair.farkas(y)
        return (
            dual.x if isinstance(dual, Witnessed) and self._checks.refutes(dual.witness) else None
        )

    @quietly
    def unboundedness_proof(self, direction: Proposal | Witnessed | Array) -> Point | None:
        """A ray in the user's variables, if the kernel accepts this direction of the conic form.

        Of a geometric program, it is a direction of the variables' logarithms.
        """
        if isinstance(direction, Witnessed):
            return direction.x if self._exact_checks.is_ray(direction.witness) else None
        ray = direction if isinstance(direction, Proposal) else self._repair.ray(direction)
        if ray is None or not self._checks.is_ray(ray):
            return None
        entries = ray.vector[: len(self.variables)]
        return self.variables.point(entries / np.abs(entries).max())

    def explain(self, x: Point, dual: Array | None) -> list[Finding]:
        values = self._values(x)
        found = findings.broken(values, self.model.owners, self.constraints)
        if dual is None:
            return found
        return found + findings.slack(values, dual, self.program, self.form, self.constraints)

    def explain_conflict(self, dual: Array) -> Finding:
        owners = self.program.rows.owners
        return findings.conflict(self.form, dual, owners, self.constraints, self.variables)

    def _conflict(self, proof: Array) -> tuple[int, ...]:
        return findings.conflicting(self.form, proof, self.program.rows.owners)

    # References and files

    def as_written(self) -> cp.Problem | None:
        """The user's own problem, in their own variables, unless its parameters have changed."""
        import cvxpy as cp

        from cvxmetric.formulations.conic.declaration import declare

        if self._read is not None:
            form, quadratic = self._read
            linear, bounds = declare(form, self.variables.columns), self.variables
            (x,) = linear.variables()
            above, below = np.isfinite(bounds.lower), np.isfinite(bounds.upper)
            limits = [x[above] >= bounds.lower[above]] if above.any() else []
            limits += [x[below] <= bounds.upper[below]] if below.any() else []
            objective = linear.objective.expr + cp.quad_form(x, cp.psd_wrap(quadratic))
            return cp.Problem(cp.Minimize(objective), linear.constraints + limits)
        if self._source is None:
            return None
        now = (parameter.value for parameter in self._source.parameters())
        is_unchanged = all(map(np.array_equal, now, self._parameters))
        source = self._source
        return cp.Problem(source.objective, source.constraints) if is_unchanged else None

    def to_cvxpy(self) -> cp.Problem:
        """The conic form, always as a minimisation, in variables with the user's names."""
        from cvxmetric.formulations.conic.declaration import declare

        is_plain = not (self.variables.imaginary or self.variables.is_logarithmic)
        return declare(self.form, self.variables.columns if is_plain else {})

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Point | None, Array | None]:
        values = {variable.name(): variable.value for variable in solved.variables()}
        point = None
        if self.variables.imaginary or self.variables.is_logarithmic:
            point = (
                None if values["_epigraphs"] is None else self.variables.at(values["_epigraphs"])
            )
        elif all(value is not None for value in values.values()):
            x = {name: values[name] for name in self.variables.columns}
            point = self.variables.point(self.variables.entries(x))
        duals = [constraint.dual_value for constraint in solved.constraints[: len(self.form.cones)]]
        if any(part is None for y in duals for part in (y if isinstance(y, list) else [y])):
            return point, None
        return point, self.form.joined(
            cone.from_cvxpy(value) for cone, value in zip(self.form.cones, duals, strict=True)
        )

    @property
    def reference_entries(self) -> int:
        return self.form.A.nnz

    def arguments(self) -> dict[str, Any]:
        return {
            "tape": storage.stored_model(self.model),
            "variables": self.variables.arguments(),
            "constraints": list(self.constraints),
            "layout": self.layout.arguments(),
            "maximised": self.maximised,
            "has_lower_bounds": self.has_lower_bounds,
        }

    @classmethod
    def from_arguments(cls, **given: Any) -> Self:
        try:
            variables = Variables.from_arguments(**given["variables"])
            names = tuple(given["constraints"])
            deficits: list[Deficit] = []
            if "tape" in given:
                tape, columns, objective = storage.loaded_tape(
                    given["tape"], len(variables), len(names)
                )
                layout = storage.loaded_layout(given["layout"], tape.count)
            else:
                owners = as_indices(given["outer_owners"], "owners", len(names), -1)
                tape, columns, objective, deficits = storage.version_2_tape(
                    given["model"], len(variables), owners
                )
                layout = Layout.of([])
            model, is_relaxation = finished_model(tape, columns, objective, variables, deficits)
            return cls(
                model=model,
                variables=variables,
                constraints=names,
                layout=layout,
                maximised=bool(given["maximised"]),
                has_lower_bounds=is_relaxation and bool(given.get("has_lower_bounds", True)),
            )
        except KeyError as error:
            raise ValueError(f"damaged: {error} is missing") from None
        except (AttributeError, IndexError):
            raise ValueError("damaged: its parts do not fit together") from None
