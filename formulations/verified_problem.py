"""What all of our own problems share: fixed data, and figures that come from the kernel."""

from __future__ import annotations

import copy
import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from cvxmetric.formulations.checks import fractions_in
from cvxmetric.formulations.problem import ACCURACY, Dual, Evaluation, Point, Problem
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.pairs import ORDINARY, Precision
from cvxmetric.proof.verdict import Ceiling, Witnessed

RESTS_ON = {
    "objective": ["evaluate", "prior_bound", "rescaled", "to_parametric_cvxpy"],
    "violation": ["evaluate", "infeasibility_proof", "rescaled", "to_parametric_cvxpy"],
    "dual_bound": ["proved_bound"],
    "to_cvxpy": ["rescaled", "to_parametric_cvxpy"],
    "from_cvxpy": ["rescaled"],
}


class FrozenProblem(Problem):
    """Attributes are set once, and arrays stay read-only after pickling."""

    _fractions: Mapping[str, Any] = {}  # by attribute, as `fractions_in` gives them

    def _keeping_fractions(self, base: Any = None, **given: Any) -> Self:
        """Note the Fractions among a constructor's arguments, and `base`'s, for exact solutions."""
        found = {name: fractions_in(value) for name, value in given.items() if value is not None}
        kept = {**(self if base is None else base)._fractions, **found}
        kept = {name: value for name, value in kept.items() if value is not None}
        if kept or self._fractions:
            self._set(_fractions=kept)
        return self

    def _set(self, **values: Any) -> None:
        self.__dict__.update(values)

    def _with(self, **changes: Any) -> Self:
        """A copy of the same class, whatever its constructor takes. The changes are not checked."""
        twin = copy.copy(self)
        twin._set(**changes)
        return twin

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable: build a new one")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable: build a new one")

    def __getstate__(self) -> dict[str, Any]:
        return self._without_caches(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**self._without_caches(state))  # an older release pickled its own
        for value in vars(self).values():
            for part in value if isinstance(value, tuple) else (value,):
                if isinstance(part, np.ndarray):
                    part.flags.writeable = False

    @classmethod
    def _without_caches(cls, state: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in state.items()
            if not isinstance(getattr(cls, name, None), cached_property)
        }

    def arguments(self) -> dict[str, Any]:
        if not type(self).__module__.startswith("cvxmetric."):
            return super().arguments()  # a subclass may hold more than its constructor shows
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}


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
                setattr(cls, name, getattr(Problem, name))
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

    def _is_in_domain(self, x: Point, source: Any) -> bool:
        """Whether the kernel proves it, for an x that `project` made from the source."""
        return True

    def _ceiling_near(self, x: Point, violation: float, witness: Any) -> Ceiling:
        """What a witness proves of a feasible point near an x that breaks a constraint."""
        return Ceiling()

    @quietly
    def _ceiling(self, x: Point, worth: Evaluation, source: Any) -> Ceiling | None:
        if type(self).evaluate is Problem.evaluate:
            return super()._ceiling(x, worth, source)
        if not self._is_in_domain(x, source):
            return None
        if worth.violation == 0:
            return Ceiling(worth.upper)
        witness = source.witness if isinstance(source, Witnessed) else None
        return self._ceiling_near(x, worth.violation, witness)

    @property
    def _is_all_ours(self) -> bool:
        kind = type(self)
        return (
            Problem.evaluate is not kind.evaluate and Problem.proved_bound is not kind.proved_bound
        )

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
