"""CVXPY's nonlinear atoms, written in the kernel's atoms by exact identities.

Each function takes a tape, then registers. One that reduces does so along the last axis. An
exponent or a weight is the number that the user gave, never CVXPY's rational approximation of it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Indices
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.proof.conic.tape import ONE, ZERO, Tape, stacked

SHORT_CUMSUM = 50  # up to here, the n^2 / 2 terms cost less than n more variables


def _nonnegative(tape: Tape, *arguments: Indices) -> None:
    """An atom's domain."""
    for x in arguments:
        tape.require(Kind.NONNEGATIVE, x, implied=True)


def square(tape: Tape, x: Indices) -> Indices:
    return tape.reducing("quad_over_lin", x[..., None], ONE)


def power(tape: Tape, x: Indices, p: Any, is_even: bool = False) -> Indices:
    """Its domain is x >= 0, unless it `is_even`."""
    if p in (0, 1):
        return x if p else np.full(x.shape, ONE)
    if p < 0:
        return (
            quad_over_lin(tape, np.full((*x.shape, 1), ONE), power(tape, x, -p))
            if p >= -1
            else (power(tape, power(tape, x, -1), -p, is_even=True))
        )
    if p < 1:
        return _mean_of_two(tape, x, ONE, None if p == 0.5 else tape.number(p))
    if not is_even:
        tape.require(Kind.NONNEGATIVE, x)
    if p == 2 or (p % 2 == 0 and p <= 16):  # squares keep the cones rational
        return power(tape, square(tape, x), p / 2, is_even=True)
    return tape.elementwise("power", x, tape.number(p))


def _mean_of_two(tape: Tape, x: Indices, y: Indices, alpha: Indices | None) -> Indices:
    """x^alpha y^(1 - alpha), where None stands for a half."""
    _nonnegative(tape, x, y)
    return (
        tape.elementwise("root", x, y)
        if alpha is None
        else tape.elementwise("geo_mean", x, y, alpha)
    )


def halves_of_mean(tape: Tape, x: Indices, weights: Indices) -> tuple[Indices, Indices, Any]:
    """The geometric means of the two halves of x, and the first half's share of the weight."""
    middle = x.shape[-1] // 2
    first, second = (
        geo_mean(tape, x[..., s], weights[..., s]) for s in (slice(middle), slice(middle, None))
    )
    numbers = tape.numbers[weights]
    are_alike = (numbers == numbers[..., :1]).all() and not tape.fractions.keys() & set(
        weights.flat
    )
    if are_alike and 2 * middle == x.shape[-1]:
        return first, second, None
    return first, second, tape.divide(tape.total(weights[..., :middle]), tape.total(weights))


def geo_mean(tape: Tape, x: Indices, weights: Indices) -> Indices:
    """The weights are positive constants, and need not sum to 1."""
    if x.shape[-1] == 1:
        return x[..., 0]
    return _mean_of_two(tape, *halves_of_mean(tape, x, weights))


def weighted_geo_mean(tape: Tape, x: Indices, weights: Any) -> Indices:
    if x.shape[-1] == 1:
        tape.require(Kind.NONNEGATIVE, x)
    return geo_mean(tape, x, tape.exact_constants(list(weights)))


def p_norm(tape: Tape, x: Indices, p: Any) -> Indices:
    if p == 2:
        return tape.reducing("norm", x)
    if p < 1:
        _nonnegative(tape, x)
    name = "p_norm" if p > 1 else "concave_norm" if p > 0 else "harmonic_norm"
    return tape.reducing(name, x, tape.number(p))


def quad_over_lin(tape: Tape, x: Indices, y: Indices) -> Indices:
    _nonnegative(tape, y)
    return tape.reducing("quad_over_lin", x, y if y.size > 1 else y.reshape(()))


def absolute(tape: Tape, x: Indices) -> Indices:
    return tape.elementwise("abs", x)


def largest(tape: Tape, x: Indices) -> Indices:
    return tape.reducing("max", x)


def least(tape: Tape, x: Indices) -> Indices:
    return tape.negative(largest(tape, tape.negative(x)))


def log(tape: Tape, x: Indices) -> Indices:
    _nonnegative(tape, x)
    return tape.elementwise("log", x)


def log1p(tape: Tape, x: Indices) -> Indices:
    _nonnegative(tape, tape.add(x, ONE))
    return tape.elementwise("log1p", x)


def rel_entr(tape: Tape, x: Indices, y: Indices) -> Indices:
    _nonnegative(tape, x, y)
    return tape.elementwise("rel_entr", x, y)


def xexp(tape: Tape, x: Indices) -> Indices:
    _nonnegative(tape, x)
    return tape.elementwise("xexp", x)


def _cumulative(tape: Tape, name: str, x: Indices) -> Indices:
    return tape.atom(name, x.reshape(-1, x.shape[-1]), width=x.shape[-1]).reshape(x.shape)


def cumsum(tape: Tape, x: Indices) -> Indices:
    if x.shape[-1] > SHORT_CUMSUM:
        return _cumulative(tape, "cumsum", x)
    return tape.dot(np.tri(x.shape[-1], dtype=np.intp), x[..., None, :])


def dotsort(tape: Tape, x: Indices, weights: Indices) -> Indices:
    """Each step down in the sorted weights prices the sum of the entries before it."""
    x, weights = x.ravel(), np.pad(weights.ravel(), (0, x.size - weights.size))
    if np.isnan(tape.numbers[weights]).any():
        raise ValueError("the weights of dotsort must be given as numbers")
    weights = weights[np.argsort(-tape.numbers[weights], kind="stable")]
    counts = np.flatnonzero(np.diff(tape.numbers[weights])) + 1
    sums = tape.reducing("sum_largest", np.tile(x, (len(counts), 1)), tape.constants(counts))
    drops = tape.subtract(weights[counts - 1], weights[counts])
    return tape.add(tape.dot(drops, sums), tape.multiply(weights[-1], tape.total(x)))


def _of_matrices(tape: Tape, name: str, X: Indices, *numbers: Indices) -> Indices:
    matrices = X.reshape(-1, *X.shape[-2:])
    others = (np.full(len(matrices), number) for number in numbers)
    return tape.atom(name, matrices, *others).reshape(X.shape[:-2])


def _symmetric(tape: Tape, X: Indices) -> Indices:
    """Symmetry is part of the domain of the eigenvalues."""
    i, j = np.triu_indices(X.shape[-1], 1)
    upper, lower = X[..., i, j], X[..., j, i]
    tape.require(Kind.ZERO, tape.subtract(upper[upper != lower], lower[upper != lower]))
    return tape.symmetric_part(X)


def _semidefinite(tape: Tape, X: Indices) -> Indices:
    X = tape.symmetric_part(X)
    tape.require(Kind.SEMIDEFINITE, X, implied=True)
    return X


def sigma_max(tape: Tape, X: Indices) -> Indices:
    height, width = X.shape
    zeros = np.zeros((height + width,) * 2, dtype=np.intp)
    return _of_matrices(
        tape, "lambda_max", np.block([[zeros[:height, :height], X], [X.T, zeros[:width, :width]]])
    )


def matrix_frac(tape: Tape, X: Indices, P: Indices) -> Indices:
    return tape.atom("matrix_frac", X.reshape(1, len(P), -1), _semidefinite(tape, P)[None])[0, ...]


Function = Callable[..., Indices]

ELEMENTWISE: dict[str, Function] = {
    "abs": absolute,
    "entr": lambda tape, x: tape.negative(rel_entr(tape, x, ONE)),
    "exp": lambda tape, x: tape.elementwise("exp", x),
    "HuberAtom": lambda tape, x, M: tape.elementwise("huber", x, tape.number(M)),
    "kl_div": lambda tape, x, y: tape.add(rel_entr(tape, x, y), tape.subtract(y, x)),
    "log": log,
    "log1p": log1p,
    "logistic": lambda tape, x: tape.reducing("log_sum_exp", stacked(x, ZERO)),
    "maximum": lambda tape, *x: largest(tape, stacked(*x)),
    "minimum": lambda tape, *x: least(tape, stacked(*x)),
    "Power": power,
    "rel_entr": rel_entr,
    "xexp": xexp,
}
CUMULATIVE: dict[str, Function] = {
    "cummax": lambda tape, x: _cumulative(tape, "cummax", x),
    "cumsum": cumsum,
}
REDUCING: dict[str, Function] = {
    "GeoMean": weighted_geo_mean,
    "log_sum_exp": lambda tape, x: tape.reducing("log_sum_exp", x),
    "max": largest,
    "min": least,
    "norm1": lambda tape, x: tape.total(absolute(tape, x)),
    "norm_inf": lambda tape, x: largest(tape, absolute(tape, x)),
    "Pnorm": p_norm,
    "quad_over_lin": quad_over_lin,
    "sum_largest": lambda tape, x, k: tape.reducing(
        "sum_largest", x, tape.number(min(k, x.shape[-1]))
    ),
}
OF_MATRICES: dict[str, Function] = {
    "dotsort": dotsort,
    "lambda_max": lambda tape, X: _of_matrices(tape, "lambda_max", _symmetric(tape, X)),
    "lambda_sum_largest": lambda tape, X, k: _of_matrices(
        tape, "lambda_sum_largest", _symmetric(tape, X), tape.number(min(k, X.shape[-1]))
    ),
    "log_det": lambda tape, X: _of_matrices(tape, "log_det", _semidefinite(tape, X)),
    "MatrixFrac": matrix_frac,
    "normNuc": lambda tape, X: _of_matrices(tape, "nuclear_norm", X),
    "sigma_max": sigma_max,
    "tr_inv": lambda tape, X: matrix_frac(tape, np.eye(len(X), dtype=np.intp), X),
    "von_neumann_entr": lambda tape, X: _of_matrices(
        tape, "von_neumann_entr", _semidefinite(tape, X)
    ),
}
FUNCTIONS = ELEMENTWISE | CUMULATIVE | REDUCING | OF_MATRICES
