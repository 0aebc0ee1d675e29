"""All of HM3L, which is not convex."""

from cvxmetric.formulations.hierarchical.problem import HierarchicalMetric

__all__ = ["HierarchicalMetric"]
