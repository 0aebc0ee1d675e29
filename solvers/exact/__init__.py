"""Solutions to any number of digits, and proofs of them that need only integer arithmetic."""

from collections.abc import Sequence

from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers import group_lasso, hinge  # noqa: F401  (their stages come first)
from cvxmetric.solvers.exact.solver import HighPrecision
from cvxmetric.solvers.registry import add_solver, amend_auto
from cvxmetric.solvers.solver import Solver


def _with_fallback(problem: Problem, stages: Sequence[Solver]) -> Sequence[Solver]:
    """On a small problem, more bits cure a stall far sooner than first-order steps would."""
    if not HighPrecision().accepts(problem):
        return stages
    # PDHG takes seconds to give up, whereas APG soon runs out of patience.
    kept = stages[:1] if isinstance(problem, MetricStep) else stages
    return [*kept, HighPrecision()]


for _kind in (MetricStep, GroupLasso):
    amend_auto(_kind, _with_fallback)
    add_solver(_kind, HighPrecision())
