"""What a solve returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from cvxmetric.formulations.problem import Dual, Point


class Status(StrEnum):
    """How a run ended. It is recomputed from the data, never taken from a backend."""

    OPTIMAL = "optimal"  # the gap is proved to be within tol
    INFEASIBLE = "infeasible"  # proved, by `Solution.dual`
    STATIONARY = "stationary"  # non-convex problems only
    ITERATION_LIMIT = "iteration_limit"
    TIME_LIMIT = "time_limit"
    STALLED = "stalled"  # the solver gave up or diverged


class Record(NamedTuple):
    """The best objective and bound at one moment of a run."""

    iteration: int
    seconds: float
    objective: float
    lower_bound: float
    gap: float


@dataclass(frozen=True, eq=False)
class Solution:
    """The best point of a run, and what is proved about it."""

    x: Point = field(repr=False)
    dual: Dual | None = field(repr=False)
    objective: float
    lower_bound: float
    gap: float
    status: Status
    solver: str  # with `auto`, those that ran: "interior-point, then pdhg"
    iterations: int
    seconds: float  # set-up included
    build_seconds: float = field(default=0.0, repr=False)
    violation: float = field(default=0.0, repr=False)  # of a hard constraint
    repair: float = field(default=0.0, repr=False)  # how far x was moved into the domain, relative
    message: str = field(default="", repr=False)  # why a run stalled
    history: tuple[Record, ...] = field(default=(), repr=False)
    rounding: float = field(default=0.0, repr=False)

    @property
    def converged(self) -> bool:
        return self.status in (Status.OPTIMAL, Status.INFEASIBLE, Status.STATIONARY)
