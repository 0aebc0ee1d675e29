"""Float64 answers from exact ones, chosen by their exact worth."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import islice, product
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import EPSILON
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.rational import arb_mat, fmpq, fmpz_mat
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.enclosure import Enclosure
from cvxmetric.solvers.exact.lasso import ExactLasso
from cvxmetric.solvers.exact.step import ExactStep, Factored

MOST_LATTICE = 64  # unknowns: a reduction then takes a fraction of a second
FARTHEST = 43  # bits: a point may move by 2^43 units in the last place, the root of a gap of 1e-6
MOVE = 2.0 ** (FARTHEST - 50)  # how far that is at most, relatively: the grid must reach there too
SHARES = (0.02, 0.5)  # of tol, for the move inside: the rest is left for the rounding
MOST_CENTRES = 2  # iterates to move towards
FINEST = 1e-15  # tolerance that is worth rounding for


def psd_floats(M: Exact) -> Array:
    """The nearest floats, with the diagonal raised by as few units as makes them exactly PSD."""
    nearest = exact.floats(M)
    for units in (0, 1, 2, 4, len(M), 4 * len(M)):
        raised = nearest + np.diag(np.diagonal(nearest) * (units * EPSILON))
        if not np.isfinite(raised).all() or exact.is_psd(exact.rationals(raised)):
            break
    return raised


def nearest_in_norm(target: Exact, norm: Exact, sizes: Array) -> Array:
    """Floats x for which |norm (x - target)| is small, on the grid of floats of these sizes.

    Where `norm` is ill-conditioned, the entries' own nearest floats are far from the best, and
    their errors can be made to cancel. This is Babai's rounding after a lattice reduction.
    """
    checkpoint()
    grid, count = exact.rationals(np.spacing(sizes)), len(target)
    start = np.array([(t / g).floor() for t, g in zip(target, grid, strict=True)]) * grid
    steps = np.vstack([norm * grid, exact.identity(count) * exact.power_of_two(-FARTHEST)]).T
    miss = np.append(exact.product(norm, target - start), [fmpq(0)] * count)
    scaled = np.vstack([steps, miss]) * exact.power_of_two(2 * FARTHEST + 10)
    rows = np.array([x.floor() for x in scaled.flat]).reshape(scaled.shape)
    # One long last coordinate keeps the target in a row of its own, which the rest then shorten.
    marker = [0] * count + [int(np.abs(rows).sum()) << count]
    lattice = exact.matrix(fmpz_mat, np.column_stack([rows, np.array(marker, dtype=object)]))
    mixes = exact.entries(lattice.lll(transform=True)[1])
    mix = mixes[np.flatnonzero(mixes[:, -1] != 0)[0]]
    return exact.floats(start - mix[:-1] * mix[-1] * grid)


def step_points(
    step: ExactStep, path: Sequence[Factored], proved: Enclosure, tol: float
) -> Iterator[Array]:
    """Ever better float matrices, each exactly PSD, from the iterates of a central path.

    Rounding can tip the optimum over a hard constraint, or on to a hinge's costly side. Earlier
    iterates lie further inside, so a share of `tol` is spent on a move towards one of them.
    """
    last = (proved.upper.witness or path[-1]).matrix
    yield (M := psd_floats(last))
    best, allowed = _worth(step, M), proved.lower.value * Fraction(max(tol, FINEST))
    if not 0 < allowed < math.inf or proved.upper.value == math.inf:
        return
    roundings: list[Callable[[Exact], Array | None]] = [psd_floats]
    if step.d * (step.d + 1) // 2 <= MOST_LATTICE:
        roundings.append(partial(_on_lattice, step))
    targets = list(islice(_inside(step, path, proved, allowed), len(SHARES) * MOST_CENTRES))
    for rounded, target in product(roundings, targets):
        if best <= proved.lower.value + allowed * 9 / 10:
            return
        found = rounded(target)
        if found is not None and (worth := _worth(step, found)) < best:
            best = worth
            yield found


def _inside(
    step: ExactStep, path: Sequence[Factored], proved: Enclosure, allowed: Fraction | float
) -> Iterator[Exact]:
    """Blends of the optimum and a feasible iterate that cost at most each share of `allowed`."""
    last = proved.upper.witness.matrix
    for point in path[::-1]:
        checkpoint()
        cost = step.upper(point).value - proved.upper.value
        for share in SHARES if allowed / 4 < cost < math.inf else ():
            t = exact.power_of_two(min(math.floor(math.log2(share) - _log2(cost / allowed)), 0))
            yield last + (point.matrix - last) * t


def _log2(ratio: Any) -> float:
    return math.log2(ratio.numerator) - math.log2(ratio.denominator)


def _worth(step: ExactStep, M: Array) -> Fraction | float:
    if not np.isfinite(M).all() or not exact.is_psd(given := exact.rationals(M)):
        return math.inf
    return step.upper(Factored.of_matrix(given)).value


def _on_lattice(step: ExactStep, M: Exact) -> Array | None:
    """Round in the barrier's norm at M. Its unit ball is feasible, and nearly as good as M."""
    i, j = np.triu_indices(step.d)
    roots = np.sqrt(exact.floats(np.diagonal(M)))
    sizes = np.abs(exact.floats(M[i, j])) * (1 + MOVE) + 1e-6 * roots[i] * roots[j]
    with exact.precision(4 * max(n.bit_length() for n in exact.integers(M)[0].flat) + 64):
        factor, _ = exact.pivoted_cholesky(M, 0)
        if factor.shape[1] < step.d or not np.isfinite(sizes).all():
            return None
        W = exact.entries(exact.solved(exact.matrix(arb_mat, factor)))
    with exact.precision(256):
        cone = exact.rationals(
            W[np.ix_(i, i)] * W[np.ix_(j, j)] + W[np.ix_(i, j)] * W[np.ix_(j, i)]
        )
    slack, u = (
        np.abs(step.excess(Factored.of_matrix(M))),
        step.differences(np.arange(len(step.pairs))),
    )
    hinges = (
        2 * step.unit * (u[:, :, i] * u[:, :, j]).sum(axis=1)[slack != 0] / slack[slack != 0, None]
    )
    stiffest = np.argsort(-np.abs(hinges).sum(axis=1))[: 3 * len(i)]
    norm = np.vstack([cone, hinges[stiffest]]) * np.where(i == j, fmpq(1, 2), fmpq(1))
    rounded = np.empty((step.d, step.d))
    rounded[i, j] = rounded[j, i] = nearest_in_norm(M[i, j], norm, sizes)
    return rounded


def lasso_answers(
    lasso: ExactLasso, proved: Enclosure, tol: float
) -> Iterator[tuple[Array, Array]]:
    """(A, theta) rounded plainly, then so that the kernels' products with the errors cancel."""
    A, theta = proved.upper.witness.A, proved.lower.witness
    with np.errstate(under="ignore"):
        plain, dual = exact.floats(A), exact.floats(theta)
    if not np.isfinite(plain).all():
        return
    # A barrier leaves remnants in the rows that are zero.
    lengths = np.abs(plain).max(axis=1)
    support = lengths > EPSILON * lengths.max()
    allowed = proved.upper.value * (1 + Fraction(max(tol, FINEST)) / 16)
    if lasso.upper(exact.rationals(plain * support[:, None]), 64).value <= allowed:
        plain = plain * support[:, None]
    yield plain, dual
    if lasso.shape[0] > MOST_LATTICE or not lasso.lam or not proved.upper.value:
        return
    plain, dual, share = plain.copy(), dual.copy(), exact.rational(max(tol, FINEST))
    root = exact.root_above(exact.rational(proved.upper.value), 8)
    rows, one = np.flatnonzero(plain.any(axis=1)), exact.identity(lasso.shape[0])
    for m, (kernel, unit) in enumerate(zip(lasso.kernels, lasso.units, strict=True)):
        K = exact.entries(kernel) * unit
        if len(rows):
            norm = np.vstack([K / root, one * (lasso.lam / root**2)])[:, rows] / share
            plain[rows, m] = nearest_in_norm(A[rows, m], norm, _sizes(plain[rows, m]))
        norm = np.vstack([K.T * (8 / lasso.lam / share), one / (root * exact.root_above(share, 8))])
        dual[:, m] = nearest_in_norm(theta[:, m] * (1 - share / 8), norm, _sizes(dual[:, m]))
    yield plain, dual


def _sizes(values: Array) -> Array:
    """A grid that is finer than this for a small entry would only slow the reduction."""
    return np.maximum(np.abs(values) * (1 + MOVE), 1e-6 * np.abs(values).max())
