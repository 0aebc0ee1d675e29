"""Random balls with a known member, for the tests of the kernel."""

import numpy as np
from rational_judge import exact

from cvxmetric.proof.ball import Ball


def wild(rng, *shape, decades=8):
    return rng.normal(size=shape) * 10 ** rng.uniform(-decades, decades, size=shape)


def encloses(ball, truth):
    return np.all(abs(exact(ball.mid) - truth) <= exact(ball.radii)) and np.all(
        (exact(ball.lower) <= truth) & (truth <= exact(ball.upper))
    )


def ball_and_corner(rng, *shape, decades=8, unit=1.0):
    mid = unit * wild(rng, *shape, decades=decades)
    ball = Ball(mid, np.abs(mid) * rng.choice([0, 1e-16, 1e-3], size=shape))
    return ball, exact(ball.mid) + exact(ball.rad * rng.choice([-1, 1], size=shape))
