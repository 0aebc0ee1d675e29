"""GMML (Zadeh, Hosseini and Sra, 2016) in closed form: the point at t on a geodesic.

The geodesic runs from S^-1 to D, the inverse scatter of the similar pairs and the scatter of the
dissimilar ones. Its midpoint minimises tr(M S) + tr(M^-1 D).
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from cvxmetric.formulations.gmml.problem import ScatterProblem
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.solver import Candidate, Request, Solver


@dataclass(frozen=True)
class ClosedForm(Solver):
    """With S = A A', M = A^-T (A' D A)^t A^-1 for each block. At t = 1/2 it solves M S M = D."""

    solves = ScatterProblem

    @property
    def name(self) -> str:
        return "closed-form"

    def iterates(
        self, problem: ScatterProblem, request: Request
    ) -> Generator[Candidate, None, str]:
        metrics = []
        for scatters in problem.scatters:
            checkpoint(20 * len(scatters.A) ** 3)
            left, singular, _ = np.linalg.svd(scatters.A.T @ scatters.B)
            factor = linalg.solve_triangular(scatters.A.T, left * singular**problem.t)
            metrics.append(factor @ factor.T)
        yield Candidate(problem.point(metrics))
        return "rounding limits the closed form: scale the features alike or raise ridge"
