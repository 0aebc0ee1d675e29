"""Solvers of the variants. Both see a variant as one sum of terms, each known by its prox."""

from cvxmetric.formulations.group_lasso.problem import LassoVariant
from cvxmetric.formulations.hinge.metric_step import StepVariant
from cvxmetric.formulations.penalised import Penalised
from cvxmetric.formulations.problem import REFERENCE_ENTRY_LIMIT
from cvxmetric.solvers.group_lasso.newton import Newton
from cvxmetric.solvers.hinge.interior_point import InteriorPoint
from cvxmetric.solvers.hinge.space import is_plain
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.registry import register
from cvxmetric.solvers.solver import Solver
from cvxmetric.solvers.variants.newton import SemismoothNewton
from cvxmetric.solvers.variants.pdhg import CompositePDHG

QUICK_REFERENCE = REFERENCE_ENTRY_LIMIT // 100  # entries that Clarabel handles in a few seconds


def _auto(problem: Penalised, tol: float) -> list[Solver]:
    """Newton, after the paper's own solver if that applies. Clarabel minds bad scaling least."""
    small = problem.reference_entries <= QUICK_REFERENCE
    fallback = Reference("clarabel") if small else CompositePDHG(patience=2000)
    stages: list[Solver] = [SemismoothNewton(), fallback]
    if isinstance(problem, StepVariant) and is_plain(problem):
        return [InteriorPoint(), *stages]
    if isinstance(problem, LassoVariant) and problem._is_plain:
        return [Newton(), *stages]
    return stages


for _kind in (StepVariant, LassoVariant):
    register(_kind, [CompositePDHG(), SemismoothNewton()], _auto)
