"""Penalties and constraints for `MetricStep.variant` and `GroupLasso.variant`."""

from cvxmetric.formulations.terms.caps import DiagonalCap, SpectralCap
from cvxmetric.formulations.terms.penalties import L1, Frobenius, RowNorms
from cvxmetric.formulations.terms.penalty import Penalty

__all__ = ["L1", "DiagonalCap", "Frobenius", "Penalty", "RowNorms", "SpectralCap"]
