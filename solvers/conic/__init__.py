"""Solvers of any conic form. The field's own propose first, and the kernel judges all alike."""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.solvers.conic.interior_point import ConicInteriorPoint
from cvxmetric.solvers.conic.proposers import Clarabel, Highs
from cvxmetric.solvers.registry import register
from cvxmetric.solvers.solver import Solver

MOST_PSD_WORK = 2e7  # Clarabel's grows with the cube of each cone's entries; this is a side of 23
MOST_SIMPLEX_ENTRIES = 30_000  # beyond this, the simplex method's many steps outweigh their ease


def auto(problem: ConicProblem, tol: float) -> list[Solver]:
    form = problem.form
    if np.sum(form.sizes[form.kinds == Kind.SEMIDEFINITE] ** 3.0) > MOST_PSD_WORK:
        return [ConicInteriorPoint()]
    stages: list[Solver] = [Clarabel(), ConicInteriorPoint()]
    if (form.kinds <= Kind.NONNEGATIVE).all():
        stages.insert(0 if form.A.nnz <= MOST_SIMPLEX_ENTRIES else 1, Highs())
    return stages


register(ConicProblem, [ConicInteriorPoint()], auto)
