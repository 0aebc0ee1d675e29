"""MT-SRML's group lasso."""

from cvxmetric.formulations.group_lasso.problem import GroupLasso

__all__ = ["GroupLasso"]
