"""Losses for `MetricStep.variant`, each a function of a pair's excess r = y (dist - b)."""

from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.terms.losses import Hinge, Huber, Logistic, SquaredHinge

__all__ = ["Hinge", "Huber", "Logistic", "Loss", "SquaredHinge"]
