"""What the M-step and the group lasso share: their penalties, and the duals Z_j of those."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations.checks import Array, as_floats
from cvxmetric.formulations.problem import Finding, Problem
from cvxmetric.formulations.repairs import largest_share
from cvxmetric.formulations.terms.penalty import Penalty, declared
from cvxmetric.formulations.terms.term import DEFINING, Term
from cvxmetric.formulations.verified_problem import RESTS_ON, VerifiedProblem
from cvxmetric.proof.ball import Ball
from cvxmetric.proof.terms import penalty_violation

if TYPE_CHECKING:
    import cvxpy as cp

NEARLY_ALL = 1 - 1e-12  # a share that leaves room for the rounding of a proof


class Penalised(VerifiedProblem):
    """A paper's problem plus sum_j h_j(x). Each h_j(x) is at least <Z_j, x> - h_j*(Z_j).

    A variant's dual point is a dict: the paper's own dual, and under "penalties" the list of the
    Z_j. The paper's dual alone is taken too.
    """

    penalties: tuple[Penalty, ...] = ()

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The shape of x."""

    @property
    def _is_all_ours(self) -> bool:
        return super()._is_all_ours and all(h.is_ours for h in self.penalties)

    def _checked_penalties(self, penalties: Iterable[Penalty] | Penalty) -> tuple[Penalty, ...]:
        given = penalties if isinstance(penalties, Iterable) else [penalties]
        checked = tuple(as_term(penalty, Penalty, "a penalty") for penalty in given)
        for penalty in checked:
            if penalty.shape not in (None, self.shape):
                raise ValueError(f"{penalty!r} is for shape {penalty.shape}, but x is {self.shape}")
        return checked

    def _split(self, dual: Any, key: str, shape: tuple[int, ...]) -> tuple[Array, list[Array]]:
        parts = dual if isinstance(dual, Mapping) else {key: dual}
        if key not in parts:
            raise ValueError(f"a dual that is a dict must have the key {key!r}")
        given = parts.get("penalties")
        if given is None:
            given = self._zero_duals()
        if len(given) != len(self.penalties):
            raise ValueError(f"the dual needs {len(self.penalties)} matrices, one a penalty")
        Zs = (as_floats(Z, "the dual of a penalty", self.shape) for Z in given)
        admissible = [h.admissible(Z) for h, Z in zip(self.penalties, Zs, strict=True)]
        return as_floats(parts[key], "dual", shape, copy=False), admissible

    def _zero_duals(self) -> list[Array]:
        return [np.zeros(self.shape) for _ in self.penalties]

    def _subgradients(self, x: Array, slope: float) -> list[Array]:
        """From so near x that slopes of the given size move it by a millionth."""
        if not self.penalties:
            return []
        step = 1e-6 * (float(np.abs(x).max()) or 1.0) / (slope or 1.0)
        return [h.subgradient(x, step) for h in self.penalties]

    def _within_penalties(self, x: Array, *domains: Callable[[Array], Array]) -> Array:
        """A point near x where every penalty is finite, in the range of one of these maps."""
        if not penalty_violation(self.penalties, x):
            return x
        moved = x
        for h in self.penalties:
            moved = h.inside(moved) if h.violation(moved) else moved

        def holds(point: Array, t: float) -> bool:
            return not penalty_violation(self.penalties, domains[0](t * point))

        found = []
        for domain in domains:
            point = domain(moved)
            for share in (1.0, NEARLY_ALL):
                if holds(point, share):
                    return domains[0](share * point)
            share = largest_share(partial(holds, point))
            if holds(point, share):
                found.append(domains[0](share * point))
        return min(found, key=lambda y: float(np.abs(y - x).sum()), default=x)

    def _penalty_findings(self, x: Array, Zs: Sequence[Array]) -> list[Finding]:
        return [
            Finding(
                f"penalty {j}",
                float(h.enclosure(x).mid + h.conjugate_ceiling(Ball(Z)) - np.vdot(Z, x)),
                f"its dual is no subgradient of {h!r} at the point",
            )
            for j, (h, Z) in enumerate(zip(self.penalties, Zs, strict=True))
        ]

    @property
    def _declared_penalties(self) -> list[Callable[[Any], tuple[Any, list[Any]]]]:
        return [partial(declared, h) for h in self.penalties]

    def _penalty_duals(self, solved: cp.Problem, first: int) -> list[Array]:
        """From the constraints, numbered from `first`, that give each penalty its copy of x."""
        copies = solved.constraints[first : first + len(self.penalties)]
        return [np.reshape(copy.dual_value, self.shape) for copy in copies]

    def _stored_penalties(self) -> list[dict[str, Any]]:
        return [h.stored() for h in self.penalties]

    def _penalties_repr(self) -> str:
        return "".join(f", {h!r}" for h in self.penalties)


def as_term(term: Any, kind: type[Term], what: str) -> Any:
    """A copy, so that the caller cannot change the problem afterwards."""
    if isinstance(term, type) and issubclass(term, kind):
        raise ValueError(f"{what} must be an object, not a class: write {term.__name__}(...)")
    if not isinstance(term, kind):
        module = "losses" if kind.__name__ == "Loss" else "penalties"
        raise ValueError(
            f"{what} must be one of cvxmetric.{module}, or derive from its {kind.__name__} and "
            f"define {', '.join(sorted(DEFINING))}: got {term!r}"
        )
    return copy.deepcopy(term)


def as_one_each(
    values: ArrayLike | None, name: str, count: int, what: str, infinite: bool = False
) -> Array | None:
    """None, or one number from zero up for each of `count` pairs or rows."""
    if values is None:
        return None
    array = as_floats(values, name, infinite=infinite)
    if array.shape != (count,):
        raise ValueError(f"there are {count} {what}, but {name} has shape {array.shape}")
    if (array < 0).any():
        first = int(np.argmax(array < 0))
        raise ValueError(f"{name} must not be negative: {name}[{first}] is {array[first]:g}")
    return array


def multiplied(old: Array | None, new: Array | None) -> Array | None:
    if old is None or new is None:
        return new if old is None else old
    is_held = np.isinf(old) | np.isinf(new)
    return np.multiply(old, new, out=np.full(len(old), np.inf), where=~is_held)


def power_of_two(size: float) -> float:
    """A unit near this size that changes no digit."""
    return math.ldexp(0.5, math.frexp(size)[1]) if 0 < size < math.inf else 1.0


def require_unchanged(problem: Problem) -> None:
    """A variant is built from the data alone, so it would drop what a subclass has changed."""
    theirs = (
        kind for kind in type(problem).__mro__ if not kind.__module__.startswith("cvxmetric.")
    )
    if changed := sorted({name for kind in theirs for name in vars(kind)} & RESTS_ON.keys()):
        raise ValueError(
            f"{type(problem).__name__} changes `{changed[0]}`, which a variant would drop: "
            "take the variant of the original problem"
        )


def worst(shares: Array) -> tuple[int, ...]:
    order = np.argsort(-shares)[:10]
    return tuple(order[shares[order] > 1e-3 * shares.max()].tolist())
