"""From what a user hands over to what the driver and the tools work on."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxmetric.formulations.conic.problem import ConicProblem
from cvxmetric.formulations.problem import ACCURACY, Dual, Evaluation, Finding, Point, Problem
from cvxmetric.proof.verdict import Ceiling, Floor, Witnessed

if TYPE_CHECKING:
    import cvxpy as cp


def from_cvxpy(problem: cp.Problem) -> ConicProblem:
    """Any convex CVXPY problem, as one that can be solved, certified, cross-checked and saved.

    `solve`, `certify`, `cross_check` and `sweep` call this themselves. Every verdict is about the
    model as it is written, with each float read as the exact number that it is.

    Parameters
    ----------
    problem : cvxpy.Problem
        It must be convex by CVXPY's rules (DCP) or a geometric program (DGP), with continuous
        variables. Its parameters are read now. It is left as it was, with its variables' values.

    Returns
    -------
    Problem
        Its x is an array, or a dict by name if there are several variables. A maximisation
        becomes the minimisation of the negative, and has `maximised` set.
    """
    if not is_cvxpy(problem):
        raise ValueError(f"expected a cvxpy.Problem, not {type(problem).__name__}")
    from cvxmetric.formulations.conic.compilation import compiled

    return compiled(problem)


def as_problem(given: Any) -> Problem:
    """A problem with no `dual_bound` is compiled afresh each time, as its data may have changed."""
    if is_cvxpy(given):
        return from_cvxpy(given)
    kind = type(given)
    if not isinstance(given, Problem):
        raise ValueError(f"expected a cvxmetric problem or a cvxpy.Problem, not {kind.__name__}")
    has_bound = getattr(given.dual_bound, "__func__", None) is not Problem.dual_bound
    if has_bound or not given.convex:
        return given
    if kind.to_cvxpy is Problem.to_cvxpy:
        raise ValueError(f"{kind.__name__} must define `to_cvxpy` or `dual_bound`")
    return Declared(given, from_cvxpy(given.to_cvxpy()))


class Declared(Problem):
    """An adapter that gives a user's problem the bounds of its own CVXPY declaration.

    It defines what the declaration changes, and passes every other attribute on to the problem.
    """

    _explains_points_alone = True

    def __init__(self, given: Problem, conic: ConicProblem) -> None:
        self._given, self._conic = given, conic
        # If x is the declaration's variables, what the problem says of each point is checked.
        self._has_declared_x = _has_declared_x(given, conic)

    def __getattribute__(self, name: str) -> Any:
        is_own = name.startswith("_") or name in vars(Declared)
        return object.__getattribute__(self, name) if is_own else getattr(self._given, name)

    def __repr__(self) -> str:
        return repr(self._given)

    @property
    def _posed(self) -> Problem:
        return self._given

    @property
    def _bounded_by(self) -> ConicProblem:
        return self._conic

    def objective(self, x: Point) -> float:
        return self._given.objective(x)

    def initial_point(self) -> Point:
        return self._given.initial_point()

    def project(self, x: Point) -> Point:
        has_own = type(self._given).project is not Problem.project
        return (self._conic if self._has_declared_x and not has_own else self._given).project(x)

    def initial_dual(self) -> Dual | None:
        return self._given.dual_from(self.project(self.initial_point()))

    def evaluate(self, x: Point, accuracy: float = ACCURACY) -> Evaluation:
        claim = self._given.evaluate(x, accuracy)
        name = type(self._given).__name__
        return self._conic.confirmed(x, claim, name) if self._has_declared_x else claim

    def _ceiling(self, x: Point, worth: Evaluation, source: Any) -> Ceiling | None:
        return Ceiling(worth.upper if worth.violation == 0 else math.inf)

    def _floor(self, objective: float, bound: float) -> Floor:
        return (self._given if self._given.gap_floor else self._conic)._floor(objective, bound)

    def gap_unit(self, objective: float, bound: float) -> float:
        return self._floor(objective, bound).unit(objective, bound)

    def prior_bound(self) -> float:
        return max(self._given.prior_bound(), self._conic.prior_bound())

    def _is_conic(self, dual: Dual) -> bool:
        """Any other guess proves nothing."""
        return isinstance(dual, Witnessed) or getattr(dual, "shape", 0) == self._conic.form.b.shape

    def dual_bound(self, dual: Dual) -> tuple[Dual, float]:
        return self._conic.dual_bound(dual) if self._is_conic(dual) else (None, -math.inf)

    def proved_bound(self, dual: Dual, accuracy: float = ACCURACY) -> tuple[Dual, float]:
        return self.dual_bound(dual)

    def infeasibility_proof(self, dual: Dual) -> Dual | None:
        return self._conic.infeasibility_proof(dual) if self._is_conic(dual) else None

    def explain_conflict(self, proof: Dual) -> Finding:
        return self._conic.explain_conflict(proof)

    def explain(self, x: Point, dual: Dual) -> list[Finding]:
        has_own = type(self._given).explain is not Problem.explain
        return (self._conic if self._has_declared_x and not has_own else self._given).explain(
            x, dual
        )


def _has_declared_x(problem: Problem, conic: ConicProblem) -> bool:
    x, kind = problem.initial_point(), type(problem)
    if kind.from_cvxpy is not Problem.from_cvxpy:
        return isinstance(x, Mapping) and len(x) > 1 and x.keys() == conic.variables.columns.keys()
    try:
        conic.variables.entries(x)
    except ValueError as error:
        raise ValueError(
            f"{kind.__name__} must define `from_cvxpy`, as its initial point does not fit the "
            f"variables of `to_cvxpy`: {error}"
        ) from None
    return True


def named_point(given: Any, x: Point | None) -> Point:
    """For a CVXPY problem, None stands for its variables' values, and they may be x's keys."""
    if not is_cvxpy(given):
        return x
    from cvxmetric.formulations.conic.compilation import distinct_names

    variables = given.variables()
    names = dict(zip(map(id, variables), distinct_names(variables), strict=True))
    if x is None:
        values = {names[id(variable)]: _value_of(variable) for variable in variables}
        for name in (name for name, value in values.items() if value is None):
            raise ValueError(f"the variable {name} has no value: solve the problem, or give x")
        return values
    return {names.get(id(key), key): x[key] for key in x} if isinstance(x, Mapping) else x


def _value_of(variable: Any) -> Any:
    return variable.value if variable.sparse_idx is None else variable.value_sparse


def held_multipliers(given: Any) -> list[Any] | None:
    """Those that a CVXPY problem holds from its last solve, if it does and they are finite."""
    if not is_cvxpy(given):
        return None
    held = [constraint.dual_value for constraint in given.constraints]
    arrays = [a for value in held for a in (value if isinstance(value, list) else [value])]
    return held if all(a is not None and np.isfinite(a).all() for a in arrays) else None


def is_cvxpy(given: Any) -> bool:
    """Without importing CVXPY."""
    return isinstance(given, getattr(sys.modules.get("cvxpy"), "Problem", ()))
