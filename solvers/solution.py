"""What a solve returns."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, NamedTuple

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
        The solver gave up, diverged or met rounding; `Solution.message` says which. So ends an
        unbounded problem too, and one for which no bound can be proved.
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


class Signed:
    """Figures are always those of a minimisation. This gives a maximum its own sign back."""

    objective: float
    lower_bound: float
    maximised: Any

    @property
    def value(self) -> float:
        """The objective as the user wrote it: `objective`, or minus that in a maximisation."""
        return 0.0 - self.objective if self.maximised else self.objective

    @property
    def bound(self) -> float:
        """What no feasible point can beat: below a minimum, and above a maximum."""
        return 0.0 - self.lower_bound if self.maximised else self.lower_bound

    def __repr__(self) -> str:
        shown = {f.name: getattr(self, f.name) for f in fields(self) if f.repr}  # type: ignore[arg-type]
        if self.maximised:
            del shown["objective"], shown["lower_bound"]
            shown = {"maximised": True, "value": self.value, "bound": self.bound} | shown
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in shown.items())})"


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Signed):
    """The best point of a run, and what is proved about it.

    Attributes
    ----------
    x : point
        In the problem's domain: a matrix that must be PSD is so as an exact rational matrix.
    dual : dual point or None
        A feasible one that proves `lower_bound`, or that no point is feasible.
    objective, lower_bound, gap : float
        Recomputed from the data; gap = (objective - lower_bound) / abs(objective). They are
        those of a minimisation: for a `cvxpy.Maximize`, of minus its objective.
    value, bound : float
        The same in the user's own sign. If `maximised`, no feasible point has more than `bound`.
    maximised : bool
        Whether the problem was given as a maximisation.
    status : Status
        How the run ended.
    solver : str
        With `auto`, those that ran: "interior-point, then pdhg".
    iterations : int
        Of all the solvers that ran.
    seconds : float
        With set-up and judging. A user's solver is not charged for judging, nor is a reference
        where the bound is derived from a conic form.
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
    maximised: bool = field(default=False, repr=False)

    @property
    def converged(self) -> bool:
        """Whether the status is `optimal`, `infeasible` or `stationary`."""
        return self.status in (Status.OPTIMAL, Status.INFEASIBLE, Status.STATIONARY)
