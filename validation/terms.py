"""Checking a loss or a penalty: its value, prox, conjugate and expression against each other."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, as_count, as_number
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.validation.term_probe import ROUNDING, MethodError, Probe

METHODS = ("value", "prox", "conjugate", "expression")
EXACT = 1e-8  # relative: between two formulas
SOLVED = 1e-5  # relative: between a formula and Clarabel
SIZES = (0.03, 0.3, 1.0, 3.0, 30.0)  # of points and of steps, so that each piece of a prox is met


@dataclass(frozen=True, repr=False)
class TermReport:
    """What `check_term` found. It is true if the term passed.

    Attributes
    ----------
    term : Loss or Penalty
    wrong : dict
        For each of "value", "prox", "conjugate" and "expression" that is wrong, the evidence.
    """

    term: Loss | Penalty
    wrong: dict[str, str]

    @property
    def passed(self) -> bool:
        """Whether nothing was found wrong."""
        return not self.wrong

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [f"{self.term!r}: `{name}` is wrong: {why}" for name, why in self.wrong.items()]
        return "\n".join(lines) or f"{self.term!r}: value, prox, conjugate and expression agree"


def check_term(
    term: Loss | Penalty, shape: tuple[int, int] | None = None, scale: float = 1.0, seed: int = 0
) -> TermReport:
    """Test a term's four methods against each other at random points, and name the wrong one.

    `value`, `prox` and `expression` are compared in pairs, and one that disagrees with both others
    is wrong. `conjugate` is then held to the Fenchel-Young inequality, and to equality at slopes.

    Parameters
    ----------
    term : Loss or Penalty
    shape : pair of int, optional
        Of a penalty's argument. By default its own `shape`, or else 4 x 4.
    scale : float
        The size of a typical entry. Points from 0.03 to 30 times this are tried.
    seed : int
        Of the random points.

    Returns
    -------
    TermReport
    """
    if not isinstance(term, Loss | Penalty):
        raise ValueError(f"expected an object of a Loss or a Penalty class, not {term!r}")
    rng = np.random.default_rng(as_count(seed, "seed", least=0))
    check = _Check(Probe(term, shape), as_number(scale, "scale", positive=True), rng)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return TermReport(term, check.wrong())
        except MethodError as error:
            return TermReport(term, {error.method: str(error)})


class _Check:
    def __init__(self, probe: Probe, scale: float, rng: np.random.Generator) -> None:
        self.probe, self.scale, self.rng = probe, scale, rng
        self.cases = [(probe.point(rng, a * scale), b * scale) for a in SIZES for b in SIZES]

    def wrong(self) -> dict[str, str]:
        probe = self.probe
        disputes = {
            ("value", "expression"): next(self._value_against_expression(), ""),
            ("value", "prox"): next(self._prox_against(probe.value), ""),
            ("prox", "expression"): next(self._prox_against_solver(), ""),
        }
        disputes = {pair: evidence for pair, evidence in disputes.items() if evidence}
        counts = {name: sum(name in pair for pair in disputes) for name in METHODS}
        wrong = {
            name: "; ".join(evidence for pair, evidence in disputes.items() if name in pair)
            for name, count in counts.items()
            if count == max(counts.values()) > 0
        }
        if len(wrong) < 2:  # otherwise there is nothing to hold the conjugate to
            value = probe.declared_value if "value" in wrong else probe.value
            if evidence := next(self._conjugate_against(value, "prox" not in wrong), ""):
                wrong["conjugate"] = evidence
        return wrong or dict(self._false_claims())

    @cached_property
    def _proxes(self) -> list[Array]:
        return [self.probe.prox(v, step) for v, step in self.cases]

    @cached_property
    def _solved(self) -> list[Array | None]:
        return [self.probe.solved_prox(v, step) for v, step in self.cases]

    def _value_against_expression(self) -> Iterator[str]:
        for x in [*(v for v, _ in self.cases), *self._proxes]:
            ours = self.probe.value(x)
            theirs = self.probe.declared_value(x)
            if not _close(ours, theirs, SOLVED if self.probe.has_variables else EXACT):
                yield f"at {_size(x)}, value gives {ours:.9g} and expression {theirs:.9g}"

    def _prox_against(self, value: Callable[[Array], float]) -> Iterator[str]:
        """(v - p) / step must be a subgradient at p."""
        for (v, step), p in zip(self.cases, self._proxes, strict=True):
            here, slope = value(p), (v - p) / step
            rounding = ROUNDING * float(np.sum(v**2)) / step  # of p, times the slope
            if not math.isfinite(here):
                yield f"prox at {_size(v)} gives a point where value is {here}"
            moves = [v - p, p, *(self.probe.point(self.rng, np.abs(v).max()) for _ in range(4))]
            nearby = (p + t * move for move in moves for t in (1e-3, -1e-3, 0.1, -0.1))
            for y in [*nearby, *self._proxes]:
                there = value(y)
                rise = float(np.vdot(slope, y - p))
                noise = abs(here) + abs(there) + np.vdot(np.abs(v) / step, np.abs(y - p))
                if there - here < rise - EXACT * noise - rounding:
                    yield f"prox at {_size(v)} with step {step:g} does not minimise by value"

    def _prox_against_solver(self) -> Iterator[str]:
        """Costs are compared, as they are far more accurate than a solver's point."""
        for (v, step), p, solved in zip(self.cases, self._proxes, self._solved, strict=True):
            if solved is None or np.abs(p - solved).max() <= SOLVED * np.abs(v).max():
                continue
            ours, theirs = (
                step * self.probe.declared_value(y, SOLVED) + np.sum((y - v) ** 2) / 2
                for y in (p, solved)
            )
            if not ours <= theirs + SOLVED / 10 * (abs(theirs) + np.sum(v**2)):
                distance = np.abs(p - solved).max()
                yield f"prox at {_size(v)} with step {step:g} is {distance:.2g} from CVXPY's"

    def _conjugate_against(self, value: Callable[[Array], float], exact: bool) -> Iterator[str]:
        probe, tol = self.probe, 100 * EXACT if exact else 100 * SOLVED
        for (v, step), p in zip(self.cases, self._proxes if exact else self._solved, strict=True):
            if p is None or not math.isfinite(here := value(p)):
                continue
            z = (v - p) / step
            due = float(np.vdot(z, p)) - here
            floor = abs(here) + float(np.sum(v**2)) / step
            # Rounding may put a slope just outside the domain, from where solvers repair it too.
            given = probe.conjugate(probe.nearly(z, tol, np.abs(v).max() / step) if exact else z)
            if (exact or math.isfinite(given)) and not abs(given - due) <= tol * floor:
                yield f"at a slope of {_size(z)} it gives {given:.9g}, where {due:.9g} is due"
            others = [1.01 * z, 3 * z, -z, probe.point(self.rng, np.abs(z).max() or 1.0)]
            for z in others if exact else ():
                for long in (step, 1e4 * step):
                    x = probe.prox(long * z, long)
                    product = float(np.vdot(z, x))
                    cost = value(x)
                    given = probe.conjugate(z)
                    if given < product - cost - tol * (abs(product) + abs(cost) + floor):
                        least = product - cost
                        yield f"at {_size(z)} it gives {given:.9g}, but it is at least {least:.9g}"

    def _false_claims(self) -> Iterator[tuple[str, str]]:
        term, probe = self.probe.term, self.probe
        for (v, step), p in zip(self.cases, self._proxes, strict=True):
            if isinstance(term, Loss):
                if term.one_sided and ((term.value(v) > 0) != (v > 0)).any():
                    yield "one_sided", "the loss is not zero just where r <= 0"
            elif term.entrywise:
                kept = (mask := self.rng.random(v.shape) < 0.7) & (
                    mask.T if term.symmetric else 1
                ) > 0
                if not np.allclose(probe.prox(v * kept, step)[kept], p[kept], EXACT, 0):
                    yield "entrywise", "an entry of the prox depends on other entries"


def _close(a: Any, b: Any, tol: float) -> bool:
    return bool(a == b or abs(a - b) <= tol * min(abs(a), abs(b)) + tol * 1e-4)


def _size(x: Array) -> str:
    return f"entries up to {np.abs(x).max():.2g}"
