"""A loss with its kinks rounded, for solvers that need a gradient."""

from __future__ import annotations

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.logdet.pair_losses import MarginLoss, PairLoss


def smoothed(loss: PairLoss, distances: Array, centre: Array, width: float) -> tuple[float, Array]:
    """The total loss and its slopes. A hinge becomes its augmented Lagrangian about the
    multipliers `centre`, whose slope turns within `width` thresholds of the kink.
    """
    if not isinstance(loss, MarginLoss):
        return float(loss.values(distances).sum()), loss.slopes(distances)
    excess, before = loss.arguments(distances), loss.labels * centre
    stiffness = loss.weight / (width * loss.threshold)
    a = np.clip(before + stiffness * excess, 0, loss.weight)
    return float(a @ excess - np.sum((a - before) ** 2) / (2 * stiffness)), loss.labels * a
