"""A geometric program in the logarithms of its expressions, where it is convex.

Source: Agrawal, Diamond and Boyd, Disciplined geometric programming, 2019.
"""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from cvxmetric.formulations.checks import Indices
from cvxmetric.formulations.conic import functions
from cvxmetric.formulations.conic.expressions import (
    MOVES,
    Expressions,
    exponent,
    last_axis,
    name_of,
)
from cvxmetric.proof.conic.tape import ONE, stacked


class Logarithms(Expressions):
    """Each register holds the logarithm of its entry."""

    def written(self, node: Any) -> Any:
        name, tape = name_of(node), self.tape
        if isinstance(node, cp.Constant | cp.Parameter):
            return tape.elementwise("log", self.constants(node.value))
        if name in MOVES - {"diag_vec"} or name in ("max", "min", "maximum", "minimum"):
            return super().written(node)
        u, *others = (self(argument) for argument in node.args)
        match name:
            case "multiply":
                return tape.add(u, *others)
            case "DivExpression":
                return tape.subtract(u, *others)
            case "Power":
                return tape.multiply(tape.number(exponent(node)), u)
            case "AddExpression":
                return self._sum(stacked(u, *others))
            case "MulExpression":
                return self._product(u, *others)
            case "QuadForm":
                return self._product(u.ravel(), self._product(others[0], u.ravel()).ravel())
            case "Trace":
                return self._sum(np.diagonal(u, axis1=-2, axis2=-1))
            case "cumprod":
                return self.along(functions.cumsum, node.axis, u)
            case "gmatmul":
                return self._matmul(self.constants(node.A.value), u)
            case "exp":
                return tape.elementwise("exp", u)
            case "log":
                return functions.log(tape, u)
            case "xexp":
                return tape.add(u, tape.elementwise("exp", u))
            case "entr":
                return tape.add(u, functions.log(tape, tape.negative(u)))
            case "one_minus_pos":
                return functions.log(tape, tape.subtract(ONE, tape.elementwise("exp", u)))
        return self._reduced(node, name, last_axis(u, getattr(node, "axis", None)), others)

    def _reduced(self, node: Any, name: str, u: Indices, others: list[Indices]) -> Indices:
        tape = self.tape
        match name:
            case "Sum" | "norm1":
                return self._sum(u)
            case "norm_inf":
                return functions.largest(tape, u)
            case "Prod":
                return tape.total(u)
            case "Pnorm":
                p = tape.number(exponent(node))
                return tape.divide(self._sum(tape.multiply(p, u)), p)
            case "quad_over_lin":
                return tape.subtract(self._sum(tape.add(u, u)), *others)
            case "GeoMean":
                weights = tape.exact_constants([float(w) for w in node.p])
                return tape.divide(tape.dot(weights, u[..., node._keep]), tape.total(weights))
        raise ValueError(f"the atom {name} cannot be verified in a geometric program")

    def _sum(self, u: Indices) -> Indices:
        return u[..., 0] if u.shape[-1] == 1 else self.tape.reducing("log_sum_exp", u)

    def _product(self, left: Indices, right: Indices) -> Indices:
        if not (left.ndim and right.ndim):
            return self.tape.add(left, right)
        left, right = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
        return self._sum(self.tape.add(left[..., :, None, :], right.mT[..., None, :, :]))
