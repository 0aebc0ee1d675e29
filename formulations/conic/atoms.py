"""CVXPY's nonlinear atoms in ball arithmetic, by the names of their classes.

Each takes an array of parameters and its arguments. An atom that reduces does so along the last
axis. An argument outside the domain is moved to its edge: the model counts that as a violation.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from cvxmetric.formulations.checks import Array
from cvxmetric.proof.ball import LIBRARY_ERROR, OUTWARD, TINY, UNIT, Ball, gamma
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.definite import distance_from_identity, log_determinant

UNKNOWN = Ball(np.float64(np.nan), np.inf)


def rising(function: Callable[..., Array], *arguments: Ball) -> Ball:
    """A function that rises with every entry of its arguments, and does not round."""
    mid = function(*(x.mid for x in arguments))
    lower, upper = function(*(x.lower for x in arguments)), function(*(x.upper for x in arguments))
    return Ball(mid, np.maximum(upper - mid, mid - lower) * OUTWARD)


def magnitude(x: Ball) -> Ball:
    return Ball(np.abs(x.mid), x.rad)


def power(x: Ball, p: Array | float) -> Ball:
    """Of an x that is not negative. The exponent may be off by a rounding."""
    value = x.monotone(lambda t: np.maximum(t, 0) ** p)
    logarithm = np.abs(np.log(value.upper + TINY))
    return Ball(value.mid, (value.rad + 4 * UNIT * logarithm * value.upper) * OUTWARD)


def x_log_x(x: Ball) -> Ball:
    """It is convex, with its least value at 1 / e."""
    lower, upper = np.maximum(x.lower, 0), np.maximum(x.upper, 0)
    points = np.maximum(x.mid, 0), lower, upper, np.clip(1 / np.e, lower, upper)
    values = np.array([special.xlogy(t, t) for t in points])
    spread = np.abs(values - values[0]) + 2 * LIBRARY_ERROR * np.abs(values)
    return Ball(values[0], (spread.max(axis=0) + TINY) * OUTWARD)


def relative_entropy(_: Array, x: Ball, y: Ball) -> Ball:
    x = x.clip(0)
    return x_log_x(x) - x * _where(x.upper > 0, y, 1.0).log()


def huber(M: Array, x: Ball) -> Ball:
    inner = magnitude(x).clip(most=M)
    return inner * (2 * magnitude(x) - inner)


def p_norm(p: Array, x: Ball) -> Ball:
    if p == 2:
        return x.norms(axis=-1)
    x = magnitude(x) if p > 1 else x
    unit = np.ldexp(1.0, np.frexp(np.abs(x.mid).max(axis=-1))[1])
    return power(power(x / unit[..., None], p).sum(-1), 1 / p) * unit


def geometric_mean(weights: Array, x: Ball) -> Ball:
    """It rises with each entry, and is taken at both ends so that a zero does no harm."""
    shares, ends = Ball(weights, 2 * UNIT * weights), []
    for end in (x.lower, x.upper):
        mean = (Ball(np.where(end > 0, end, 1.0)).log() * shares).sum(-1).monotone(np.exp)
        ends.append(_where((end > 0).all(axis=-1), mean, 0.0))
    return Ball.between(ends[0].lower, ends[1].upper)


def log_sum_exp(_: Array, x: Ball) -> Ball:
    peak = x.mid.max(axis=-1)
    return (x - peak[..., None]).monotone(np.exp, error=2 * LIBRARY_ERROR).sum(-1).log() + peak


def sum_largest(k: Array, x: Ball) -> Ball:
    shares = np.clip(k - np.arange(x.mid.shape[-1]), 0, 1)[::-1]
    return (rising(np.sort, x) * shares).sum(-1)


def sorted_product(_: Array, x: Ball, weights: Ball) -> Ball:
    """The weights are constants, and are filled up with zeros."""
    padded = np.append(weights.mid, np.zeros(x.mid.size - weights.mid.size))
    return (rising(lambda t: np.sort(t, axis=None), x) * np.sort(padded)).sum()


def cumulative_sum(_: Array, x: Ball) -> Ball:
    terms = x.mid.shape[-1]
    spread = np.cumsum(x.radii + gamma(terms) * np.abs(x.mid), axis=-1)
    return Ball(np.cumsum(x.mid, axis=-1), spread * (1 + gamma(terms + 4)))


def quad_over_lin(_: Array, x: Ball, y: Ball) -> Ball:
    is_zero = ~(x.mid.any(axis=-1) | x.radii.any(axis=-1))
    return _where(is_zero, Ball(0.0), (x * x).sum(-1) / y.clip(0))


def spectrum(matrix: Ball, symmetric: bool) -> Ball:
    """The eigenvalues of the symmetric part, or the singular values (Weyl, Ostrowski)."""
    if matrix.mid.ndim > 2:
        return Ball.joined(
            (spectrum(matrix[k], symmetric) for k in range(len(matrix.mid))), np.array
        )
    if not np.isfinite(matrix.mid).all():
        return UNKNOWN * np.ones(min(matrix.mid.shape))
    checkpoint(30 * matrix.mid.size * min(matrix.mid.shape))
    if symmetric:
        matrix = (matrix + matrix.T) * 0.5
        values, left = np.linalg.eigh(matrix.mid)
        right = left.T
    else:
        left, values, right = np.linalg.svd(matrix.mid, full_matrices=False)
    residual = (matrix - (Ball(left) * values) @ right).norms().upper
    stretch = max(distance_from_identity(Ball(F.T) @ F) for F in (left, right.T))
    return Ball(values, (np.abs(values) * stretch + residual + TINY) * OUTWARD)


def matrix_fraction(_: Array, X: Ball, P: Ball) -> Ball:
    """For any Z, with R = X - P Z, it is <X + R, Z> + <R, P^-1 R>."""
    least, P = spectrum(P, True)[0].lower, (P + P.T) * 0.5
    if not least > 0:
        return UNKNOWN
    R = X - P @ (Z := np.linalg.solve(P.mid, X.mid))
    return ((X + R) * Z).sum() + Ball(0.0, ((R * R).sum() / least).upper)


def _where(condition: Array, first: Ball, second: Ball | float) -> Ball:
    other = Ball.of(second)
    return Ball(
        np.where(condition, first.mid, other.mid), np.where(condition, first.rad, other.rad)
    )


def _all_rising(function: Callable[..., Array]) -> Callable[..., Ball]:
    return lambda _, *arguments: rising(lambda *x: function(np.array(x), axis=0), *arguments)


Atom = Callable[..., Ball]

ELEMENTWISE: dict[str, Atom] = {
    "abs": lambda _, x: magnitude(x),
    "entr": lambda _, x: -x_log_x(x),
    "exp": lambda _, x: x.monotone(np.exp),
    "HuberAtom": huber,
    "identity": lambda _, x: x,
    "kl_div": lambda _, x, y: relative_entropy(_, x, y) - x + y,
    "log": lambda _, x: x.log(),
    "log1p": lambda _, x: x.monotone(np.log1p),
    "logistic": lambda _, x: x.softplus(),
    "maximum": _all_rising(np.max),
    "minimum": _all_rising(np.min),
    "Power": lambda p, x: power(magnitude(x) if p > 1 else x, p),
    "rel_entr": relative_entropy,
    "xexp": lambda _, x: x * x.monotone(np.exp),
}
ALONG_AN_AXIS: dict[str, Atom] = {
    "cummax": lambda _, x: rising(lambda t: np.maximum.accumulate(t, axis=-1), x),
    "cumsum": cumulative_sum,
    "GeoMean": geometric_mean,
    "log_sum_exp": log_sum_exp,
    "max": lambda _, x: rising(lambda t: t.max(axis=-1), x),
    "min": lambda _, x: rising(lambda t: t.min(axis=-1), x),
    "norm1": lambda _, x: magnitude(x).sum(-1),
    "norm_inf": lambda _, x: rising(lambda t: t.max(axis=-1), magnitude(x)),
    "Pnorm": p_norm,
    "quad_over_lin": quad_over_lin,
    "sum_largest": sum_largest,
}
OF_MATRICES: dict[str, Atom] = {
    "dotsort": sorted_product,
    "lambda_max": lambda _, X: spectrum(X, True)[..., -1],
    "lambda_sum_largest": lambda k, X: sum_largest(k, spectrum(X, True)),
    "log_det": lambda _, X: log_determinant((X + X.T) * 0.5) or UNKNOWN,
    "MatrixFrac": matrix_fraction,
    "normNuc": lambda _, X: spectrum(X, False).sum(),
    "QuadForm": lambda _, x, image: (x * image).sum(),
    "sigma_max": lambda _, X: spectrum(X, False)[0],
    "tr_inv": lambda _, X: (1 / spectrum(X, True).clip(0)).sum(),
    "von_neumann_entr": lambda _, X: -x_log_x(spectrum(X, True)).sum(),
}
ATOMS = ELEMENTWISE | ALONG_AN_AXIS | OF_MATRICES
