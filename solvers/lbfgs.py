"""Minimising a smooth function by L-BFGS (Liu and Nocedal, 1989), one step at a time."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.proof.deadline import checkpoint

MEMORY = 10  # pairs of steps and gradient changes: the textbook's choice
PATIENCE = 50  # steps that lower neither the value nor the gradient
MOST_BACKTRACKS = 30  # each at least halves the step
SUFFICIENT_DECREASE = 1e-4  # Armijo's share of what the slope promises
ROUNDING = 1e-13  # of the value: a few hundred units in its last place


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A subclass adds what the caller finds on the way and wants back."""

    x: Any
    value: float  # infinite outside the domain
    gradient: Array


E = TypeVar("E", bound=Evaluation)


class LBFGS:
    """The curvature learned so far. It outlasts a descent, for functions that change little.

    `moved(x, step)` is the point that a step, shaped as the gradient, leads to. `unit` is the
    size of the terms in a value, where they may cancel. `precondition` applies an estimate of the
    inverse Hessian, which the history then corrects.
    """

    def __init__(
        self,
        moved: Callable[[Any, Array], Any] = np.add,
        unit: float = 0.0,
        precondition: Callable[[Array], Array] | None = None,
        rescale: bool = True,
    ) -> None:
        self.moved = moved
        self.unit = unit
        self.precondition = precondition
        self.rescale = rescale
        self.history: deque[tuple[Array, Array, float]] = deque(maxlen=MEMORY)

    def descend(self, evaluate: Callable[[Any], E], x: Any, first_length: float) -> Iterator[E]:
        """Yield the start and each accepted step, for as long as there is progress."""
        start = evaluate(x)
        yield start
        yield from self.descend_from(evaluate, start, first_length)

    def descend_from(
        self, evaluate: Callable[[Any], E], here: E, first_length: float
    ) -> Iterator[E]:
        """`descend` from a point that is evaluated already, and is not yielded."""
        smallest = math.inf
        idle = 0
        while idle < PATIENCE:
            noise = ROUNDING * max(abs(here.value), self.unit)
            direction = self._direction(here.gradient.ravel(), first_length)
            if (found := self._line_search(evaluate, here, direction, noise)) is None:
                self.history.clear()
                return
            step, there = found
            change = (there.gradient - here.gradient).ravel()
            if (curvature := float(step @ change)) > 0:
                self.history.append((step, change, curvature))
            else:
                self.history.clear()  # stale steps would creep through negative curvature
            size = float(np.vdot(there.gradient, there.gradient))
            idle = 0 if size < smallest or there.value < here.value - noise else idle + 1
            smallest = min(smallest, size)
            here = there
            yield here

    def _direction(self, gradient: Array, first_length: float) -> Array:
        """The two-loop recursion (Nocedal, 1980)."""
        if not (self.history or self.precondition):
            return -gradient * first_length / (np.linalg.norm(gradient) or 1.0)
        result = -gradient
        shares = []
        for step, change, curvature in reversed(self.history):
            shares.append(step @ result / curvature)
            result -= shares[-1] * change
        precondition = self.precondition or np.asarray
        result = precondition(result)
        if self.rescale and self.history:
            _, change, curvature = self.history[-1]
            result *= curvature / (change @ precondition(change))
        for (step, change, curvature), share in zip(self.history, reversed(shares), strict=True):
            result += (share - change @ result / curvature) * step
        return result

    def _line_search(
        self, evaluate: Callable[[Any], E], here: E, step: Array, noise: float
    ) -> tuple[Array, E] | None:
        """Backtrack by quadratic interpolation.

        Certificates need a small gradient, which values alone cannot resolve: where they tie to
        rounding, the slopes at both ends give the change (Hager and Zhang, 2005).
        """
        for _ in range(MOST_BACKTRACKS):
            if not (slope := float(step @ here.gradient.ravel())) < 0:
                break
            checkpoint()
            there = evaluate(self.moved(here.x, step.reshape(here.gradient.shape)))
            rise = there.value - here.value
            if abs(rise) < noise:
                rise = (slope + float(step @ there.gradient.ravel())) / 2
            if rise <= SUFFICIENT_DECREASE * slope:
                return step, there
            step = step * max(0.1, -slope / (2 * (rise - slope)))
        return None
