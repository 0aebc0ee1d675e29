"""Any convex problem as an exact conic form, and the way back to its variables and constraints."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from numbers import Rational
from typing import Any

import numpy as np

from cvxmetric.formulations.conic import ConicProblem, from_cvxpy
from cvxmetric.formulations.conic.entry import is_cvxpy
from cvxmetric.formulations.problem import Point, Problem
from cvxmetric.proof import checker
from cvxmetric.proof.checker import Cone, Conic
from cvxmetric.proof.conic.exact import exact_form, without_quad_forms
from cvxmetric.proof.conic.folding import IrrationalError
from cvxmetric.proof.rational import fmpq
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.conic import Search, enclose
from cvxmetric.solvers.exact.data import READINGS
from cvxmetric.solvers.exact.dualised import Dualised
from cvxmetric.solvers.exact.enclosure import Bound, Enclosure
from cvxmetric.solvers.exact.faces import Side, Vector
from cvxmetric.solvers.exact.work import refuse_large_form

ANSWER_BITS = 80  # of a bound beside which a float answer's own error shows in full
MOVES = (50, 40, 30, 20, 13)  # bits below its size, by which a point may move to become feasible


class ExactModel:
    """`form` is a minimisation, whose first columns are the variables of `conic`."""

    def __init__(self, problem: Any, constants: str) -> None:
        self.problem = problem
        self.constants = constants
        self._blocks: list[str] = []  # the variables that are the point of a problem of ours
        self._source: Any = None  # a declaration that only the problem's `from_cvxpy` can read
        self.conic = self._compiled()
        if self.conic.variables.is_logarithmic:
            raise ValueError(
                "a geometric program's conic form has irrational constants, so it has no exact "
                "proof: write it in the logarithms of its variables"
            )
        if constants == "written" and self.conic.model.tape.has_float_factor:
            raise ValueError(
                "the matrix of a singular quad_form was factored as the floats that it holds: "
                'write it as sum_squares of a factor, or take constants="float"'
            )
        self.program = without_quad_forms(self.conic.program)
        refuse_large_form(problem, self.conic.form)
        try:
            self.form = exact_form(self.program, READINGS[constants])
        except IrrationalError as error:
            raise ValueError(f"the model has no exact conic form: {error}") from None

    def _compiled(self) -> ConicProblem:
        problem = self.problem
        if isinstance(problem, ConicProblem):
            return problem
        if is_cvxpy(problem):
            return from_cvxpy(problem)
        kind = type(problem).__name__
        if not (isinstance(problem, Problem) and problem.convex):
            raise ValueError(f"exact arithmetic is for convex problems, not {kind}")
        from cvxmetric.solvers.exact.declarations import declared  # it imports CVXPY

        if found := declared(problem, self.constants):
            model, self._blocks = found
            return from_cvxpy(model)
        self._source = problem.to_cvxpy()
        if type(problem).__module__.startswith("cvxmetric."):
            warnings.warn(
                f"the proof is about {kind}.to_cvxpy(), which rounds products of the data to "
                "float64, so its optimum may differ from the problem's after about 15 digits",
                stacklevel=4,
            )
        return from_cvxpy(self._source)

    def exact_point(self, columns: Vector) -> Any:
        """The variables in Fractions; for a problem of ours, in the shape of its x."""
        variables = self.conic.variables
        values: Any = variables.point(exact.fractions(columns))
        if not self._blocks or len(variables.columns) == 1:
            return values if not self._blocks else self._joined([values])
        return self._joined([values[name] for name in self._blocks])

    def point(self, columns: Vector) -> Point:
        """In floats, as the problem takes it."""
        values: Any = self.conic.variables.point(exact.floats(columns))
        names = list(self.conic.variables.columns)
        values_by_name = values if len(names) > 1 else {names[0]: values}
        if self._blocks:
            return self._joined([values_by_name[name] for name in self._blocks])
        if self._source is None:
            return values
        for variable, name in zip(self._source.variables(), names, strict=True):
            variable.save_value(values_by_name[name])
        return self.problem.from_cvxpy(self._source)[0]

    def _joined(self, blocks: list[Any]) -> Any:
        is_listed = isinstance(self.problem.initial_point(), list | tuple)
        return blocks if is_listed else blocks[0]

    def multipliers(self, y: Vector) -> list[Any]:
        """In Fractions, one for each constraint."""
        rows = len(self.program.rows.registers)
        return self.conic.layout.by_constraint(self.program, exact.fractions(y[:rows]))

    def enclose_answer(self, x: Any, dual: Any) -> Enclosure:
        """The objective of x, moved into the feasible set; the bound of the dual, or of our own."""
        fixed = self._entries(x)
        bits = max(ANSWER_BITS, *(int(v.p.bit_length()) + 16 for v in fixed.values()))
        lower = self._lower(dual) or enclose(self.form, bits).lower
        if lower.value == math.inf:
            return Enclosure(lower)
        for move in (None, *MOVES):
            if upper := _upper_near(self.form, fixed, move, bits):
                return Enclosure(lower, upper)
        return Enclosure(lower)

    def _lower(self, dual: Any) -> Bound | None:
        """None unless the dual gives every row of the form a multiplier."""
        if dual is None or self._blocks or self._source is not None:
            return None
        y = self.conic.by_row(dual)
        if self.program is not self.conic.program or np.isnan(y).any():
            return None
        if Dualised(self.form).is_smaller:  # a solve is then cheaper than a search for the inside
            return None
        search = Search(self.form)
        search.move_inside(search.duals, exact.rationals(y).tolist(), 2 * ANSWER_BITS)
        return search.best.lower if search.best.lower.witness is not None else None

    def _entries(self, x: Any) -> dict[int, Any]:
        """x by column. Where a column stands for several entries, it takes their mean."""
        variables = self.conic.variables
        if self._blocks:
            self.problem.objective(x)  # refuses a wrong shape
            parts = x if isinstance(self.problem.initial_point(), list | tuple) else [x]
            named = dict(zip(self._blocks, parts, strict=True))
        else:
            rounded = variables.entries(x)
            named = dict(x) if isinstance(x, Mapping) else dict.fromkeys(variables.columns, x)
            if all(np.asarray(part).dtype != object for part in named.values()):
                return dict(enumerate(exact.rationals(rounded)))
        found = defaultdict(list)
        for name, part in named.items():
            for k, v in zip(variables.columns[name].flat, np.ravel(part).tolist(), strict=True):
                found[int(k)].append(
                    exact.rational(Fraction(v if isinstance(v, Rational) else float(v)))
                )
        return {k: sum(each) / len(each) for k, each in found.items() if k >= 0}


def _upper_near(form: Conic, fixed: dict[int, Any], move: int | None, bits: int) -> Bound | None:
    """The best point whose fixed columns are within 2^-move of their largest; or just as given."""
    if move is None:
        smaller = _substituted(form, fixed)
        found = enclose(smaller, bits).upper if smaller else Bound(math.inf)
    else:
        radius = (max(map(abs, fixed.values())) or 1) * exact.power_of_two(-move)
        rows = [{k: fmpq(sign)} for k in fixed for sign in (1, -1)]
        b = [radius - sign * value for value in fixed.values() for sign in (1, -1)]
        cones = form.cones + [Cone("nonnegative", 1)] * len(b)
        found = enclose(form._replace(A=form.A + rows, b=form.b + b, cones=cones), bits).upper
    if not isinstance(found.value, Fraction):
        return None
    point = [fixed.get(k, v) if move is None else v for k, v in enumerate(found.witness)]
    return Side(form, is_dual=False).bound(point)


def _substituted(form: Conic, fixed: dict[int, Any]) -> Conic | None:
    """The form in the other columns. None if a cone that holds none of them is broken."""
    A, b, cones = [], [], []
    for cone, rows in checker.by_cone(form, list(zip(form.A, form.b, strict=True))):
        free = [{k: entry for k, entry in row.items() if k not in fixed} for row, _ in rows]
        constants = [
            c + sum(row[k] * fixed[k] for k in row.keys() & fixed.keys()) for row, c in rows
        ]
        if any(free):
            A += free
            b += constants
            cones.append(cone)
        elif not checker.in_cone(cone, constants):
            return None
    cost = [fmpq(0) if k in fixed else entry for k, entry in enumerate(form.cost)]
    offset = form.offset + sum(form.cost[k] * value for k, value in fixed.items())
    return Conic(cost, offset, A, b, cones)
