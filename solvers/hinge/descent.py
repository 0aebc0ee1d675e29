"""Minimising an augmented Lagrangian over thin factors, by preconditioned L-BFGS.

With the dual slack S_k, and the generalised Hessian H of the envelopes in N, the Hessian in F is

    D -> 2 S_k D_k + 2 H(D F' + F D')_k F_k.

The preconditioner is a model of it, in which |S_k| replaces S_k and a sample of the hinges gives H.
The model is factorised once the steps have cost as much as that does. Until then it is approximated
by a Kronecker product. So the method is Newton's on a small problem, and L-BFGS on a vast one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.formulations.operators.psd import EIGH_FLOPS
from cvxmetric.proof.deadline import checkpoint, chunks
from cvxmetric.solvers.envelopes import applied
from cvxmetric.solvers.hinge.lagrangian import CALL_FLOPS, MEMORY_FLOPS, State
from cvxmetric.solvers.hinge.space import sample_rows
from cvxmetric.solvers.lbfgs import LBFGS
from cvxmetric.solvers.linalg import definite_solver, joined, split_like

ROWS_AN_UNKNOWN = 8  # in a sampled Hessian, whose eigenvalues are then right within a factor of 2.5
LEAST_ROWS = 400  # fewer would save nothing
UNKNOWNS_A_ROW = 4  # with more, factorised models made MKE three times slower
LARGEST_MODEL = 1 << 25  # entries of a Jacobian or a Hessian: 256 MiB
USUAL_STEPS = 10  # of a descent without a factorised model, so that one may cost as much
# Added to |S|, in its own unit, as rotations of F have no curvature. A rough model needs more.
EXACT_FLOOR = 1e-3
KRONECKER_FLOOR = 0.1


def descend(
    state: State, slacks: list[Array] | None, is_trusted: Callable[[State], bool], expected: int
) -> Iterator[tuple[State, float]]:
    """Each iterate after `state`, and what the model says is left to gain there.

    `slacks` from an earlier solution say more than those at the start, which is far off. The
    descent is `expected` to take so many more steps than usual.
    """
    function = state.function
    like = state.factors
    if not state.x.size:
        return

    def evaluate(x: Array) -> State:
        trial = function.at(split_like(x, like))
        return trial if is_trusted(trial) else replace(trial, value=math.inf)

    steps_paid = USUAL_STEPS + expected
    curvature = Curvature(state, is_start=True)
    slacks = slacks or state.slacks
    while True:
        steps_a_model = curvature.flops / state.flops
        is_exact = steps_a_model <= steps_paid
        model = NewtonModel(curvature, slacks) if is_exact else KroneckerModel(curvature, slacks)
        lbfgs = LBFGS(model.moved, precondition=model.solve, rescale=not is_exact)
        start = state
        previous_gain = math.inf
        for taken, state in enumerate(lbfgs.descend_from(evaluate, start, 0.0), 1):
            steps_paid += 1
            gain = float(state.gradient @ model.solve(state.gradient)) / 2
            if is_exact and gain > 2 * previous_gain:  # the model is stale
                break
            yield state, gain
            previous_gain = gain
            if taken >= steps_a_model:
                break
        if state is start:
            return
        curvature = Curvature(state)
        slacks = state.slacks


class Curvature:
    """H at one point, from a sample of the hinges that have any."""

    def __init__(self, at: State, is_start: bool = False) -> None:
        function = at.function
        part = function.part
        loss = part.whole.loss
        self.part = part
        self.factors = at.factors
        self.unit = part.slack_unit(at.factors, part.weights * at.slopes)

        curvatures = at.curvatures
        if is_start and function.width:
            # The first step will bring hinges from either side into the envelope's curved part.
            around = loss.curvature(at.residuals + function.width, 2 * function.width)
            curvatures = np.maximum(curvatures, around)
        curvatures = part.weights * curvatures
        curved = np.flatnonzero(curvatures[:-1] > 0)
        unknowns = len(at.x)
        row_flops = 2 * MEMORY_FLOPS * (sum(B.width for B in part.hinges.blocks) + unknowns)
        affordable = int(at.flops / (row_flops + unknowns**2))
        wanted = max(ROWS_AN_UNKNOWN * unknowns, affordable, LEAST_ROWS)
        self.rows = curved[sample_rows(len(curved), wanted)]
        count = len(self.rows)
        self.weights = curvatures[self.rows] * (len(curved) / max(count, 1))

        each = zip(function.terms, function.sigmas, at.proxes, at.Zs, strict=True)
        self.terms = function.terms
        self.jacobians = [h.jacobian(prox + Z / sigma, sigma) for h, sigma, prox, Z in each]

        # The cost of a `NewtonModel`, which factorises the smaller of two matrices.
        self.by_hinges = count < unknowns and not self.jacobians
        order = count if self.by_hinges else unknowns
        side = len(at.factors[0])
        self.flops = at.flops + count * (row_flops + unknowns * order) + order**3 / 2
        self.flops += sum(4 * CALL_FLOPS + 5 * EIGH_FLOPS * len(F) ** 3 for F in at.factors)
        self.flops += len(self.jacobians) * unknowns * side**2 * (2 * MEMORY_FLOPS + 8 * side)
        # Where few hinges hold many unknowns, a Newton step runs into kinks that it cannot see.
        is_blind = self.by_hinges and unknowns > UNKNOWNS_A_ROW * max(count, LEAST_ROWS // 4)
        if is_blind or max(count, order) * unknowns > LARGEST_MODEL:
            self.flops = math.inf

    @cached_property
    def hinges(self) -> PairHinges:
        """The operator B for which the loss's part of H is B'B."""
        return self.part.hinges.take(self.rows).scaled(np.sqrt(self.weights))

    def of_penalties(self, changes: Array) -> Array:
        """H(E) F for the penalties alone, given T E T' or a stack of them."""
        T = self.terms[0].basis
        images = sum(applied(J, changes) for J in self.jacobians)
        return T.T @ ((images + images.mT) @ (T @ self.factors[0] / 2))  # type: ignore[union-attr]


class NewtonModel:
    """A quarter of the Hessian, J'J + |S| / 2 and the penalties' part, by its Cholesky factor.

    Row p of J is B_p F. If J has fewer rows than columns, Woodbury's identity is applied in the
    bases in which |S| / 2 is the identity.
    """

    def __init__(self, curvature: Curvature, slacks: Sequence[Array]) -> None:
        checkpoint(curvature.flops)
        self.curvature = curvature
        factors = curvature.factors
        floor = EXACT_FLOOR * curvature.unit
        spectra = [((np.abs(e) + floor) / 2, V) for e, V in map(np.linalg.eigh, slacks)]
        if curvature.by_hinges:
            self.bases = [V / np.sqrt(e) for e, V in spectra]
            self.J = curvature.hinges.jacobian(factors, self.bases)
            self.invert = definite_solver(self.J @ self.J.T, 1.0)
            return
        self.J = curvature.hinges.jacobian(factors)
        hessian = self.J.T @ self.J
        start = 0
        for (e, V), F in zip(spectra, factors, strict=True):
            block = (V * e) @ V.T
            for column in range(F.shape[1]):
                entries = slice(start + column, start + F.size, F.shape[1])
                hessian[entries, entries] += block
            start += F.size
        if curvature.jacobians:
            self._add_penalties(hessian)
        self.invert = definite_solver(hessian)

    def _add_penalties(self, hessian: Array) -> None:
        """Their Hessian's product with each unit matrix in turn."""
        (F,) = self.curvature.factors
        T = self.curvature.terms[0].basis
        side = len(T)
        for rows in chunks(len(F), F.shape[1] * side * side, least=1):
            outers = np.einsum("ai,bk->ikab", T[:, rows], T @ F).reshape(-1, side, side)
            images = self.curvature.of_penalties(outers + outers.mT)
            first = rows.start * F.shape[1]
            hessian[first : first + len(images)] += images.reshape(len(images), -1) / 2

    def solve(self, gradient: Array) -> Array:
        if not self.curvature.by_hinges:
            return self.invert(gradient) / 4
        g = self._mapped([R.T for R in self.bases], gradient)
        return self._mapped(self.bases, g - self.invert(self.J @ g) @ self.J) / 4

    def moved(self, x: Array, step: Array) -> Array:
        """With a second-order correction: a step D also adds D D' to N, and so to every pair."""
        curvature = self.curvature
        steps = split_like(step, curvature.factors)
        second_order = curvature.hinges.forward(steps)
        if curvature.by_hinges:
            return x + step - self._mapped(self.bases, self.invert(second_order) @ self.J) / 2
        gradient = second_order @ self.J
        if curvature.jacobians:
            root = curvature.terms[0].basis @ steps[0]
            gradient += curvature.of_penalties(root @ root.T).ravel()
        return x + step - self.invert(gradient) / 2

    def _mapped(self, bases: Sequence[Array], vector: Array) -> Array:
        blocks = split_like(vector, self.curvature.factors)
        return joined([R @ G for R, G in zip(bases, blocks, strict=True)])


class KroneckerModel:
    """D -> 2 |S| D + K D R in each block, which two eigendecompositions make diagonal.

    K is the curved hinges' scatter, and R that of their images under F. The approximation takes
    the two to be independent, as in K-FAC (Martens and Grosse, 2015).
    """

    def __init__(self, curvature: Curvature, slacks: Sequence[Array]) -> None:
        self.like = curvature.factors
        self.bases = []
        self.diagonals = []
        strengths = curvature.hinges.pair_strengths()
        for block, F, S in zip(curvature.hinges.blocks, self.like, slacks, strict=True):
            checkpoint(4 * EIGH_FLOPS * len(S) ** 3)
            mapped = block.congruent(F)
            K = block.weighted_sum(4 * strengths * mapped.traces()) / block.samples.shape[1]
            R = mapped.weighted_sum(strengths)
            R /= np.trace(R) or 1.0
            e, V = np.linalg.eigh(S)
            whitener = V / np.sqrt(2 * (np.abs(e) + KRONECKER_FLOOR * curvature.unit))
            left_values, left = np.linalg.eigh(whitener.T @ K @ whitener)
            right_values, right = np.linalg.eigh(R)
            self.bases.append((whitener @ left, right))
            self.diagonals.append(1 + np.outer(left_values.clip(0), right_values.clip(0)))

    def moved(self, x: Array, step: Array) -> Array:
        return x + step

    def solve(self, gradient: Array) -> Array:
        each = zip(self.bases, self.diagonals, split_like(gradient, self.like), strict=True)
        return joined([U @ (U.T @ G @ W / D) @ W.T for (U, W), D, G in each])
