"""The nonlinear atoms from which every model is built: each one's value and its cones.

`value` encloses the atom in ball arithmetic. An argument outside the domain is moved to its edge,
and the model counts that as a violation.

`graph` requires that t be at least a convex atom, or at most a concave one. A lower bound needs
only that t = the atom's value meets these requirements, so it does not depend on any curvature.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from cvxmetric.proof.ball import LIBRARY_ERROR, OUTWARD, TINY, Array, Ball, Indices, gamma
from cvxmetric.proof.conic.cones import Kind, triangle_places
from cvxmetric.proof.conic.tape import HALF, ONE, ZERO, Tape, stacked
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.definite import distance_from_identity, log_determinant

UNKNOWN = Ball(np.float64(np.nan), np.inf)
CONVEX, AFFINE, CONCAVE = 1, 0, -1


class Slope(Enum):
    """How an atom moves with one of its inputs."""

    RISING = auto()
    FALLING = auto()
    OUTWARD = auto()  # it rises with each entry's absolute value
    ANY = auto()


class Atom(NamedTuple):
    value: Callable[..., Ball]
    graph: Callable[..., None] | None  # None for an atom that takes constants alone
    curvature: int
    slopes: tuple[Slope, ...]
    is_nonnegative: bool = False


# Values


def _rising(function: Callable[[Array], Array], x: Ball) -> Ball:
    """A function that rises with every entry, and does not round."""
    mid = function(x.mid)
    return Ball(mid, np.maximum(function(x.upper) - mid, mid - function(x.lower)) * OUTWARD)


def _magnitude(x: Ball) -> Ball:
    return Ball(np.abs(x.mid), x.rad)


def _largest(x: Ball) -> Ball:
    return _rising(lambda t: t.max(axis=-1), x)


def _reciprocal(x: Ball) -> Ball:
    is_exact = (np.abs(np.frexp(x.mid)[0]) == 0.5) & (x.radii == 0) & (np.abs(x.mid) < 1e300)
    return Ball(1 / x.mid).where(is_exact, 1 / x)


def _power(x: Ball, p: Ball) -> Ball:
    """x^p for x >= 0. It is monotone in x, and is taken at both ends so that zero does no harm."""
    ends = []
    for end in (x.lower, x.upper):
        value = (Ball(np.where(end > 0, end, 1.0)).log() * p).monotone(np.exp)
        ends.append(value.where(end > 0, np.where(p.mid > 0, 0.0, np.inf)))
    lower = np.maximum(np.minimum(ends[0].lower, ends[1].lower), 0)
    return Ball.between(lower, np.maximum(ends[0].upper, ends[1].upper))


def _geometric_mean(x: Ball, y: Ball, alpha: Ball) -> Ball:
    return Ball(0.0).where(x.is_zero | y.is_zero, _power(x, alpha) * _power(y, 1 - alpha))


def _norm(x: Ball) -> Ball:
    is_lone = np.count_nonzero(~x.is_zero, axis=-1) <= 1
    return _largest(_magnitude(x)).where(is_lone, x.norms(axis=-1))


def _p_norm(x: Ball, p: Ball) -> Ball:
    """(sum |x|^p)^(1 / p), for any p but 0."""
    unit = np.ldexp(1.0, np.frexp(np.abs(x.mid).max(axis=-1))[1])
    powers = _power(_magnitude(x) / unit[:, None], p[:, None])
    is_zero = np.where(p.mid > 0, x.is_zero.all(axis=-1), x.is_zero.any(axis=-1))
    return Ball(0.0).where(is_zero, _power(powers.sum(-1), 1 / p) * unit)


def _quad_over_lin(x: Ball, y: Ball) -> Ball:
    return Ball(0.0).where(x.is_zero.all(axis=-1), (x * x).sum(-1) / y.clip(0))


def _x_log_x(x: Ball) -> Ball:
    """It is convex, with its least value at 1 / e."""
    lower, upper = np.maximum(x.lower, 0), np.maximum(x.upper, 0)
    points = np.maximum(x.mid, 0), lower, upper, np.clip(1 / np.e, lower, upper)
    values = np.array([special.xlogy(t, t) for t in points])
    spread = np.abs(values - values[0]) + 2 * LIBRARY_ERROR * np.abs(values)
    return Ball(values[0], (spread.max(axis=0) + TINY) * OUTWARD)


def _relative_entropy(x: Ball, y: Ball) -> Ball:
    x = x.clip(0)
    return _x_log_x(x) - x * y.where(x.upper > 0, 1.0).log()


def _log_sum_exp(x: Ball) -> Ball:
    """The largest term is left out of the sum, so that a small value keeps its digits."""
    is_peak = np.arange(x.mid.shape[-1]) == x.mid.argmax(axis=-1)[:, None]
    peak = x[is_peak]
    rest = Ball(0.0).where(is_peak, (x - peak[:, None]).monotone(np.exp)).sum(-1)
    return peak + rest.clip(0).monotone(np.log1p)


def _huber(x: Ball, M: Ball) -> Ball:
    """x^2 up to |x| = M, and 2 M |x| - M^2 beyond."""
    inner = -_largest(-Ball.joined([_magnitude(x), M], np.column_stack))
    return inner * (2 * _magnitude(x) - inner)


def _sum_largest(x: Ball, k: Ball) -> Ball:
    shares = (k[:, None] - np.arange(x.mid.shape[-1])[::-1]).clip(0, 1)
    return (_rising(np.sort, x) * shares).sum(-1)


def _cumulative_sum(x: Ball) -> Ball:
    terms = x.mid.shape[-1]
    spread = np.cumsum(x.radii + gamma(terms) * np.abs(x.mid), axis=-1)
    return Ball(np.cumsum(x.mid, axis=-1), spread * (1 + gamma(terms + 4)))


def _each(function: Callable[..., Ball | None]) -> Callable[..., Ball]:
    """A function of one matrix, for a batch of them."""

    def batched(*inputs: Ball) -> Ball:
        lines = ([part[k] for part in inputs] for k in range(len(inputs[0].mid)))
        return Ball.joined((function(*line) or UNKNOWN for line in lines), np.array)

    return batched


def _spectrum(matrix: Ball, symmetric: bool = True) -> Ball:
    """The rising eigenvalues, or the singular values (lemma 8)."""
    if not np.isfinite(matrix.mid).all():
        return UNKNOWN * np.ones(min(matrix.mid.shape))
    checkpoint(30 * matrix.mid.size * min(matrix.mid.shape))
    if symmetric:
        values, left = np.linalg.eigh(matrix.mid)
        right = left.T
    else:
        left, values, right = np.linalg.svd(matrix.mid, full_matrices=False)
    residual = (matrix - (Ball(left) * values) @ right).norms().upper
    stretch = max(distance_from_identity(Ball(F.T) @ F) for F in (left, right.T))
    return Ball(values, (np.abs(values) * stretch + residual + TINY) * OUTWARD)


def _matrix_fraction(X: Ball, P: Ball) -> Ball | None:
    """tr X' P^-1 X. For any Z, with R = X - P Z, it is <X + R, Z> + <R, P^-1 R>."""
    least = _spectrum(P)[0].lower
    if not least > 0:
        return None
    Z = np.linalg.solve(P.mid, X.mid)
    R = X - P @ Z
    return ((X + R) * Z).sum() + Ball(0.0, ((R * R).sum() / least).upper)


# Graphs


def _abs_graph(tape: Tape, t: Indices, x: Indices) -> None:
    tape.require(Kind.NONNEGATIVE, stacked(tape.subtract(t, x), tape.add(t, x)))


def _max_graph(tape: Tape, t: Indices, x: Indices) -> None:
    tape.at_least(t[:, None], x)


def _cummax_graph(tape: Tape, t: Indices, x: Indices) -> None:
    tape.at_least(t, x)
    tape.at_least(t[:, 1:], t[:, :-1])


def _cumsum_graph(tape: Tape, t: Indices, x: Indices) -> None:
    before = np.column_stack([np.full(len(t), ZERO), t[:, :-1]])
    tape.require(Kind.ZERO, tape.subtract(t, tape.add(before, x)))


def _norm_graph(tape: Tape, t: Indices, x: Indices) -> None:
    tape.require(Kind.SECOND_ORDER, np.column_stack([t, x]))


def _quad_over_lin_graph(tape: Tape, t: Indices, x: Indices, y: Indices) -> None:
    tape.require(Kind.ROTATED, np.column_stack([t, tape.multiply(HALF, y), x]))


def _quad_form_graph(tape: Tape, t: Indices, x: Any, image: Any, z: Indices, deficit: Any) -> None:
    """x'P x is at least |z|^2 - deficit: see `quadratic.py`."""
    _quad_over_lin_graph(tape, tape.add(t, deficit), z, np.full(len(t), ONE))


def _root_graph(tape: Tape, t: Indices, x: Indices, y: Indices) -> None:
    _quad_over_lin_graph(tape, x, t[:, None], y)


def _geometric_mean_graph(tape: Tape, t: Indices, x: Indices, y: Indices, alpha: Indices) -> None:
    tape.require(Kind.POWER, stacked(x, y, t), alpha)


def _power_graph(tape: Tape, t: Indices, x: Indices, p: Indices) -> None:
    tape.require(Kind.POWER, stacked(t, ONE, x), tape.divide(ONE, p))


def _shares_of(tape: Tape, t: Indices, x: Indices, p: Indices) -> tuple[Indices, Indices, Indices]:
    """r with sum r = t, and t and p in its shape. At a p-norm's value, r_i = |x_i|^p t^(1 - p)."""
    r = tape.variables(*x.shape)
    tape.require(Kind.ZERO, tape.subtract(tape.total(r), t))
    return r, np.broadcast_to(t[:, None], x.shape), np.broadcast_to(p[:, None], x.shape)


def _p_norm_graph(tape: Tape, t: Indices, x: Indices, p: Indices) -> None:
    r, t, p = _shares_of(tape, t, x, p)
    tape.require(Kind.POWER, stacked(r, t, x), tape.divide(ONE, p))


def _concave_norm_graph(tape: Tape, t: Indices, x: Indices, p: Indices) -> None:
    r, t, p = _shares_of(tape, t, x, p)
    tape.require(Kind.POWER, stacked(x, t, r), p)


def _harmonic_norm_graph(tape: Tape, t: Indices, x: Indices, p: Indices) -> None:
    r, t, p = _shares_of(tape, t, x, p)
    tape.require(Kind.POWER, stacked(r, x, t), tape.divide(ONE, tape.subtract(ONE, p)))


def _exp_graph(tape: Tape, t: Indices, x: Indices) -> None:
    tape.require(Kind.EXPONENTIAL, stacked(x, ONE, t))


def _log_graph(tape: Tape, t: Indices, x: Indices) -> None:
    tape.require(Kind.EXPONENTIAL, stacked(t, ONE, x))


def _log1p_graph(tape: Tape, t: Indices, x: Indices) -> None:
    _log_graph(tape, t, tape.add(x, ONE))


def _relative_entropy_graph(tape: Tape, t: Indices, x: Indices, y: Indices) -> None:
    tape.require(Kind.EXPONENTIAL, stacked(tape.negative(t), x, y))


def _xexp_graph(tape: Tape, t: Indices, x: Indices) -> None:
    square = tape.reducing("quad_over_lin", x[:, None], ONE)
    tape.require(Kind.EXPONENTIAL, stacked(square, x, t))


def _log_sum_exp_graph(tape: Tape, t: Indices, x: Indices) -> None:
    tape.at_least(ONE, tape.total(tape.elementwise("exp", tape.subtract(x, t[:, None]))))


def _huber_graph(tape: Tape, t: Indices, x: Indices, M: Indices) -> None:
    """The least u^2 + 2 M |x - u| over u."""
    u = tape.variables(*x.shape)
    linear = tape.multiply(tape.add(M, M), tape.elementwise("abs", tape.subtract(x, u)))
    tape.at_least(t, tape.add(tape.reducing("quad_over_lin", u[:, None], ONE), linear))


def _sum_largest_graph(tape: Tape, t: Indices, x: Indices, k: Indices) -> None:
    """The least k q + sum [x - q]+ over q."""
    q = tape.variables(len(t))
    excess = tape.reducing("max", stacked(tape.subtract(x, q[:, None]), ZERO))
    tape.at_least(t, tape.add(tape.multiply(k, q), tape.total(excess)))


def _symmetric_variables(tape: Tape, count: int, side: int) -> Indices:
    return tape.variables(count, side * (side + 1) // 2)[:, triangle_places(side)]


def _diagonal(matrices: Indices) -> Indices:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def _above(tape: Tape, larger: Indices, X: Indices) -> None:
    """larger - X is PSD, for two symmetric matrices."""
    i, j = np.triu_indices(X.shape[-1])
    difference = tape.subtract(larger[:, i, j], X[:, i, j])
    tape.require(Kind.SEMIDEFINITE, difference[:, triangle_places(X.shape[-1])])


def _lambda_max_graph(tape: Tape, t: Indices, X: Indices) -> None:
    _above(tape, t[:, None, None] * np.eye(X.shape[-1], dtype=np.intp), X)


def _lambda_sum_graph(tape: Tape, t: Indices, X: Indices, k: Indices) -> None:
    """The least k lambda_max(X - Z) + tr Z over PSD Z."""
    Z = _symmetric_variables(tape, *X.shape[:2])
    tape.require(Kind.SEMIDEFINITE, Z)
    largest = tape.atom("lambda_max", tape.symmetric_part(tape.subtract(X, Z)))
    tape.at_least(t, tape.add(tape.multiply(k, largest), tape.total(_diagonal(Z))))


def _log_det_graph(tape: Tape, t: Indices, X: Indices) -> None:
    """With X = L L', the upper triangular Z = diag(L) L' and D = diag(Z) have X = Z' D^-1 Z."""
    Z = np.triu(_symmetric_variables(tape, *X.shape[:2]))
    D = Z * np.eye(X.shape[-1], dtype=np.intp)
    tape.require(Kind.SEMIDEFINITE, np.block([[D, Z], [Z.mT, X]]))
    tape.at_least(tape.total(tape.elementwise("log", _diagonal(Z))), t)


def _matrix_fraction_graph(tape: Tape, t: Indices, X: Indices, P: Indices) -> None:
    T = _symmetric_variables(tape, len(t), X.shape[-1])
    tape.require(Kind.SEMIDEFINITE, np.block([[P, X], [X.mT, T]]))
    tape.at_least(t, tape.total(_diagonal(T)))


def _nuclear_norm_graph(tape: Tape, t: Indices, X: Indices) -> None:
    U, V = (_symmetric_variables(tape, len(t), side) for side in X.shape[1:])
    block = np.block([[U, X], [X.mT, V]])
    tape.require(Kind.SEMIDEFINITE, block)
    tape.at_least(t, tape.dot(HALF, _diagonal(block)))


def _von_neumann_graph(tape: Tape, t: Indices, X: Indices) -> None:
    """The largest entropy of a vector that majorises the eigenvalues."""
    count, side = X.shape[:2]
    x = tape.variables(count, side)
    for k in range(1, side):
        leading = tape.atom("lambda_sum_largest", X, np.full(count, tape.number(k)))
        tape.at_least(tape.total(x[:, :k]), leading)
    tape.require(Kind.ZERO, tape.subtract(tape.total(x), tape.total(_diagonal(X))))
    tape.at_least(tape.negative(tape.total(tape.elementwise("rel_entr", x, ONE))), t)


RISING, FALLING, OUTWARDS, ANY = Slope

ATOMS = {
    # Of numbers
    "reciprocal": Atom(_reciprocal, None, AFFINE, (ANY,)),
    "abs": Atom(_magnitude, _abs_graph, CONVEX, (OUTWARDS,), True),
    "exp": Atom(lambda x: x.monotone(np.exp), _exp_graph, CONVEX, (RISING,), True),
    "log": Atom(Ball.log, _log_graph, CONCAVE, (RISING,)),
    "log1p": Atom(lambda x: x.clip(-1).monotone(np.log1p), _log1p_graph, CONCAVE, (RISING,)),
    "rel_entr": Atom(_relative_entropy, _relative_entropy_graph, CONVEX, (ANY, FALLING)),
    "xexp": Atom(lambda x: x * x.monotone(np.exp), _xexp_graph, CONVEX, (OUTWARDS,), True),
    "huber": Atom(_huber, _huber_graph, CONVEX, (OUTWARDS, ANY), True),
    "power": Atom(
        lambda x, p: _power(_magnitude(x), p), _power_graph, CONVEX, (OUTWARDS, ANY), True
    ),
    "root": Atom(lambda x, y: x.sqrt() * y.sqrt(), _root_graph, CONCAVE, (RISING, RISING), True),
    "geo_mean": Atom(_geometric_mean, _geometric_mean_graph, CONCAVE, (RISING, RISING, ANY), True),
    # Of vectors
    "max": Atom(_largest, _max_graph, CONVEX, (RISING,)),
    "cummax": Atom(
        lambda x: _rising(lambda t: np.maximum.accumulate(t, axis=-1), x),
        _cummax_graph,
        CONVEX,
        (RISING,),
    ),
    "cumsum": Atom(_cumulative_sum, _cumsum_graph, AFFINE, (RISING,)),
    "sum_largest": Atom(_sum_largest, _sum_largest_graph, CONVEX, (RISING, ANY)),
    "log_sum_exp": Atom(_log_sum_exp, _log_sum_exp_graph, CONVEX, (RISING,)),
    "norm": Atom(_norm, _norm_graph, CONVEX, (OUTWARDS,), True),
    "p_norm": Atom(_p_norm, _p_norm_graph, CONVEX, (OUTWARDS, ANY), True),  # p > 1
    "concave_norm": Atom(_p_norm, _concave_norm_graph, CONCAVE, (RISING, ANY), True),  # 0 < p < 1
    "harmonic_norm": Atom(_p_norm, _harmonic_norm_graph, CONCAVE, (RISING, ANY), True),  # p < 0
    "quad_over_lin": Atom(_quad_over_lin, _quad_over_lin_graph, CONVEX, (OUTWARDS, FALLING), True),
    "quad_form": Atom(
        lambda x, image, z, deficit: (x * image).sum(-1), _quad_form_graph, CONVEX, (ANY,) * 4
    ),
    # Of matrices, of which all but the nuclear norm's and the fraction's X are symmetric
    "lambda_max": Atom(_each(lambda X: _spectrum(X)[-1]), _lambda_max_graph, CONVEX, (ANY,)),
    "lambda_sum_largest": Atom(
        lambda X, k: _sum_largest(_each(_spectrum)(X), k), _lambda_sum_graph, CONVEX, (ANY, ANY)
    ),
    "log_det": Atom(_each(log_determinant), _log_det_graph, CONCAVE, (ANY,)),
    "matrix_frac": Atom(_each(_matrix_fraction), _matrix_fraction_graph, CONVEX, (ANY, ANY), True),
    "nuclear_norm": Atom(
        _each(lambda X: _spectrum(X, False).sum()), _nuclear_norm_graph, CONVEX, (ANY,), True
    ),
    "von_neumann_entr": Atom(
        _each(lambda X: -_x_log_x(_spectrum(X)).sum()), _von_neumann_graph, CONCAVE, (ANY,)
    ),
}
