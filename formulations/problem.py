"""What the driver, the certificates and the cross-check need to know about a problem."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, TooLargeError, as_floats
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.verdict import Ceiling, Floor

if TYPE_CHECKING:
    import cvxpy as cp

Point = Any  # an array, a list of blocks, or whatever else a problem optimises over
Dual = Any

ACCURACY = 1e-12  # the share of a figure that rounding may cost, where no tolerance says otherwise
REFERENCE_ENTRY_LIMIT = 30_000_000  # CVXPY and its backends take up to 200 bytes an entry


@dataclass(frozen=True)
class Finding:
    """One optimality condition that a point breaks."""

    condition: str
    size: float  # its part of objective - bound, or the violation itself
    detail: str
    where: tuple[int, ...] = ()  # pairs or rows, worst first

    def __str__(self) -> str:
        worst = f"; worst: {', '.join(map(str, self.where))}" if self.where else ""
        return f"{self.condition} ({self.size:.2g}): {self.detail}{worst}"


class Evaluation(NamedTuple):
    """What a point is worth."""

    objective: float
    violation: float  # never less than the exact one, so zero proves the point feasible
    rounding: float = 0.0  # the exact objective is within this of `objective`

    @property
    @quietly
    def upper(self) -> float:
        """What the exact objective cannot exceed."""
        return float(Ball(self.objective, self.rounding).upper)


@dataclass(frozen=True)
class Rescaled:
    """An equivalent problem in units near 1, and the way back for its (x, dual)."""

    problem: Problem
    restore: Callable[[Point, Dual], tuple[Point, Dual]]


class Defaults(ABC):  # noqa: B024  (`Problem` has the abstract methods)
    """The methods of a problem that few subclasses change. `Problem` has the others."""

    convex: ClassVar[bool] = True
    path_parameter: ClassVar[str | None] = None
    refusal: ClassVar[str] = ""  # why no verdict can be given on problems of this class
    maximised: bool = False
    _explains_points_alone: ClassVar[bool] = False  # whether `explain` takes a dual of None

    # What the driver asks for, in terms of the core

    def evaluate(self: Any, x: Point, accuracy: float = ACCURACY) -> Evaluation:
        """The objective and the violation, as the driver asks for them.

        Override it to state their rounding, which should be at most `accuracy`, relatively.
        """
        return Evaluation(float(self.objective(x)), float(self.violation(x)))

    def proved_bound(self: Any, dual: Dual, accuracy: float = ACCURACY) -> tuple[Dual, float]:
        """`dual_bound`, for which it is enough to lose at most `accuracy` of it to rounding."""
        return self.dual_bound(dual)

    def initial_dual(self: Any) -> Dual | None:
        """The dual guess that a run begins with."""
        return self.dual_from(self.project(self.initial_point()))

    def prior_bound(self) -> float:
        """A lower bound that holds without any dual point."""
        return -math.inf

    def infeasibility_proof(self, dual: Dual) -> Dual | None:
        """A verified proof that no point is feasible, if one can be made from this guess."""
        return None

    def stationarity(self, x: Point) -> float:
        """For a non-convex problem, a relative residual that vanishes at stationary points."""
        return math.inf

    def split_answer(self, answer: Any) -> tuple[Point, Dual | None]:
        """Read what a user's solver gave: x, or the tuple (x, dual)."""
        if isinstance(answer, tuple) and len(answer) == 2:
            return answer
        return answer, None

    def _ceiling(self, x: Point, worth: Evaluation, source: Any) -> Ceiling | None:
        """What x, which was projected from the source, proves from above.

        None if x is not even in the domain. A user's own class is taken at its word.
        """
        return Ceiling(worth.upper, at_their_word=worth.violation != 0)

    @property
    def _is_all_ours(self) -> bool:
        """Whether no figure rests on a user's code, whose rounding is not stated."""
        return False

    @property
    def _posed(self) -> Any:
        """The problem as solvers are given it. Only an adapter has another."""
        return self

    @property
    def _bounded_by(self) -> Any:
        """The problem whose solution proves this one's bounds."""
        return self

    # Units

    @property
    def gap_floor(self) -> float:
        """The unit for an optimum of zero: gap = (objective - bound) / max(|objective|, this)."""
        return 0.0

    def gap_unit(self, objective: float, bound: float) -> float:
        """What the gap between these two is relative to."""
        return max(abs(objective), self.gap_floor)

    def _floor(self, objective: float, bound: float) -> Floor:
        return Floor(self.gap_unit(objective, bound))

    @property
    def point_floor(self) -> float:
        """The same for a point near zero: repair = distance moved / max(|x|, this)."""
        return 0.0

    @property
    def violation_unit(self) -> float:
        """A point counts as feasible when its violation is within tol times this."""
        return 1.0

    def relative_violation(self, x: Point, violation: float) -> float:
        """The violation of x as it is held against tol."""
        return violation / self.violation_unit

    # Reports

    def _multipliers(self, dual: Dual | None) -> list[Any] | None:
        """Those of a CVXPY model's constraints."""
        return None

    def explain(self, x: Point, dual: Dual) -> list[Finding]:
        """The optimality conditions that x breaks, against a feasible dual."""
        return []

    def explain_conflict(self, proof: Dual) -> Finding:
        """The constraints that an `infeasibility_proof` shows to conflict."""
        conflict = self._conflict(proof)
        detail = f"no point is feasible: {len(conflict)} of the constraints conflict"
        return Finding("feasibility", math.inf, detail, conflict[:10])

    def _conflict(self, proof: Dual) -> tuple[int, ...]:
        """Their numbers, heaviest first."""
        weights = flatten(proof)
        return tuple(np.argsort(-weights)[: np.count_nonzero(weights)].tolist())

    def complexity(self, x: Point) -> tuple[str, int]:
        """What a path plots: ("rank", 4) or ("support", 31)."""
        return "support", int(np.count_nonzero(flatten(x)))

    # References, paths and files

    def rescaled(self) -> Rescaled:
        """The problem that conic references are given. The units ignore `path_parameter`."""
        return Rescaled(self._posed, lambda x, dual: (x, dual))

    @property
    def reference_entries(self) -> int:
        """About how many numbers a conic reference must store."""
        return 0

    def at(self, value: float) -> Problem:
        """The same data with `path_parameter` set to this value."""
        raise ValueError(f"{type(self).__name__} has no parameter to vary along a path")

    def to_parametric_cvxpy(self) -> tuple[cp.Problem, cp.Parameter]:
        """`to_cvxpy` with `path_parameter` as a CVXPY parameter, so that it compiles once."""
        raise ValueError(f"{type(self).__name__} has no parameter to vary along a path")

    def arguments(self) -> dict[str, Any]:
        """What `from_arguments` needs to build this problem again. With it, `save` takes it.

        A value is None, a number, text, an array, or a list or dict of values. An array of
        integers with two axes holds row numbers, which a .mat file counts from 1.
        """
        raise ValueError(f"{type(self).__name__} does not define `arguments`")

    @classmethod
    def from_arguments(cls, **arguments: Any) -> Self:
        """The inverse of `arguments`; by default the constructor."""
        return cls(**arguments)


class Problem(Defaults):
    """A minimisation problem whose answers can be checked from its data alone.

    A subclass gives `objective`, `initial_point`, and `to_cvxpy` or `dual_bound` or both. Without
    `dual_bound`, the bounds are derived from the declaration. One with constraints adds `project`
    or `violation`. Everything else has a default.

    Attributes
    ----------
    convex : bool
        If not, a run can end `stationary`, and no conic reference is offered.
    path_parameter : str or None
        The attribute that `solve_path` varies.
    maximised : bool
        Whether `objective` is minus what the user maximises. Results then show both signs.
    gap_floor, point_floor, violation_unit : float
        The units of a gap, a repair and a violation, where the figure itself gives none.

    See Also
    --------
    from_cvxpy : a CVXPY problem, with no class to write.
    """

    @abstractmethod
    def objective(self, x: Point) -> float:
        """The objective at x, unscaled."""

    @abstractmethod
    def initial_point(self) -> Point:
        """A point of the domain, from which solvers may start."""

    def dual_bound(self, dual: Dual) -> tuple[Dual, float]:
        """Repair any dual guess to a feasible one; return it and the lower bound it proves."""
        return None, -math.inf

    def dual_from(self, x: Point) -> Dual | None:
        """A cheap dual guess from the optimality conditions at x."""
        return None

    def project(self, x: Point) -> Point:
        """Check x and return the nearest point of the domain (the PSD cone, say)."""
        return as_floats(x, "x", shape=np.shape(self.initial_point()))

    def violation(self, x: Point) -> float:
        """How far x breaks the hard constraints that `project` does not enforce."""
        return 0.0

    def to_cvxpy(self) -> cp.Problem:
        """A fresh CVXPY declaration with named variables."""
        raise ValueError(f"{type(self).__name__} has no CVXPY declaration")

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Point | None, Dual | None]:
        """Read (x, dual) from the solved declaration: by default its variables, and no dual.

        Several variables make a dict by name.
        """
        values = {variable.name(): variable.value for variable in solved.variables()}
        if len(values) == 1:
            return values.popitem()[1], None
        return None if any(value is None for value in values.values()) else values, None


def flatten(x: Point) -> Array:
    """All numbers of a point, however it is nested, as one vector."""
    if isinstance(x, dict):
        x = [x[name] for name in sorted(x, key=str)]
    if isinstance(x, list | tuple):
        return np.concatenate([np.empty(0), *(flatten(part) for part in x)])
    x = np.asarray(x.toarray() if sparse.issparse(x) else x)
    return flatten([x.real, x.imag]) if np.iscomplexobj(x) else np.asarray(x, np.float64).ravel()


def refuse_large_reference(problem: Problem, remedy: str = "use one of our own solvers") -> None:
    """Stop a CVXPY declaration that would not fit, before it takes any memory."""
    if problem.reference_entries > REFERENCE_ENTRY_LIMIT:
        raise TooLargeError(
            f"this {type(problem).__name__} is too large for a conic reference "
            f"({problem.reference_entries:,} entries; the limit is {REFERENCE_ENTRY_LIMIT:,}): "
            + remedy
        )
