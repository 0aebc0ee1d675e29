"""What a solve returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, NamedTuple

from cvxmetric.formulations.problem import Dual, Point


class Status(StrEnum):
    """How a run ended. It is recomputed from the data, never taken from a backend.

    Attributes
    ----------
    OPTIMAL
        The objective and both bounds are proved to lie within `tol`, rounding included.
    INFEASIBLE
        `Solution.dual` proves that no point meets the constraints.
    UNBOUNDED
        A point is feasible, and the objective improves without limit along `Solution.ray`.
    STATIONARY
        The problem is not convex, and its stationarity measure is within `tol`.
    ITERATION_LIMIT, TIME_LIMIT
        The limit came first.
    STALLED
        The solver gave up, diverged or met rounding; `Solution.message` says which. So ends a
        problem for which no bound can be proved.
    """

    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"
    STATIONARY = "stationary"
    ITERATION_LIMIT = "iteration_limit"
    TIME_LIMIT = "time_limit"
    STALLED = "stalled"
    UNBOUNDED = "unbounded"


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
    upper_bound: Any
    to_rounding: Any
    floor: Any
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
        shown = {f.name: repr(getattr(self, f.name)) for f in fields(self) if f.repr}  # type: ignore[arg-type]
        del shown["objective"], shown["lower_bound"]
        names = ["maximised", "value", "bound"] if self.maximised else ["objective", "lower_bound"]
        names += [] if self.maximised else ["upper_bound"]
        shown = {name: repr(getattr(self, name)) for name in names} | shown
        notes = [f"floor={self.floor!r}"] * bool(self.floor) + ["to rounding"] * self.to_rounding
        parts = [*(f"{name}={text}" for name, text in shown.items()), *notes]
        return f"{type(self).__name__}({', '.join(parts)})"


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
    upper_bound : float
        Proved by a feasible point, which need not be `x`. Infinite if none is known.
    to_rounding, upper_to_rounding : bool and float
        Whether linear constraints can be met only to within the rounding of their data, and the
        objective of such a point. `upper_bound` is then infinite.
    floor : float
        What the gap is relative to, if the objective is too near zero for that; otherwise 0.
    multipliers : list or None
        Of a CVXPY model: one for each constraint, with the shape and sign of its `dual_value`.
    conflict : tuple of int
        If `infeasible`: the numbers of the constraints, or of the pairs, that the proof uses.
        `message` names those of a CVXPY model.
    ray : point or None
        If `unbounded`: a direction that keeps the constraints, shaped like `x`.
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
        With set-up and judging. Judging is left out in cross-checks and sweeps, for a user's
        solver, and for a backend on a CVXPY model.
    build_seconds, judging_seconds : float
        The time for set-up, and for scoring iterates and finding bounds to hold them against.
    violation : float
        An upper bound on that of the hard constraints. Zero proves `x` feasible.
    repair : float
        How far the solver's point was moved to give `x`, relative to its size.
    message : str
        Why a run stalled, or which constraints conflict.
    history : tuple of Record
        (iteration, seconds, objective, lower_bound, gap): the best so far at each judged iterate.
    trace : tuple of TracePoint
        (iteration, seconds, passes, objective) of those iterates themselves.
    rounding : float
        The exact objective of `x` is within this of `objective`.
    claim : str
        The status that a conic reference gave its own answer. No verdict rests on it.
    diverged : bool
        Whether the solver's iterates grew without limit.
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
    upper_bound: float = field(default=math.inf, repr=False)
    upper_to_rounding: float = field(default=math.inf, repr=False)
    floor: float = field(default=0.0, repr=False)
    multipliers: list[Any] | None = field(default=None, repr=False)
    ray: Point | None = field(default=None, repr=False)
    diverged: bool = field(default=False, repr=False)
    claim: str = field(default="", repr=False)
    conflict: tuple[int, ...] = field(default=(), repr=False)

    @property
    def to_rounding(self) -> bool:
        """Whether linear constraints can be met only to within the rounding of their data."""
        return self.upper_to_rounding < math.inf

    @property
    def converged(self) -> bool:
        """Whether the status is `optimal`, `infeasible`, `unbounded` or `stationary`."""
        return self.status not in (Status.ITERATION_LIMIT, Status.TIME_LIMIT, Status.STALLED)
