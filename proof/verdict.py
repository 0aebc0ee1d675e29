"""The one verdict: whether proved figures make a point optimal at a tolerance.

The optimum lies between a lower bound, which a dual proves, and an upper bound, which a feasible
point proves. A point passes if its own objective and both bounds all lie within the tolerance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from cvxmetric.proof.ball import UNIT

REPAIR_ALLOWANCE = 10  # times tol: first-order methods stop with eigenvalues this far below zero
NEAR_ZERO = 1e-9  # of a guessed floor: about as near to zero as a float64 solver can prove


class Bound(NamedTuple):
    """A lower bound, and the dual point that proves it."""

    value: float
    dual: Any = None


REFUSED = Bound(-math.inf)


class Ceiling(NamedTuple):
    """The objective of a point that meets the constraints, rounded up."""

    value: float = math.inf
    to_rounding: bool = False  # it meets some linear ones only to the rounding of their data
    at_their_word: bool = False  # it meets those of a user's class only to the tolerance

    @property
    def is_proved(self) -> bool:
        return not (self.to_rounding or self.at_their_word)

    @property
    def upper_bound(self) -> float:
        return self.value if self.is_proved else math.inf


@dataclass(frozen=True)
class Witnessed:
    """A point that may break a constraint, with a witness that a feasible one lies near it."""

    x: Any
    witness: Any


class Floor(NamedTuple):
    """The least number that a gap is relative to, for an optimum that may be zero."""

    size: float = 0.0
    is_guessed: bool = False  # then it counts only until the optimum is shown not to be zero

    def at(self, objective: float, lower: float) -> float:
        """The floor if it decides the gap between these two, and otherwise 0."""
        is_not_zero = max(lower, -objective) > NEAR_ZERO * self.size
        if (self.is_guessed and is_not_zero) or not abs(objective) < self.size:
            return 0.0
        return self.size

    def unit(self, objective: float, lower: float) -> float:
        return self.at(objective, lower) or abs(objective)

    def gap(self, objective: float, lower: float) -> float:
        return (
            relative(objective - lower, self.unit(objective, lower)) if objective != lower else 0.0
        )


def relative(difference: float, unit: float) -> float:
    if difference == 0:
        return 0.0
    return difference / unit if 0 < unit < math.inf else math.copysign(math.inf, difference)


class Outcome(StrEnum):
    # These pass.
    OPTIMAL = "optimal"
    NEARLY_FEASIBLE = "nearly-feasible"  # within tol, but below the optimum by breaking constraints
    STATIONARY = "stationary"
    INFEASIBLE = "infeasible"  # and the answer's own dual proves it
    UNBOUNDED = "unbounded"  # and the answer's own ray proves it
    # These name the fault.
    PROOF = "proof"  # the problem is infeasible or unbounded, but the answer does not show it
    FEASIBILITY = "feasibility"
    DOMAIN = "domain"
    GAP = "gap"
    UPPER = "upper"  # no feasible point is known near enough to the point's objective
    BOUND = "bound"  # the fault is the problem's, not the answer's


@dataclass(frozen=True)
class Figures:
    """All that a verdict rests on."""

    objective: float
    rounding: float  # the exact objective is within this of `objective`
    violation: float  # relative to the constraints' size; zero proves the point feasible
    repair: float  # how far the point was moved into the domain, relatively
    lower: float  # infinite if no point is feasible
    ceiling: Ceiling  # minus infinity if the problem is unbounded
    floor: Floor
    stationarity: float = math.inf
    has_own_proof: bool = True  # of infeasibility or unboundedness

    @property
    def gap(self) -> float:
        return math.inf if self.lower == math.inf else self.floor.gap(self.objective, self.lower)

    @property
    def width(self) -> float:
        """The relative length of the least interval that holds the objective and both bounds."""
        # Each is measured from the objective, so that no rounding is relative to its size.
        above = max(self.rounding, self.ceiling.value - self.objective)
        below = max(self.objective - self.lower, self.rounding if self.violation else 0.0)
        width = relative(above + below, self.floor.unit(self.objective, self.lower))
        is_unknown = any(map(math.isnan, (width, self.objective, self.ceiling.value)))
        return math.inf if is_unknown else width * (1 + 8 * UNIT)

    @property
    def is_contradictory(self) -> bool:
        """Whether a feasible point lies below the lower bound."""
        return self.ceiling.upper_bound < self.lower

    @property
    def is_provisional(self) -> bool:
        """Whether better bounds could still take a pass back."""
        floor = self.floor.at(self.objective, self.lower)
        may_not_be_zero = max(self.ceiling.value, -self.lower) > NEAR_ZERO * floor
        rests_on_a_guess = bool(floor) and self.floor.is_guessed and may_not_be_zero
        return rests_on_a_guess or self.ceiling.at_their_word

    def upholds(self, claim: str, tol: float) -> bool | None:
        """Whether a status that a solver gave this point is proved true or false. None is open."""
        is_infeasible, is_unbounded = self.lower == math.inf, self.ceiling.upper_bound == -math.inf
        has_optimum = self.lower > -math.inf and self.ceiling.upper_bound < math.inf
        match claim.removesuffix("_inaccurate"):
            case "optimal":
                unit = self.floor.unit(self.objective, self.lower)
                error = max(self.lower - self.objective, self.objective - self.ceiling.value)
                is_true = self.outcome(tol) in (Outcome.OPTIMAL, Outcome.NEARLY_FEASIBLE)
                is_false = is_infeasible or is_unbounded or error - self.rounding > tol * unit
            case "infeasible":
                is_true, is_false = is_infeasible, self.ceiling.upper_bound < math.inf
            case "unbounded":
                is_true, is_false = is_unbounded, self.lower > -math.inf
            case "infeasible_or_unbounded":
                is_true, is_false = is_infeasible or is_unbounded, has_optimum
            case _:
                return None
        return is_true if is_true or is_false else None

    def outcome(self, tol: float) -> Outcome:
        if self.is_contradictory:
            return Outcome.BOUND
        if self.lower == math.inf:
            return Outcome.INFEASIBLE if self.has_own_proof else Outcome.PROOF
        if self.ceiling.upper_bound == -math.inf:
            return Outcome.UNBOUNDED if self.has_own_proof else Outcome.PROOF
        if not self.violation <= tol:
            return Outcome.FEASIBILITY
        if not self.repair <= REPAIR_ALLOWANCE * tol:
            return Outcome.DOMAIN
        if self.width <= tol and not self.gap < -tol:
            undercuts = self.gap < 0 and self.violation > 0
            return Outcome.NEARLY_FEASIBLE if undercuts else Outcome.OPTIMAL
        if self.gap < -tol and self.violation:
            return Outcome.FEASIBILITY
        if self.stationarity <= tol:
            return Outcome.STATIONARY
        return Outcome.UPPER if self.violation and self.gap <= tol else Outcome.GAP
