"""EMGMML: GMML on each view, with learned weights."""

from cvxmetric.formulations.emgmml.problem import EMGMMLProblem

__all__ = ["EMGMMLProblem"]
