"""Solvers of MT-SRML's group lasso."""

from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.solvers.group_lasso.apg import APG
from cvxmetric.solvers.group_lasso.newton import Newton
from cvxmetric.solvers.registry import register
from cvxmetric.solvers.solver import Solver


def _auto(problem: GroupLasso, tol: float) -> tuple[Solver, ...]:
    """Newton is the faster at every size and tolerance, until its support outgrows memory."""
    return Newton(), APG(patience=500)


register(GroupLasso, [APG(), Newton()], _auto)
