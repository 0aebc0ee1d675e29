"""Exact solutions, and exact proofs of anyone's answer."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR
from fractions import Fraction
from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike, NDArray

from cvxmetric.formulations.checks import Array, as_count, as_number
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.proof import checker
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact import rounding
from cvxmetric.solvers.exact.answers import enclose_answer
from cvxmetric.solvers.exact.enclosure import Enclosure
from cvxmetric.solvers.exact.optimum import enclose, exactly
from cvxmetric.solvers.exact.step import Factored
from cvxmetric.validation.files import PathLike, require_writable
from cvxmetric.validation.proofs.document import document_text
from cvxmetric.validation.tables import write_text

MOST_DIGITS = 10_000
SHOWN_DIGITS = 60  # in a repr


@dataclass(frozen=True, eq=False)
class Proof:
    """lower <= optimum <= upper, with the point and the dual that show it, in exact numbers.

    The problem's floats are read as the rationals that they are.

    Attributes
    ----------
    problem : MetricStep or GroupLasso
    """

    problem: MetricStep | GroupLasso
    _enclosure: Enclosure

    @property
    def lower(self) -> Fraction | float:
        """The dual's value, a Fraction. It is `math.inf` if no point is feasible."""
        return self._enclosure.lower.value

    @property
    def upper(self) -> Fraction | float:
        """The point's objective, a Fraction. It is `math.inf` if there is no feasible point."""
        return self._enclosure.upper.value

    @property
    def infeasible(self) -> bool:
        """Whether the dual proves that no point meets the constraints of eq. 3."""
        return self._enclosure.infeasible

    @property
    def gap(self) -> float:
        """(upper - lower) / upper: 0 if infeasibility is proved, and 1 without a feasible point."""
        return float(self._gap)

    @property
    def _gap(self) -> Fraction:
        if self.lower == self.upper:
            return Fraction(0)
        return Fraction(1) if self.upper == math.inf else 1 - Fraction(self.lower / self.upper)

    @property
    def digits(self) -> int | float:
        """The largest n with gap <= 10^-n. It is `math.inf` if the bounds are equal."""
        if not (gap := self._gap):
            return math.inf
        return len(str(exact.rational(1 / gap).floor())) - 1

    @cached_property
    def exact_x(self) -> NDArray[Any] | None:
        """The feasible point whose objective is `upper`, as an array of Fractions."""
        return None if self._point is None else exact.fractions(self._point)

    @cached_property
    def x(self) -> Array | None:
        """That point in float64; a matrix M stays exactly PSD. None if there is no point."""
        if self._point is None:
            return None
        is_matrix = isinstance(self.problem, MetricStep)
        return rounding.psd_floats(self._point) if is_matrix else exact.floats(self._point)

    @cached_property
    def _point(self) -> exact.Exact | None:
        point = self._enclosure.upper.witness
        return point and (point.matrix if isinstance(point, Factored) else point.A)

    @cached_property
    def exact_dual(self) -> NDArray[Any]:
        """The feasible dual whose value is `lower`, or the proof of infeasibility, in Fractions."""
        return exact.fractions(self._enclosure.lower.witness)

    @cached_property
    def dual(self) -> Array:
        """That dual in float64."""
        return exact.floats(self._enclosure.lower.witness)

    def decimals(self, digits: int) -> tuple[str, str]:
        """The two bounds with this many significant digits, rounded outwards."""
        digits = as_count(digits, "digits")
        lower = checker.shown(self.lower, digits, ROUND_FLOOR)
        return lower, checker.shown(self.upper, digits, ROUND_CEILING)

    def save(self, path: PathLike) -> None:
        """Write the proof file, with the problem's data, that `cvxmetric verify` checks."""
        require_writable(path)
        write_text(path, document_text(self.problem, self._enclosure))

    def __repr__(self) -> str:
        claim = " <= optimum <= ".join(self.decimals(int(min(self.digits + 3, SHOWN_DIGITS))))
        return f"Proof({self.problem!r}: {'no point is feasible' if self.infeasible else claim})"


def solve_exactly(
    problem: MetricStep | GroupLasso, digits: int = 30, *, max_time: float | None = None
) -> Proof:
    """Enclose the optimum between two fractions that agree to this many digits.

    A float64 answer is refined by Newton steps with exact residuals. Where that fails, as at a
    degenerate optimum, an interior-point method runs in multi-precision arithmetic. Either way
    the bounds are the exact values of a feasible point and a feasible dual.

    Parameters
    ----------
    problem : MetricStep or GroupLasso
    digits : int
        Up to 10,000. The aim is upper - lower <= lower / 10^digits.
    max_time : float, optional
        Seconds for the search. The step under way and one exact evaluation come on top.

    Returns
    -------
    Proof
        Of the enclosure, or of infeasibility.

    Warns
    -----
    ConvergenceWarning
        If the digits were not reached. The enclosure is true all the same.
    """
    bits = bits_for(digits)
    seconds = math.inf if max_time is None else as_number(max_time, "max_time", most=math.inf)
    proof = Proof(problem, enclose(exactly(problem), bits, seconds))
    if proof.digits < digits:
        from sklearn.exceptions import ConvergenceWarning

        lower, upper = proof.decimals(int(proof.digits) + 3)
        width = checker.shown(proof._gap, 2, ROUND_CEILING)
        warnings.warn(
            f"solve_exactly reached {proof.digits} of {digits} digits: the optimum lies in "
            f"[{lower}, {upper}], a relative width of {width}",
            ConvergenceWarning,
            stacklevel=2,
        )
    return proof


def prove(problem: MetricStep | GroupLasso, x: ArrayLike, dual: ArrayLike | None = None) -> Proof:
    """Enclose the optimum between the exact values of anyone's point and dual.

    Parameters
    ----------
    problem : MetricStep or GroupLasso
    x : array of floats or of Fractions
        A matrix that is not PSD is moved into the cone. One that breaks a constraint of eq. 3 by
        up to 1e-4 beta is moved inside, if there is an inside; otherwise `upper` is infinite.
    dual : array of floats or of Fractions, optional
        Any guess, which is clipped and scaled until it is feasible. Without it, the problem is
        solved for a bound, so that the gap is x's true error.

    Returns
    -------
    Proof
        Its `x` is the point after any such move.
    """
    return Proof(problem, enclose_answer(exactly(problem), x, dual))


def bits_for(digits: int) -> int:
    """Enough that both bounds, rounded to this many digits, nearly always print alike."""
    if as_count(digits, "digits") > MOST_DIGITS:
        raise ValueError(f"digits must be at most {MOST_DIGITS:,}, not {digits}")
    return math.ceil((int(digits) + 2) * math.log2(10))
