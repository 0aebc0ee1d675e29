"""An interior-point method for the M-step that takes as many bits as each iterate needs.

Mehrotra's predictor-corrector steps along the HKM direction, in the notation of
`hinge/path_following.py`:

primal  A(N) - b = over - under,  N PSD,  over, under >= 0
dual    S = C + G(lam) PSD,  lam + upper_slack = c,  lam, upper_slack >= 0
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Balls, arb, arb_mat

SPARE_BITS = 96  # beyond what the Newton system's condition number takes
SHORT_STEP = 1e-4  # five in a row end the run


@dataclass(frozen=True, eq=False)
class DenseProgram:
    """min <C, N> + sum c_p [<A_p, N> - b_p]+, with each A_p written out, and PSD or its negative.

    A symmetric matrix is T + T' for an upper triangle T, so a row holds 2 A_p's triangle.
    """

    cost: Any
    rows: Balls
    offsets: Balls
    weights: Balls

    @cached_property
    def side(self) -> int:
        return int(self.cost.nrows())

    @cached_property
    def triangle(self) -> tuple[Any, ...]:
        return np.triu_indices(self.side)

    @cached_property
    def operator(self) -> Any:
        return exact.matrix(arb_mat, self.rows)

    @cached_property
    def traces(self) -> Balls:
        """2 tr A_p."""
        return self.rows[:, np.equal(*self.triangle)].sum(axis=1)

    def packed(self, N: Any) -> Balls:
        return exact.entries(N)[self.triangle] * np.where(np.equal(*self.triangle), 0.5, 1.0)

    def symmetric(self, upper: Balls) -> Any:
        full = np.empty((self.side, self.side), dtype=object)
        full[self.triangle] = full[self.triangle[::-1]] = upper
        return exact.matrix(arb_mat, full).mid()

    def apply(self, N: Any) -> Balls:
        return exact.entries(self.operator * exact.matrix(arb_mat, self.packed(N)))[:, 0]

    def adjoint(self, lam: Balls) -> Any:
        row = exact.matrix(arb_mat, lam[None]) * self.operator
        return self.symmetric(exact.entries(row)[0] / 2)


class Interior(NamedTuple):
    """A strictly interior point, or a direction from one."""

    N: Any
    S: Any
    under: Balls
    over: Balls
    lam: Balls
    upper_slack: Balls

    @property
    def complementarity(self) -> Any:
        products = self.under @ self.lam + self.over @ self.upper_slack
        return ((self.N * self.S).trace() + products).mid()

    def moved(self, move: Interior, primal: float, dual: float) -> Interior:
        lengths = primal, dual, primal, primal, dual, dual
        sums = [a + b * arb(t) for a, b, t in zip(self, move, lengths, strict=True)]
        return Interior(sums[0].mid(), sums[1].mid(), *map(exact.midpoints, sums[2:]))


def central_path(program: DenseProgram, bits: int) -> Iterator[tuple[Interior, int]]:
    """Iterates, each with the precision that resolves it. `bits` must resolve the start."""
    with exact.precision(bits):
        point, short_steps = _start(program), 0
    while short_steps < 5:
        with exact.precision(bits):
            bits = _needed_bits(program, point)
        yield point, bits
        with exact.precision(bits):
            try:
                point, length = _step(program, point)
            except (ZeroDivisionError, np.linalg.LinAlgError):
                return
        short_steps = short_steps + 1 if length < SHORT_STEP else 0


def _start(program: DenseProgram) -> Interior:
    """A centred point whose N and S exceed those of every optimum, as convergence asks."""
    c = program.weights
    S = (program.cost + program.adjoint(c * (program.traces > 0))).mid()
    mu = (c * np.abs(program.offsets)).sum().mid()
    N = _symmetrised(exact.solved(S) * mu)
    excess = exact.midpoints(program.apply(N) - program.offsets)
    root = np.sqrt((2 * mu / c) ** 2 + np.abs(excess) ** 2)
    small = mu / c + 2 * (mu / c) ** 2 / (root + np.abs(excess))
    under, over = small + np.maximum(-excess, 0), small + np.maximum(excess, 0)
    return Interior(N, S, *map(exact.midpoints, (under, over, mu / under, mu / over)))


def _needed_bits(program: DenseProgram, at: Interior) -> int:
    """The Newton system's condition is at most the square of (largest term / mu)."""
    dual_terms = program.cost.trace() + at.S.trace() + at.lam @ np.abs(program.traces)
    terms = at.N.trace() * dual_terms + at.lam @ np.abs(program.offsets) + program.weights @ at.over
    return SPARE_BITS + 2 * max(exact.log2(terms * len(at.lam) / at.complementarity), 0)


def _symmetrised(matrix: Any) -> Any:
    return ((matrix + matrix.transpose()) / 2).mid()


class _NewtonSystem:
    """dS = R + G(u),  A(dN) - D u = q,  dQ + W(dP) = T,  where W(X) = sym(P^-1 X Q).

    With (P, Q) = (N, S) that leaves one unknown an entry of N; with (S, N), one a hinge.
    """

    def __init__(self, program: DenseProgram, at: Interior) -> None:
        self.program, self.by_hinge = program, len(program.rows) < program.rows.shape[1]
        P, self.Q = self.ordered(at)
        self.inverse = _symmetrised(exact.solved(P))
        self.diagonal = at.under / at.lam + at.over / at.upper_slack
        self.residual = (program.cost + program.adjoint(at.lam) - at.S).mid()
        if self.by_hinge:
            images = [program.packed(self.scaled(program.symmetric(a / 2))) for a in program.rows]
            matrix = program.operator * exact.matrix(arb_mat, np.array(images).T)
            for p, entry in enumerate(self.diagonal):
                matrix[p, p] += entry
        else:
            i, j = program.triangle
            Y, Q = exact.entries(self.inverse), exact.entries(self.Q)
            half = Y[np.ix_(i, j)] * Q[np.ix_(j, i)]
            kronecker = Y[np.ix_(i, i)] * Q[np.ix_(j, j)] + Y[np.ix_(j, j)] * Q[np.ix_(i, i)]
            weighted = exact.matrix(arb_mat, program.rows.T * exact.midpoints(1 / self.diagonal))
            matrix = weighted * program.operator + exact.matrix(arb_mat, kronecker + half + half.T)
        self.matrix = matrix.mid()

    def ordered(self, point: Interior) -> tuple[Any, Any]:
        return (point.S, point.N) if self.by_hinge else (point.N, point.S)

    def scaled(self, matrix: Any) -> Any:
        return _symmetrised(self.inverse * matrix * self.Q)

    def solve(self, T: Any, q: Balls) -> tuple[Any, Any, Balls]:
        """dN, dS and u."""
        program = self.program
        if self.by_hinge:
            u = self._divided(program.apply(T - self.scaled(self.residual)) - q)
            dS = self.residual + program.adjoint(u)
            return T - self.scaled(dS), dS, u
        right = T - self.residual + program.adjoint(q / self.diagonal)
        upper = self._divided(2 * exact.entries(right)[program.triangle])
        dN = program.symmetric(upper * np.where(np.equal(*program.triangle), 2, 1))
        u = exact.midpoints((program.apply(dN) - q) / self.diagonal)
        return dN, self.residual + program.adjoint(u), u

    def _divided(self, right: Balls) -> Balls:
        return exact.entries(exact.solved(self.matrix, exact.matrix(arb_mat, right)))[:, 0]


def _step(program: DenseProgram, at: Interior) -> tuple[Interior, float]:
    system = _NewtonSystem(program, at)
    residual = program.offsets - program.apply(at.N) + at.over - at.under
    whiteners = _whitener(at.N), _whitener(at.S)

    def direction(T: Any, low: Balls, high: Balls) -> Interior:
        """Linearised: d(under lam) = low, d(over upper_slack) = high."""
        dN, dS, u = system.solve(T, residual + high / at.upper_slack - low / at.lam)
        dunder, dover = (low - at.under * u) / at.lam, (high + at.over * u) / at.upper_slack
        return Interior(dN, dS, dunder, dover, u, -u)

    low, high = -at.under * at.lam, -at.over * at.upper_slack
    guess = direction(-system.Q, low, high)
    primal, dual = _longest_steps(at, guess, whiteners)
    gap = at.complementarity
    left = float(at.moved(guess, min(primal, 1.0), min(dual, 1.0)).complementarity / gap)
    mu = gap / (program.side + 2 * len(at.lam)) * min(max(left, 1e-2), 1.0) ** 2

    dP, dQ = system.ordered(guess)
    T = system.inverse * mu - system.Q - _symmetrised(system.inverse * dP * dQ)
    move = direction(T, low + mu - guess.under * guess.lam, high + mu + guess.over * guess.lam)
    primal, dual = _longest_steps(at, move, whiteners)
    damping = 0.9 + 0.09 * min(primal, dual, 1.0)
    primal, dual = min(damping * primal, 1.0), min(damping * dual, 1.0)
    point, c = at.moved(move, primal, dual), program.weights
    # Early steps round coarsely, and their errors must not stay in lam + upper_slack.
    lesser = point.lam < point.upper_slack
    lam = exact.midpoints(np.where(lesser, point.lam, c - point.upper_slack))
    upper_slack = exact.midpoints(np.where(lesser, c - point.lam, point.upper_slack))
    return point._replace(lam=lam, upper_slack=upper_slack), max(primal, dual)


def _whitener(matrix: Any) -> Any:
    factor, _ = exact.pivoted_cholesky(exact.entries(matrix), 0)
    if factor.shape[1] < len(factor):
        raise np.linalg.LinAlgError("an iterate left the cone")
    return exact.solved(exact.matrix(arb_mat, factor))


def _longest_steps(at: Interior, move: Interior, whiteners: tuple[Any, Any]) -> tuple[float, float]:
    """How far the primal and the dual can each go. Relative to the point, floats are enough."""
    lowest = [
        np.linalg.eigvalsh(exact.floats(exact.entries(W * change * W.transpose())))[0]
        for W, change in zip(whiteners, move[:2], strict=True)
    ]
    lowest += [exact.floats(b / a).min() for a, b in zip(at[2:], move[2:], strict=True)]
    N, S, under, over, lam, upper_slack = lowest
    return 1 / max(-min(N, under, over), 1e-3), 1 / max(-min(S, lam, upper_slack), 1e-3)
