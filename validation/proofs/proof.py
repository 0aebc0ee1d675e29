"""Exact solutions, and exact proofs of anyone's answer."""

from __future__ import annotations

import math
import time
import warnings
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR
from fractions import Fraction
from functools import cached_property
from typing import Any

from cvxmetric.formulations.checks import Array, as_count, as_number
from cvxmetric.formulations.conic.entry import named_point
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.proof import checker
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact import conic, rounding
from cvxmetric.solvers.exact.answers import enclose_answer
from cvxmetric.solvers.exact.data import require_reading
from cvxmetric.solvers.exact.enclosure import Enclosure
from cvxmetric.solvers.exact.model import ExactModel
from cvxmetric.solvers.exact.optimum import closed, enclose, exactly
from cvxmetric.solvers.exact.step import Factored
from cvxmetric.solvers.exact.work import is_plain
from cvxmetric.validation.files import PathLike, require_writable
from cvxmetric.validation.proofs.document import conic_document, document_text, paper_document
from cvxmetric.validation.tables import write_text

MOST_DIGITS = 10_000
SHOWN_DIGITS = 60  # in a repr


@dataclass(frozen=True, eq=False)
class Proof:
    """lower <= optimum <= upper, with the point and the dual that show it, in exact numbers.

    The bounds are in the problem's own terms: of a maximisation, they enclose the maximum.

    Attributes
    ----------
    problem : Problem or cvxpy.Problem
    constants : {"float", "written"}
        How the problem's floats were read: as the rationals that they are, or as they print.
    """

    problem: Any
    _enclosure: Enclosure  # of a minimisation
    constants: str = "float"

    @property
    def maximised(self) -> bool:
        """Whether the problem is a maximisation, so that the point gives `lower`."""
        return False

    @property
    def lower(self) -> Fraction | float:
        """A Fraction that is at most the optimum, or an infinity."""
        return -self._enclosure.upper.value if self.maximised else self._enclosure.lower.value

    @property
    def upper(self) -> Fraction | float:
        """A Fraction that is at least the optimum, or an infinity."""
        return -self._enclosure.lower.value if self.maximised else self._enclosure.upper.value

    @property
    def value(self) -> Fraction | None:
        """The optimum, if both bounds are the same Fraction."""
        is_exact = isinstance(self.lower, Fraction) and self.lower == self.upper
        return Fraction(self.lower) if is_exact else None

    @property
    def infeasible(self) -> bool:
        """Whether the dual proves that no point meets the constraints."""
        return self._enclosure.infeasible

    @property
    def unbounded(self) -> bool:
        """Whether a feasible point and a ray prove that the objective has no bound."""
        return self._enclosure.upper.value == -math.inf

    @property
    def gap(self) -> float:
        """upper - lower, over the larger in size. It is 1 if only one of them is finite."""
        return float(self._gap)

    @property
    def _gap(self) -> Fraction:
        lower, upper = self.lower, self.upper
        if lower == upper:
            return Fraction(0)
        if isinstance(lower, float) or isinstance(upper, float):
            return Fraction(1)
        return min((upper - lower) / max(abs(lower), abs(upper)), Fraction(1))

    @property
    def digits(self) -> int | float:
        """The largest n with gap <= 10^-n. It is `math.inf` if the bounds are equal."""
        if not (gap := self._gap):
            return math.inf
        return len(str(exact.rational(1 / gap).floor())) - 1

    @cached_property
    def exact_x(self) -> Any:
        """The feasible point that proves its bound, in Fractions. None if there is no point."""
        return None if self._point is None else exact.fractions(self._point)

    @cached_property
    def x(self) -> Any:
        """That point in float64. A plain M-step's M stays exactly PSD."""
        if self._point is None:
            return None
        is_matrix = isinstance(self.problem, MetricStep)
        return rounding.psd_floats(self._point) if is_matrix else exact.floats(self._point)

    @cached_property
    def _point(self) -> Any:
        point = self._enclosure.upper.witness
        return point and (point.matrix if isinstance(point, Factored) else point.A)

    @property
    def ray(self) -> Any:
        """If unbounded: a direction in Fractions, shaped like x."""
        return None

    @cached_property
    def exact_dual(self) -> Any:
        """The feasible dual, or the proof of infeasibility, in Fractions. None if there is none.

        But for a plain M-step or group lasso, it has one multiplier for each row of the conic form.
        """
        dual = self._enclosure.lower.witness
        return None if dual is None else exact.fractions(dual)

    @cached_property
    def dual(self) -> Array | None:
        """That dual in float64."""
        return None if self.exact_dual is None else exact.floats(self.exact_dual)

    @property
    def multipliers(self) -> list[Any] | None:
        """Of a CVXPY model: that dual by constraint, in Fractions, with CVXPY's shape and sign."""
        return None

    def decimals(self, digits: int) -> tuple[str, str]:
        """The two bounds with this many significant digits, rounded outwards."""
        digits = as_count(digits, "digits")
        lower = checker.shown(self.lower, digits, ROUND_FLOOR)
        return lower, checker.shown(self.upper, digits, ROUND_CEILING)

    def save(self, path: PathLike) -> None:
        """Write the proof file, with the problem's data, that `cvxmetric verify` checks."""
        require_writable(path)
        write_text(path, document_text(self._document(), self._name))

    def _to_dict(self, digits: int) -> dict[str, Any]:
        """The numbers are text, as JSON's own would lose digits."""
        lower, upper = self.decimals(digits + 2)
        return {
            "lower": lower,
            "upper": upper,
            "value": None if self.value is None else str(exact.rational(self.value)),
            "digits": min(self.digits, digits),
            "infeasible": self.infeasible,
            "unbounded": self.unbounded,
            "constants": self.constants,
        }

    def _document(self) -> dict[str, Any]:
        return paper_document(self.problem, self.constants, self._enclosure)

    @property
    def _name(self) -> str:
        return repr(self.problem)

    @property
    def _claim(self) -> str:
        if self.infeasible or self.unbounded:
            return "no point is feasible" if self.infeasible else "the objective is unbounded"
        if self.value is not None and len(text := str(exact.rational(self.value))) <= SHOWN_DIGITS:
            return f"optimum = {text}"
        return " <= optimum <= ".join(self.decimals(int(min(self.digits + 3, SHOWN_DIGITS))))

    def __repr__(self) -> str:
        reading = "as written" if self.constants == "written" else "as floats"
        return f"Proof({self._name}, constants {reading}: {self._claim})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _ConicProof(Proof):
    _model: ExactModel

    @property
    def maximised(self) -> bool:
        return self._model.conic.maximised

    @cached_property
    def _point(self) -> Any:
        point = self._enclosure.upper.witness
        return point.point if self.unbounded else point

    @cached_property
    def exact_x(self) -> Any:
        return None if self._point is None else self._model.exact_point(self._point)

    @cached_property
    def x(self) -> Any:
        return None if self._point is None else self._model.point(self._point)

    @property
    def ray(self) -> Any:
        found = self._enclosure.upper.witness
        return self._model.exact_point(found.ray) if self.unbounded else None

    @property
    def multipliers(self) -> list[Any] | None:
        dual = self._enclosure.lower.witness
        return None if dual is None else self._model.multipliers(dual)

    def _document(self) -> dict[str, Any]:
        return conic_document(self._model, self._enclosure)

    @property
    def _name(self) -> str:
        if self._model.conic is self.problem or not hasattr(self.problem, "constraints"):
            return "a conic maximum" if self.maximised else repr(self.problem)
        return f"a CVXPY {'maximum' if self.maximised else 'minimum'}"


def solve_exactly(
    problem: Any, digits: int = 30, *, max_time: float | None = None, constants: str = "float"
) -> Proof:
    """Enclose the optimum between two fractions that agree to this many digits.

    A float64 answer is carried on in multi-precision arithmetic, and then made exactly feasible.
    The bounds are the exact values of a feasible point and a feasible dual. They are equal where
    the optimum is rational and its face can be recognised.

    Parameters
    ----------
    problem : Problem or cvxpy.Problem
        Any convex problem of ours, a CVXPY model, or one that `read_problem` has read.
    digits : int
        Up to 10,000. The aim is upper - lower <= |optimum| / 10^digits.
    max_time : float, optional
        Seconds, after which the enclosure so far is returned. Reading the data as rationals is
        never cut short.
    constants : {"float", "written"}
        "float" reads each float as the rational that it is. With "written", a float that prints in
        15 digits or fewer is that decimal, and any other is the simplest fraction that rounds to
        it: 0.1 is 1/10, and 1 / 3 is a third.

    Returns
    -------
    Proof
        Of the enclosure, of infeasibility, or of unboundedness.

    Warns
    -----
    ConvergenceWarning
        If the digits were not reached, or only one side was proved. The enclosure is still true.
    """
    bits = bits_for(digits)
    require_reading(constants)
    seconds = math.inf if max_time is None else as_number(max_time, "max_time", most=math.inf)
    deadline = time.perf_counter() + seconds
    if is_plain(problem):
        posed = exactly(problem, constants)
        proof = Proof(problem, closed(posed, enclose(posed, bits, deadline)), constants)
    else:
        model = ExactModel(problem, constants)
        proof = _ConicProof(
            problem, conic.enclose(model.form, bits, deadline), constants, _model=model
        )
    if proof.digits < digits:
        _warn(proof, f"solve_exactly reached {proof.digits} of {digits} digits")
    return proof


def prove(problem: Any, x: Any, dual: Any = None, *, constants: str = "float") -> Proof:
    """Enclose the optimum between the exact values of anyone's point and dual.

    Parameters
    ----------
    problem : Problem or cvxpy.Problem
    x : point, of floats or of Fractions
        For a CVXPY model, None stands for its variables' values. A point that barely breaks a
        constraint is moved inside, by up to 1e-4 of its size; otherwise its bound is infinite. A
        plain M-step's matrix is first moved into the PSD cone.
    dual : dual point, optional
        Any guess, which is moved until it is feasible. Without it, the problem is solved for a
        bound, so that the gap is x's true error. So it is too if the guess leaves rows of the
        conic form without a multiplier, as it does those of a model's atoms.
    constants : {"float", "written"}
        How the problem's floats are read: see `solve_exactly`. The answer's are read as they are.

    Returns
    -------
    Proof
        Its `x` is the point after any such move.
    """
    require_reading(constants)
    if is_plain(problem):
        return Proof(problem, enclose_answer(exactly(problem, constants), x, dual), constants)
    model = ExactModel(problem, constants)
    enclosure = model.enclose_answer(named_point(problem, x), dual)
    proof = _ConicProof(problem, enclosure, constants, _model=model)
    if _unproved(proof):
        _warn(proof, "prove found no finite enclosure")
    return proof


def _unproved(proof: Proof) -> list[str]:
    sides = {"lower": proof.lower == -math.inf, "upper": proof.upper == math.inf}
    return [] if proof.lower == proof.upper else [name for name in sides if sides[name]]


def _warn(proof: Proof, what: str) -> None:
    from sklearn.exceptions import ConvergenceWarning

    lower, upper = proof.decimals(int(proof.digits) + 3)
    width = checker.shown(proof._gap, 2, ROUND_CEILING)
    message = f"{what}: the optimum lies in [{lower}, {upper}], a relative width of {width}"
    if sides := _unproved(proof):
        message += f"; no {' or '.join(sides)} bound was proved"
    warnings.warn(message, ConvergenceWarning, stacklevel=3)


def bits_for(digits: int) -> int:
    """Enough that both bounds, rounded to this many digits, nearly always print alike."""
    if as_count(digits, "digits") > MOST_DIGITS:
        raise ValueError(f"digits must be at most {MOST_DIGITS:,}, not {digits}")
    return math.ceil((int(digits) + 2) * math.log2(10))
