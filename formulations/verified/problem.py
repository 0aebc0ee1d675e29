"""A problem whose every figure comes with a bound on its rounding."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable

import numpy as np

from cvxmetric.formulations.frozen import FrozenProblem
from cvxmetric.formulations.problem import ACCURACY, Dual, Evaluation, Point, Problem
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.pairs import ORDINARY, Precision

# An overflow ends as an infinite radius, which no verdict accepts.
quietly = np.errstate(over="ignore", invalid="ignore", divide="ignore", under="ignore")

RESTS_ON = {
    "objective": ["evaluate", "prior_bound", "rescaled", "to_parametric_cvxpy"],
    "violation": ["evaluate", "infeasibility_proof", "rescaled", "to_parametric_cvxpy"],
    "dual_bound": ["proved_bound"],
    "to_cvxpy": ["rescaled", "to_parametric_cvxpy"],
    "from_cvxpy": ["rescaled"],
}


class VerifiedProblem(FrozenProblem):
    """A subclass gives `_enclose` and `_prove`; the methods of `Problem` follow from them.

    Each raises its precision until rounding costs at most `accuracy` of the result, if it can.
    """

    def __init_subclass__(cls) -> None:
        """A user's subclass that changes the mathematics inherits nothing that rests on ours."""
        theirs = (kind for kind in cls.__mro__ if not kind.__module__.startswith("cvxmetric."))
        own = {name for kind in theirs for name in vars(kind)}
        for changed in own & RESTS_ON.keys():
            for name in set(RESTS_ON[changed]) - own:
                setattr(cls, name, vars(Problem)[name])
        changes = sorted(own & {"objective", "violation", "to_cvxpy"})
        if changes and not {"objective", "dual_bound"} <= own:
            cls.refusal = (
                f"{cls.__name__} changes `{changes[0]}`, so the bounds that it inherits may not "
                "hold. Solve cvxmetric.from_cvxpy(problem.to_cvxpy()), use `variant` of the "
                "original problem, or define both `objective` and `dual_bound`"
            )
        elif changes:
            cls.refusal = ""

    @property
    def judging_flops(self) -> float:
        """About what scoring a point and a dual costs, for which a time limit leaves room."""
        return 0.0

    @abstractmethod
    def _enclose(self, x: Point, accuracy: float) -> tuple[Ball, float]:
        """The objective, and an upper bound on the violation."""

    @abstractmethod
    def _prove(self, dual: Dual, accuracy: float) -> tuple[Dual, float]:
        """A feasible dual made from the guess, and its value rounded down."""

    @quietly
    def objective(self, x: Point) -> float:
        return float(self._enclose(x, ACCURACY)[0].mid)

    @quietly
    def violation(self, x: Point) -> float:
        return self._enclose(x, ACCURACY)[1]

    @quietly
    def dual_bound(self, dual: Dual) -> tuple[Dual, float]:
        return self._prove(dual, ACCURACY)

    @quietly
    def evaluate(self, x: Point, accuracy: float = ACCURACY) -> Evaluation:
        objective, violation = self._enclose(x, accuracy)
        rounding = float(objective.rad) if np.isfinite(objective.rad) else np.inf
        value = np.inf if np.isnan(objective.mid) else float(objective.mid)
        return Evaluation(value, violation, rounding)

    @quietly
    def proved_bound(self, dual: Dual, accuracy: float = ACCURACY) -> tuple[Dual, float]:
        return self._prove(dual, accuracy)

    def _tightest(
        self,
        enclose: Callable[[Precision], Ball | None],
        accuracy: float,
        precisions: Iterable[Precision] = Precision,
    ) -> Ball:
        """The first enclosure that is accurate enough, or else the narrowest. None is unbounded."""
        best = Ball(np.float64(np.nan), np.inf)
        for precision in precisions:
            if precision is Precision.EXACT and best.is_within(ORDINARY, self.gap_floor):
                break
            ball = enclose(precision)
            if ball is not None and (ball.rad < best.rad or not np.isfinite(best.rad)):
                best = ball
            if best.is_within(accuracy, self.gap_floor):
                break
        return best
