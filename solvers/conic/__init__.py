"""Solvers of any conic form. The field's own propose first, and the kernel judges them all alike."""

from __future__ import annotations

from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.proof.conic.cones import Kind, side_of
from cvxmetric.solvers.conic.interior_point import ConicInteriorPoint
from cvxmetric.solvers.conic.proposers import Clarabel, Highs
from cvxmetric.solvers.registry import register
from cvxmetric.solvers.solver import Solver

WIDE_SIDE = 25  # Clarabel's work on a PSD cone grows with the sixth power of its side
MOST_SIMPLEX_ENTRIES = 30_000  # beyond this, the simplex method's many steps outweigh their ease


def auto(problem: ConicProblem, tol: float) -> list[Solver]:
    form = problem.form
    widest = side_of(int(form.sizes[form.kinds == Kind.SEMIDEFINITE].max(initial=0)))
    if widest >= WIDE_SIDE:
        return [ConicInteriorPoint()]
    stages: list[Solver] = [Clarabel(), ConicInteriorPoint()]
    if (form.kinds <= Kind.NONNEGATIVE).all():
        stages.insert(0 if form.A.nnz <= MOST_SIMPLEX_ENTRIES else 1, Highs())
    return stages


register(ConicProblem, [ConicInteriorPoint()], auto)
