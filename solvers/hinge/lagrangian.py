"""The augmented Lagrangian of a working set of hinges, as a function of thin factors.

With N_k = F_k F_k' and the residuals r = A(N) - b, it is

    f(F) = sum_k <C_k, N_k> + sum_p c_p e(r_p + w u_p) + sum_j e_j(T N T' + Z_j / sigma_j).

Here e is the loss's Moreau envelope of width w, and u_p is the multiplier of hinge p as a share of
c_p. The e_j are the penalties' envelopes. The gradients of all these envelopes are the next
multipliers lam and Z (Rockafellar, 1976). The gradient of f is 2 S_k F_k, with their dual slack

    S_k = C_k + sum_p lam_p A_pk + sum_j T' Z_j T.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.solvers.envelopes import PenaltyTerm, prox_from
from cvxmetric.solvers.hinge.working_set import WorkingSet
from cvxmetric.solvers.lbfgs import Evaluation
from cvxmetric.solvers.linalg import joined

# Costs are counted in the flops that BLAS does in the same time, so no choice rests on a clock.
CALL_FLOPS = 4e6  # the calls to NumPy that one block takes in an evaluation
HINGE_FLOPS = 1000  # the entrywise operations on one hinge
MEMORY_FLOPS = 50  # one number that is gathered from memory


@dataclass(frozen=True, eq=False)
class State(Evaluation):
    """f at one point. `x` holds the factors as one vector."""

    factors: list[Array]
    residuals: Array
    slopes: Array  # the next u
    Zs: list[Array]  # the next multipliers of the penalties
    proxes: list[Array]  # the points at which those are subgradients
    function: Lagrangian

    @cached_property
    def slacks(self) -> list[Array]:
        part = self.function.part
        slacks = part.slack(part.weights * self.slopes)
        for term, Z in zip(self.function.terms, self.Zs, strict=True):
            slacks[0] += term.adjoint(Z)
        return slacks

    @property
    def curvatures(self) -> Array:
        """The second derivative of the loss's envelope, for each hinge."""
        function = self.function
        return function.part.whole.loss.curvature(self.residuals + function.shifts, function.width)

    @cached_property
    def size(self) -> float:
        """About the objective, which gives errors their unit."""
        return abs(self.value - self.function.constant) or 1.0

    @cached_property
    def errors(self) -> Array:
        """What the loss, and then each penalty, adds to the relative gap by being smoothed."""
        function = self.function
        errors = np.zeros(1 + len(self.Zs))
        if function.width:
            loss = function.part.whole.loss
            moves = function.width * (self.slopes - function.centres)  # from each prox to r
            rises = loss.value(self.residuals) - loss.value(self.residuals - moves)
            errors[0] = function.part.weights @ (rises - self.slopes * moves)
        each = zip(function.terms, function.sigmas, self.Zs, strict=True)
        errors[1:] = [np.linalg.norm(Z) * np.linalg.norm(Z - h.y) / sigma for h, sigma, Z in each]
        return errors / self.size

    @property
    def dual_step(self) -> float:
        """How far the multipliers would move, squared, in the method's own metric."""
        function = self.function
        moved = function.width * float(
            function.part.weights @ (self.slopes - function.centres) ** 2
        )
        for term, sigma, Z in zip(function.terms, function.sigmas, self.Zs, strict=True):
            moved += float(np.sum((Z - term.y) ** 2)) / sigma
        return moved

    @property
    def complementarity(self) -> float:
        """|<S, N>|, as a share of the objective."""
        return abs(float(self.gradient @ self.x)) / 2 / self.size

    @property
    def stationarity(self) -> float:
        """|S F| |F|, as a share of the objective."""
        return float(np.linalg.norm(self.gradient) * np.linalg.norm(self.x)) / 2 / self.size

    @cached_property
    def flops(self) -> float:
        """The cost of one such evaluation."""
        part = self.function.part
        flops = HINGE_FLOPS * len(part) + CALL_FLOPS * (len(self.Zs) + len(self.factors))
        for block, F in zip(part.hinges.blocks, self.factors, strict=True):
            rank = F.shape[1]
            flops += block.samples.size * (4 * rank + MEMORY_FLOPS)
            flops += MEMORY_FLOPS * len(block) * block.samples.shape[1] * rank
        return flops


@dataclass(frozen=True, eq=False)
class Lagrangian:
    """f for given multipliers and penalty parameters. The Z_j are the `y` of the `terms`."""

    part: WorkingSet
    centres: Array  # u
    width: float  # w
    terms: Sequence[PenaltyTerm] = ()
    sigmas: Sequence[float] = ()

    @cached_property
    def shifts(self) -> Array:
        return self.width * self.centres

    @cached_property
    def constant(self) -> float:
        """By how much f exceeds the usual augmented Lagrangian."""
        total = float(self.part.weights @ (self.shifts * self.centres))
        for term, sigma in zip(self.terms, self.sigmas, strict=True):
            total += float(np.vdot(term.y, term.y)) / sigma
        return total / 2

    def at(self, factors: list[Array]) -> State:
        part = self.part
        loss = part.whole.loss
        values, products = part.hinges.linearised(factors)
        means = [A @ F for A, F in zip(part.mean, factors, strict=True)]
        residuals = np.append(values, sum(map(np.vdot, means, factors)))
        residuals -= part.offsets

        shifted = residuals + self.shifts
        slopes = loss.envelope(shifted, self.width)
        lam = part.weights * slopes
        to_prox = self.width * slopes
        shifted -= to_prox
        value = float(part.weights @ loss.value(shifted) + lam @ to_prox / 2)

        halves = products(lam[:-1])  # they become the S_k F_k
        for half, C, mean, F in zip(halves, part.costs, means, factors, strict=True):
            priced = C @ F
            value += float(np.vdot(priced, F))
            half += priced + lam[-1] * mean

        Zs = []
        proxes = []
        for term, sigma in zip(self.terms, self.sigmas, strict=True):
            root = term.basis @ factors[0]
            v = root @ root.T + term.y / sigma
            Z = term.multiplier(v, sigma)
            Zs.append(Z)
            proxes.append(prox_from(v, Z, sigma))
            value += term.value(proxes[-1]) + float(np.vdot(Z, Z)) / (2 * sigma)
            halves[0] += term.basis.T @ ((Z + Z.T) / 2 @ root)
        gradient = 2 * joined(halves)
        return State(joined(factors), value, gradient, factors, residuals, slopes, Zs, proxes, self)
