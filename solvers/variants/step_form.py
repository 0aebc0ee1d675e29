"""A step variant as a sum of terms in the whole whitened matrix N, where M = T N T'.

The terms are the PSD cone, the pairs' losses and the penalties. Newton's system in the entries of N
is factorised where it is small, and solved by conjugate gradients where it is not.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.metric_step import StepVariant
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.psd import psd_factor, signed_factors, symmetrised, whitener
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.proof.deadline import chunks
from cvxmetric.solvers.envelopes import (
    Cone,
    PenaltyTerm,
    RowJacobian,
    SpectralJacobian,
    Term,
    applied,
)
from cvxmetric.solvers.hinge.space import ScaledLoss, with_zeros
from cvxmetric.solvers.linalg import (
    conjugate_gradients,
    definite_solver,
    pack,
    triangle,
    unpack,
)
from cvxmetric.solvers.solver import Candidate
from cvxmetric.solvers.variants.composite import Composite, within_domain

STORED_ENTRIES = 1 << 26  # 512 MiB
WIDEST_STORED = 16  # times the views: past this side, a row costs more to read than to compute

SAMPLED_PAIRS = 1000  # any basis is exact, so a sample is enough to choose a good one
STRONGEST = 100.0  # times the trace's price: the most that a first multiplier is expected to be
HEADROOM = 5.0  # times the multipliers' mean: most are zero, so the others are about this
FAR = 30.0  # times the median: a longer pair counts in the whitening as one of this length
LARGEST_FACTORED = 900  # unknowns, past which conjugate gradients are quicker


class PairTerm(Term):
    """sum_p c_p loss(y_p dist_p - offset_p). Without a loss, none may be above 0.

    Each pair's matrix is stored as a packed row where all fit, and is formed anew otherwise.
    """

    def __init__(
        self, pairs: Differences, signs: Array, offsets: Array, weights: Array, loss: Loss | None
    ) -> None:
        self.pairs = pairs
        self.signs = signs
        self.offsets = offsets
        self.weights = weights
        self.loss = loss
        self.smooth = loss is not None and loss.smooth
        self.y = np.zeros(len(signs))
        self.rows = None
        self.traces = pairs.traces() * np.abs(signs)
        size = len(triangle(pairs.side)[0])
        if len(pairs) * size <= STORED_ENTRIES and pairs.side**2 <= 4 * WIDEST_STORED * pairs.width:
            rows = np.empty((len(pairs), size))
            for part in chunks(len(pairs), pairs.side**2):
                rows[part] = self._rows(part)
            self.rows = rows

    def _rows(self, chosen: slice | Indices) -> Array:
        if self.rows is not None:
            return self.rows[chosen]
        u = self.pairs.vectors(chosen)
        return pack(u.mT @ (u * self.signs[chosen, None, None]))

    def forward(self, x: Array) -> Array:
        return self.signs * self.pairs.inner(x) if self.rows is None else self.rows @ pack(x)

    def adjoint(self, y: Array) -> Array:
        if self.rows is None:
            return self.pairs.weighted_sum(self.signs * y)
        used = np.flatnonzero(y)
        packed = y[used] @ self.rows[used] if 8 * len(used) < len(y) else y @ self.rows
        return unpack(packed, self.pairs.side)

    def hessian(self, curvatures: Array) -> Array:
        """In the packed x."""
        size = len(triangle(self.pairs.side)[0])
        total = np.zeros((size, size))
        used = np.flatnonzero(curvatures > 0)
        for part in chunks(len(used), size, least=1024):
            rows = self._rows(used[part])
            rows *= np.sqrt(curvatures[used[part], None])
            total += rows.T @ rows
        return total

    def multiplier(self, v: Array, sigma: Any) -> Array:
        if self.loss is None:
            return sigma * np.maximum(v - self.offsets, 0)
        return self.weights * self.loss.envelope(v - self.offsets, self.weights / sigma)

    def jacobian(self, v: Array, sigma: Any) -> Array:
        if self.loss is None:
            return sigma * (v > self.offsets)
        return self.weights * self.loss.curvature(v - self.offsets, self.weights / sigma)

    def value(self, p: Array) -> float:
        return 0.0 if self.loss is None else float(self.weights @ self.loss.value(p - self.offsets))


class StepForm(Composite):
    """N = I puts a typical pair near its threshold."""

    first_level = 3.0  # a few times fewer pairs are then in doubt than at the start

    def __init__(
        self, problem: StepVariant, x: Array | None, dual: Any, strength: float = 0.0
    ) -> None:
        """`strength` is what the pairs' multipliers are expected to reach, if their loss allows."""
        self.problem = problem
        program = problem.program
        d = problem.d
        self.rows = rows = np.flatnonzero(program.weights)
        differences = program.operator.blocks[0]  # type: ignore[attr-defined]
        pairs = differences if len(rows) == len(differences) else differences.take(rows)
        views = len(problem.views)
        unit = problem.violation_unit
        self.offsets = program.offsets[rows]
        weights = program.weights[rows]
        loss = None if math.isinf(problem.C) else problem.loss
        self.caps = weights * (1.0 if loss is None else ScaledLoss.of(loss, unit).slope)

        sample = np.arange(0, len(rows), len(rows) // max(SAMPLED_PAIRS, 10 * d) + 1)
        sampled = pairs.take(sample)
        lengths = sampled.traces() / views
        typical = float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0
        strength = max(strength, STRONGEST * d / typical / max(len(rows), 1))
        self.expected = expected = np.minimum(self.caps, strength)
        shares = expected[sample] * np.minimum(FAR * typical / np.maximum(lengths, 1e-300), 1)
        scatter = sampled.weighted_sum(shares * len(rows) / max(len(sample), 1) / views)
        price = unit * max(float(expected.sum()), 1 / typical)
        self.basis = T = whitener(np.eye(d) + scatter) * math.sqrt(price / d)

        whitened = pairs.congruent(T)
        self.pairs = PairTerm(whitened, problem.labels[rows] / views, self.offsets, weights, loss)
        sizes = np.maximum(self.pairs.traces / unit, 1)
        self.pairs.scale = expected / unit / sizes**2
        self.cost = T.T @ T
        self.x = np.zeros((d, d))
        scale = price / float(np.sum(self.cost**2))
        self.penalised = [PenaltyTerm(h, np.zeros((d, d)), scale, T) for h in problem.penalties]
        self.terms = [Cone(d, price / d), self.pairs, *self.penalised]
        self._begin(x, dual)

    def _begin(self, x: Array | None, dual: Any) -> None:
        if x is not None:
            root = np.linalg.solve(self.basis, signed_factors(x)[0])
            self.x = root @ root.T
        if isinstance(dual, Mapping):
            self.pairs.y = np.asarray(dual["pairs"])[self.rows]
            for term, Z in zip(self.penalised, dual.get("penalties", ()), strict=False):
                term.y = np.asarray(Z)
            slack = psd_factor(self.gradient([term.y for term in self.terms]))
            self.terms[0].y = -slack @ slack.T

    def refitted(self, x: Array, proxes: Sequence[Array]) -> StepForm | None:
        """Large multipliers bring small features into play, which the basis has left small."""
        strength = HEADROOM * float(np.abs(self.pairs.y).sum()) / max(len(self.rows), 1)
        if not np.minimum(self.caps, strength).sum() > HEADROOM * self.expected.sum():
            return None
        here = self.candidate(x, proxes)
        self.pairs.rows = None  # so that two sets of rows are never held at once
        return StepForm(self.problem, here.x, here.dual, strength)

    def candidate(self, x: Array, zeros: Sequence[Array], steps: int = 1) -> Candidate:
        root = self.basis @ psd_factor(zeros[0])
        M = root @ root.T
        lam = np.zeros(len(self.problem.pairs))
        lam[self.rows] = self.pairs.y
        kept = np.all([(p != 0) & (p.T != 0) for p in zeros[2:]], axis=0)
        if zeros[2:] and not kept.all():
            M = with_zeros(M, kept, np.sum(self.basis**2, axis=1))
        dual = {"pairs": lam, "penalties": [term.y for term in self.penalised]}
        return Candidate(within_domain(self.problem, M), dual, steps)

    def tighten(self, x: Array, allowed: float) -> None:
        if self.pairs.loss is None and (total := self.pairs.y.sum()):
            most = allowed / float(np.vdot(self.cost, x) or math.inf) * self.problem.violation_unit
            self.pairs.offsets = self.offsets - 0.2 * min(allowed / total, abs(most))

    def direction(self, gradient: Array, jacobians: Sequence[Any], damping: float) -> Array:
        d = len(gradient)
        size = d * (d + 1) // 2
        terms = list(zip(self.terms, jacobians, strict=True))
        if size > LARGEST_FACTORED:
            return self._iterated(gradient, terms, damping)
        hessian = self.pairs.hessian(jacobians[1])
        hessian += packed_hessian(jacobians[0], np.eye(d))
        for J in jacobians[2:]:
            hessian += packed_hessian(J, self.basis)
        return unpack(definite_solver(hessian, damping)(-pack(gradient)), d)

    def _iterated(self, gradient: Array, terms: list[Any], damping: float) -> Array:
        """Only the pairs with curvature are visited. The cone's own part is inverted exactly."""
        (_, cone), (_, curvatures), *penalised = terms
        used = np.flatnonzero(curvatures)
        pairs = self.pairs.pairs.take(used)
        weights = (curvatures * self.pairs.signs**2)[used]

        def product(D: Array) -> Array:
            total = damping * D + cone(D) + pairs.weighted_sum(weights * pairs.inner(D))
            return sum((b.adjoint(applied(J, b.forward(D))) for b, J in penalised), total)

        V = cone.vectors
        squares = np.sum(
            pairs.congruent(V).vectors(slice(None, None, len(used) // 2000 + 1)) ** 2, axis=1
        )
        spread = (squares.T * weights[:: len(used) // 2000 + 1]) @ squares * (len(used) // 2000 + 1)
        diagonal = damping + cone.ratios + spread / self.pairs.pairs.samples.shape[1]
        probe = symmetrised(np.random.default_rng(0).normal(size=V.shape))
        for term, J in penalised:
            image = term.forward(probe)
            mean = np.vdot(image, applied(J, image)) / np.vdot(image, image)
            lengths = np.sum((self.basis @ V) ** 2, axis=0)
            diagonal += max(mean, 0.0) * np.outer(lengths, lengths)
        direction, _ = conjugate_gradients(
            product, lambda R: V @ (V.T @ R @ V / diagonal) @ V.T, -gradient
        )
        return symmetrised(direction)


def packed_hessian(jacobian: Any, basis: Array) -> Array:
    """The matrix of the quadratic form D -> <E, J(E)>, where E = basis D basis'."""
    if isinstance(jacobian, np.ndarray):
        return _entrywise_hessian(jacobian, basis)
    if isinstance(jacobian, SpectralJacobian):
        return _entrywise_hessian(jacobian.ratios, jacobian.vectors.T @ basis)
    if isinstance(jacobian, RowJacobian):
        outers = basis[:, :, None] * (jacobian.outer @ basis)[:, None]
        along = pack(outers + outers.mT) / 2
        return _entrywise_hessian(jacobian.diagonal, basis) - along.T @ along
    side = len(basis)
    hessian = np.eye(side * (side + 1) // 2)
    for part in chunks(len(hessian), side * side):
        images = basis @ unpack(hessian[part], side) @ basis.T
        images = basis.T @ jacobian(images) @ basis
        hessian[part] = pack(images + images.mT) / 2
    return hessian


def _entrywise_hessian(curvatures: Array, basis: Array) -> Array:
    """Of sum_ab curvature_ab E_ab^2, from the rows of the symmetric Kronecker product."""
    positions, weights, _ = triangle(len(basis))
    i, j = np.divmod(positions, len(basis))
    roots = np.sqrt((curvatures + curvatures.T)[i, j] / 2) * weights
    used = np.flatnonzero(roots)
    first = basis[:, i] * (weights / 2)
    second = basis[:, j]
    rows = first[i[used]] * second[j[used]]
    rows += second[i[used]] * first[j[used]]
    rows *= roots[used, None]
    return rows.T @ rows
