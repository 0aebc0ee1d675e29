"""The M-step and the group lasso with other losses, penalties and weights."""

from cvxmetric.formulations.variants.lasso import LassoVariant
from cvxmetric.formulations.variants.step import StepVariant

__all__ = ["LassoVariant", "StepVariant"]
