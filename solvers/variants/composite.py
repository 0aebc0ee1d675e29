"""A variant as a sum of terms, min <cost, x> + sum_b F_b(L_b x), each known by its prox.

This is the interface between the two solvers, `newton.py` and `pdhg.py`, and the two kinds of
variant, `step_form.py` and `lasso_form.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.envelopes import Term
from cvxmetric.solvers.solver import Candidate


class Composite(ABC):
    """The first term has the identity as its map: it holds the paper's own regulariser."""

    terms: list[Term]
    cost: Array
    x: Array
    first_level: float  # the sigma at which Newton's method begins, in units of the scale

    @abstractmethod
    def candidate(self, x: Array, zeros: Sequence[Array], steps: int = 1) -> Candidate:
        """In the problem's units, with the terms' multipliers. `zeros` are the terms' proxes."""

    @abstractmethod
    def direction(self, gradient: Array, jacobians: Sequence[Any], damping: float) -> Array:
        """Solve (damping I + sum_b L_b' J_b L_b) d = -gradient."""

    def renew(self, x: Array, proxes: Sequence[Array]) -> tuple[Array, float]:
        """Change the working set, given the terms' proxes.

        Returns the point, and by what share of the objective the old set may have held it back.
        """
        return x, 0.0

    def refitted(self, x: Array, proxes: Sequence[Array]) -> Composite | None:
        """The same point in better coordinates, if the multipliers have outgrown these."""
        return None

    def tighten(self, x: Array, allowed: float) -> None:  # noqa: B027
        """Move hard constraints inwards, at a part of this cost, so that iterates meet them."""

    def size(self, x: Array, proxes: Sequence[Array]) -> float:
        """About the objective."""
        values = (term.value(p) for term, p in zip(self.terms, proxes, strict=True))
        return abs(float(np.vdot(self.cost, x))) + sum(map(abs, values))

    def gradient(self, ys: Sequence[Array]) -> Array:
        return sum((b.adjoint(y) for b, y in zip(self.terms, ys, strict=True)), self.cost)


def within_domain(problem: Problem, x: Array) -> Array:
    """Constraints are met only in the limit, so an iterate's last step inside is ours to take."""
    return problem.project(x) if np.isfinite(x).all() else x
