"""What a solve returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from cvxmetric.formulations.problem import Dual, Point


class Status(StrEnum):
    """How a run ended. It is recomputed from the data, never taken from a backend.

    Attributes
    ----------
    OPTIMAL
        The gap is proved to be within `tol`, rounding included, and is not negative.
    INFEASIBLE
        `Solution.dual` proves that no point meets the constraints.
    STATIONARY
        The problem is not convex, and its stationarity measure is within `tol`.
    ITERATION_LIMIT, TIME_LIMIT
        The limit came first.
    STALLED
        The solver gave up, diverged or met rounding; `Solution.message` says which.
    """

    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"
    STATIONARY = "stationary"
    ITERATION_LIMIT = "iteration_limit"
    TIME_LIMIT = "time_limit"
    STALLED = "stalled"


class TracePoint(NamedTuple):
    """One judged iterate as the solver gave it, whether or not it was the best so far."""

    iteration: int
    seconds: float
    passes: float  # over the data; NaN where the solver does not count them
    objective: float


class Record(NamedTuple):
    """The best objective and bound at one moment of a run."""

    iteration: int
    seconds: float
    objective: float
    lower_bound: float
    gap: float


@dataclass(frozen=True, eq=False)
class Solution:
    """The best point of a run, and what is proved about it.

    Attributes
    ----------
    x : point
        In the problem's domain: a matrix that must be PSD is so as an exact rational matrix.
    dual : dual point or None
        A feasible one that proves `lower_bound`, or that no point is feasible.
    objective, lower_bound, gap : float
        Recomputed from the data; gap = (objective - lower_bound) / abs(objective).
    status : Status
    solver : str
        With `auto`, those that ran: "interior-point, then pdhg".
    iterations : int
    seconds : float
        With set-up and judging, except that a user's solver is not charged for judging.
    build_seconds, judging_seconds : float
        The time for set-up, and for scoring iterates and finding bounds to hold them against.
    violation : float
        An upper bound on that of the hard constraints. Zero proves `x` feasible.
    repair : float
        How far the solver's point was moved to give `x`, relative to its size.
    message : str
        Why a run stalled.
    history : tuple of Record
        (iteration, seconds, objective, lower_bound, gap): the best so far at each judged iterate.
    trace : tuple of TracePoint
        (iteration, seconds, passes, objective) of those iterates themselves.
    rounding : float
        The exact objective of `x` is within this of `objective`.
    faults : tuple of str
        What the run showed to be wrong with the problem's own methods.
    """

    x: Point = field(repr=False)
    dual: Dual | None = field(repr=False)
    objective: float
    lower_bound: float
    gap: float
    status: Status
    solver: str
    iterations: int
    seconds: float
    build_seconds: float = field(default=0.0, repr=False)
    violation: float = field(default=0.0, repr=False)
    repair: float = field(default=0.0, repr=False)
    message: str = field(default="", repr=False)
    history: tuple[Record, ...] = field(default=(), repr=False)
    rounding: float = field(default=0.0, repr=False)
    judging_seconds: float = field(default=0.0, repr=False)
    faults: tuple[str, ...] = field(default=(), repr=False)
    trace: tuple[TracePoint, ...] = field(default=(), repr=False)

    @property
    def converged(self) -> bool:
        """Whether the status is `optimal`, `infeasible` or `stationary`."""
        return self.status in (Status.OPTIMAL, Status.INFEASIBLE, Status.STATIONARY)
