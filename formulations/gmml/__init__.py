"""GMML, at the geodesic's midpoint and elsewhere."""

from cvxmetric.formulations.gmml.problem import GMMLProblem, Scatters, WeightedGMMLProblem

__all__ = ["GMMLProblem", "Scatters", "WeightedGMMLProblem"]
