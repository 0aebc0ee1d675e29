"""A loss or a penalty as one function of an array, with every answer of its methods checked."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, as_count
from cvxmetric.formulations.operators.psd import symmetrised
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.terms.penalty import Penalty, declared

LOSS_ENTRIES = 8
ROUNDING = 1e-11  # by which a prox may miss its constraints, relatively


class MethodError(Exception):
    """A method raised, or gave something that no convex function could."""

    def __init__(self, method: str, complaint: str) -> None:
        super().__init__(complaint)
        self.method = method


class Probe:
    def __init__(self, term: Loss | Penalty, shape: tuple[int, int] | None) -> None:
        self.term, self.symmetric = term, isinstance(term, Penalty) and term.symmetric
        self.shape: tuple[int, ...] = (LOSS_ENTRIES,)
        if isinstance(term, Penalty):
            sides = np.atleast_1d((term.shape or (4, 4)) if shape is None else shape)
            self.shape = tuple(as_count(side, "a side of shape") for side in sides)
            if len(self.shape) != 2 or (self.symmetric and self.shape[0] != self.shape[1]):
                raise ValueError(f"{term!r} does not apply to the shape {self.shape}")
        self._result_shape = () if isinstance(term, Penalty) else self.shape

    def point(self, rng: np.random.Generator, size: float) -> Array:
        """Every other square one is definite, where a metric's penalty may alone be finite."""
        x = rng.normal(size=self.shape)
        if self.symmetric:
            x = x @ x.T / len(x) if rng.random() < 0.5 else symmetrised(x)
        return size * x

    def _called(self, method: str, shape: tuple[int, ...], x: Array, *others: Any) -> Array:
        try:
            result = np.asarray(getattr(self.term, method)(given := x.copy(), *others), dtype=float)
        except Exception as error:
            raise MethodError(method, f"it raised {type(error).__name__}: {error}") from None
        if result.shape != shape:
            wanted = f"an array of shape {shape}" if shape else "one number"
            raise MethodError(method, f"it must give {wanted}, not the shape {result.shape}")
        if not np.array_equal(given, x):
            raise MethodError(method, "it changed its argument")
        if np.isnan(result).any() or (method == "prox" and np.isinf(result).any()):
            hint = "" if method == "prox" else "; outside its domain it must give infinity"
            raise MethodError(method, f"it gave {result[~np.isfinite(result)][0]}{hint}")
        return result

    def value(self, x: Array) -> float:
        return float(self._called("value", self._result_shape, x).sum())

    def conjugate(self, z: Array) -> float:
        return float(self._called("conjugate", self._result_shape, z).sum())

    def prox(self, v: Array, step: float) -> Array:
        steps = np.full(self.shape, step) if isinstance(self.term, Loss) else step
        return self._called("prox", self.shape, v, steps)

    def nearly(self, z: Array, tol: float, size: float) -> Array:
        """z, moved into the conjugate's domain if that is only a little way.

        z is a difference of terms of this size, so it may be nothing but their rounding.
        """
        if math.isfinite(self.conjugate(z)):
            return z
        try:
            term = self.term
            inside = np.clip(z, *term.slopes) if isinstance(term, Loss) else term.admissible(z)
        except ValueError:
            return z
        allowed = tol * max(np.abs(z).max(), 1e-6 * size, 1e-6)
        return inside if np.abs(inside - z).max() <= allowed else z

    @cached_property
    def _declared(self) -> tuple[Any, Any, list[Any]]:
        """The variable, the cost and the constraints."""
        import cvxpy as cp

        x = cp.Variable(self.shape, symmetric=self.symmetric)
        constraints: list[Any] = []
        try:
            if isinstance(self.term, Loss):
                cost = cp.Expression.cast_to_const(self.term.expression(x))
            else:
                cost, constraints = declared(self.term, x)
        except Exception as error:
            raise MethodError("expression", f"it raised {type(error).__name__}: {error}") from None
        if cost.shape != self._result_shape:
            raise MethodError("expression", f"its shape is {cost.shape}, not {self._result_shape}")
        if not (cost.is_convex() and all(constraint.is_dcp() for constraint in constraints)):
            raise MethodError("expression", "CVXPY's rules do not show it to be convex")
        return x, cp.sum(cost), constraints

    @cached_property
    def has_variables(self) -> bool:
        """Of its own, over which the expression is to be minimised."""
        x, cost, constraints = self._declared
        return any(v is not x for part in (cost, *constraints) for v in part.variables())

    def declared_value(self, point: Array, slack: float = ROUNDING) -> float:
        x, cost, constraints = self._declared
        if self.has_variables:
            return self._minimum(cost, [x == point])
        x.value = symmetrised(point) if self.symmetric else point
        allowed = slack * np.abs(point).max()
        if any(np.max(c.violation()) > allowed for c in [*constraints, *cost.domain]):
            return math.inf
        return math.inf if np.isnan(value := float(cost.value)) else value

    def solved_prox(self, v: Array, step: float) -> Array | None:
        """None if the solver fails."""
        import cvxpy as cp

        x, cost, _ = self._declared
        least = self._minimum(step * cost + cp.sum_squares(x - v) / 2, [])
        return np.array(x.value) if math.isfinite(least) else None

    def _minimum(self, cost: Any, more: list[Any]) -> float:
        import cvxpy as cp

        try:
            return float(cp.Problem(cp.Minimize(cost), self._declared[2] + more).solve("CLARABEL"))
        except cp.SolverError:
            return math.nan
