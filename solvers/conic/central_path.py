"""The central path of the homogeneous self-dual embedding (Ye, Todd and Mizuno, 1994).

Each iterate is divided by its tau. So it tends to a solution, or else grows along a ray while
kappa does. The steps are Mehrotra's predictor and corrector.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic.cones.nonsymmetric import Nonsymmetric
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.newton import NewtonSystem

TO_BOUNDARY = 0.95  # of the longest step: the proof needs iterates that stay well inside
SHORTEST_STEP = 1e-3
ACCURACY = 1e-4  # of a Newton step: it leaves this share of the residuals that it should remove
BACKTRACKING = 0.8
LEAST_CENTRALITY = 1e-2  # of an exponential or power cone: its own mu over the mean


class Direction(NamedTuple):
    """The change in the iterate, besides `growth` times the iterate itself."""

    x: Array
    s: Array
    w: Array  # the scaled change in y
    y: Array
    growth: float  # the change in tau
    kappa: float
    reach: float  # the length at which it leaves a cone


@dataclass(frozen=True, eq=False)
class Iterate:
    form: ConicForm
    x: Array
    s: Array
    y: Array
    kappa: float
    tau: float = 1.0  # by which it was divided

    @cached_property
    def primal_residual(self) -> Array:
        return self.form.A @ self.x + self.form.b - self.s

    @cached_property
    def dual_residual(self) -> Array:
        return self.form.transposed @ self.y - self.form.c

    @property
    def gap(self) -> float:
        return float(self.form.c @ self.x + self.form.b @ self.y)

    @property
    def mu(self) -> float:
        return (self.s @ self.y + self.kappa) / (sum(cone.degree for cone in self.form.cones) + 1)

    @property
    def objective(self) -> float:
        return float(self.form.c @ self.x + self.form.offset)

    @cached_property
    def error(self) -> float:
        """About what the gap would be if the residuals were removed."""
        priced = abs(self.primal_residual @ self.y) + abs(self.dual_residual @ self.x)
        return float(self.s @ self.y + priced + self.kappa)

    def moved(self, step: Direction, length: float) -> Iterate:
        growth = 1 + length * step.growth
        share = length / growth
        x, s, y = self.x + share * step.x, self.s + share * step.s, self.y + share * step.y
        kappa = (self.kappa + length * step.kappa) / growth
        return Iterate(self.form, x, s, y, kappa, self.tau * growth)


def follow(form: ConicForm) -> Iterator[Iterate]:
    """Each iterate, until no step can be taken."""
    here = _start(form)
    with suppress(np.linalg.LinAlgError):
        while True:
            yield here
            here = _next(here, NewtonSystem(form, here.s, here.y, pivoting=True))


def _start(form: ConicForm) -> Iterate:
    (rows, columns), y = form.units, form.centre()
    primal = np.abs(form.b * rows).max(initial=0) or 1.0
    dual = np.abs(form.c * columns).max(initial=0) or 1.0
    return Iterate(form, np.zeros(len(form.c)), primal * form.gradient(y), dual * y, primal * dual)


def _next(here: Iterate, system: NewtonSystem) -> Iterate:
    """Written around the iterate itself, so that no right side is much larger than the step."""
    form, point, kappa = here.form, system.point(), here.kappa
    primal, dual = system.scaled(here.primal_residual), here.dual_residual
    along = system.solve(-dual, -primal - 2 * point, ACCURACY)
    slope = form.c @ along.x + form.b @ along.y + here.gap - kappa

    def direction(share: float, target: Array, kappa_target: float) -> Direction:
        """The step that removes this share of the residuals."""
        own = system.solve(-share * dual, target - share * primal, ACCURACY)
        change = form.c @ own.x + form.b @ own.y
        growth = -(share * (here.gap + kappa) + kappa_target + change) / slope
        x, w, y = (part + growth * other for part, other in zip(own, along, strict=True))
        s = np.where(form.equalities, 0.0, form.A @ x + (share + growth) * here.primal_residual)
        kappa_change = kappa_target - kappa * growth
        if not np.isfinite(growth):
            return Direction(x, s, w, y, growth, kappa_change, 0.0)
        slacks, scaled = s + growth * here.s, target - w - growth * point
        reach = min(
            1 / max(-growth, -kappa_change / kappa, 1e-3),
            system.reach(here.s, slacks, scaled, dual=False),
            system.reach(here.y, y + growth * here.y, w + growth * point, dual=True),
        )
        return Direction(x, s, w, y, growth, kappa_change, reach)

    predictor = direction(1.0, -point, -kappa)
    growth, reach = predictor.growth, predictor.reach
    second_order = predictor.s + growth * here.s, predictor.w + growth * point
    sigma = (1 - min(reach, 1.0)) ** 3
    target = system.target(sigma * here.mu, *second_order)
    step = direction(1 - sigma, target, sigma * here.mu - kappa - growth * predictor.kappa)
    length, moved = _searched(here, step)
    # Far from the path, the predictor's second-order term misleads. A pure centring step is the
    # last resort, as it would always be the longest and never reduce a residual.
    for sigma, enough in ((0.5, 0.1), (0.9, 0.02), (1.0, SHORTEST_STEP)):
        if length < enough:
            target = system.target(sigma * here.mu, 0 * point, 0 * point)
            other = _searched(here, direction(1 - sigma, target, sigma * here.mu - kappa))
            length, moved = max((length, moved), other, key=lambda found: found[0])
    if length < SHORTEST_STEP:
        raise np.linalg.LinAlgError("no step can be taken")
    return moved


def _searched(here: Iterate, step: Direction) -> tuple[float, Iterate]:
    length = min(TO_BOUNDARY * step.reach, 1.0)
    while not _is_central(moved := here.moved(step, length)) and length >= SHORTEST_STEP:
        length *= BACKTRACKING
    return length, moved


def _is_central(here: Iterate) -> bool:
    for cone in here.form.cones:
        if isinstance(cone, Nonsymmetric):
            products = cone.gradient(here.y[cone.rows]) * cone.conjugate(here.s[cone.rows])
            if not (LEAST_CENTRALITY * here.mu * products.sum(axis=1) <= 3).all():
                return False
    return True
