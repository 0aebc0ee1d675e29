"""Solutions to any number of digits, and proofs of them that need only integer arithmetic."""

from collections.abc import Sequence

from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.group_lasso.problem import GroupLasso, LassoVariant
from cvxmetric.formulations.hinge.metric_step import MetricStep, StepVariant
from cvxmetric.formulations.logdet.problem import LogDetProblem
from cvxmetric.formulations.mmc.problem import MMCProblem
from cvxmetric.formulations.mwh.problem import MWHProblem
from cvxmetric.formulations.problem import Problem
from cvxmetric.formulations.triplets.problem import TripletProblem
from cvxmetric.solvers import (  # noqa: F401  (their stages come first)
    group_lasso,
    hinge,
    logdet,
    mmc,
    mwh,
    variants,
)
from cvxmetric.solvers.conic import central_path  # noqa: F401  (so do that folder's)
from cvxmetric.solvers.exact.solver import HighPrecision
from cvxmetric.solvers.exact.work import is_plain
from cvxmetric.solvers.registry import add_solver, amend_auto
from cvxmetric.solvers.solver import Solver

KINDS = (
    *(MetricStep, GroupLasso, StepVariant, LassoVariant),
    *(TripletProblem, LogDetProblem, MMCProblem, MWHProblem, ConicProblem),
)


def _with_fallback(problem: Problem, stages: Sequence[Solver]) -> Sequence[Solver]:
    """On a small problem, more bits cure a stall far sooner than first-order steps would."""
    if not HighPrecision().accepts(problem):
        return stages
    # PDHG takes seconds to give up, whereas APG soon runs out of patience.
    kept = stages[:1] if is_plain(problem) and isinstance(problem, MetricStep) else stages
    return [*kept, HighPrecision()]


for _kind in KINDS:
    amend_auto(_kind, _with_fallback)
    add_solver(_kind, HighPrecision())
