"""An M-step or a variant in whitened units, as the stochastic method sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from itertools import islice
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.metric_step import MetricStep, StepVariant
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.psd import psd_factor
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.terms.losses import Hinge
from cvxmetric.solvers.hinge.band import sampling_error
from cvxmetric.solvers.hinge.first_order import Work, recovered_dual
from cvxmetric.solvers.hinge.space import Whitened
from cvxmetric.solvers.solver import Candidate, Request
from cvxmetric.solvers.variants.composite import within_domain
from cvxmetric.solvers.variants.pdhg import CompositePDHG
from cvxmetric.solvers.variants.step_form import StepForm


class Space(ABC):
    """min <cost, N> + sum_p weights_p loss(signs_p <B_p, N> - offsets_p) + penalties."""

    cost: Array
    pairs: Differences  # the B_p
    signs: Array
    offsets: Array
    weights: Array
    loss: Loss
    start: Array  # a factor of N
    unit: float  # the trace at which a typical pair is at its threshold

    def subgradient(self, factor: Array, rows: Indices) -> Array:
        """Of the losses, estimated without bias from these rows."""
        vectors, signs = self.pairs.vectors(rows), self.signs[rows]
        _, views, side = vectors.shape
        mapped = (vectors.reshape(-1, side) @ factor).reshape(len(rows), views * factor.shape[1])
        excess = signs * np.vecdot(mapped, mapped) - self.offsets[rows]
        slopes = signs * self.weights[rows] * self.loss.subgradient(excess)
        used = np.flatnonzero(slopes)
        scale, vectors = len(self.signs) / max(len(rows), 1), vectors[used]
        weighted = vectors * (scale * slopes[used, None, None])
        return weighted.reshape(-1, side).T @ vectors.reshape(-1, side)

    def penalty_gradient(self, N: Array, eta: float) -> Array | float:
        return 0.0

    @abstractmethod
    def candidate(self, N: Array) -> Candidate:
        """With a dual that costs nothing."""

    @abstractmethod
    def certified(self, N: Array, drawn: int, work: Work) -> Candidate:
        """With a dual recovered from a point that has seen `drawn` pairs, at about equal work."""


class StepSpace(Space):
    def __init__(self, problem: MetricStep, request: Request) -> None:
        self.space = Whitened.of(problem)
        program: Any = self.space.program
        (self.cost,), (self.pairs,) = program.costs, program.operator.blocks
        self.signs, self.loss, self.unit = problem.labels / len(problem.views), Hinge(), 1.0
        self.offsets, self.weights = program.offsets, program.weights
        self.start = np.zeros((self.pairs.side, 0))
        if request.x is not None:
            (self.start,) = self.space.factors(request.x)

    def candidate(self, N: Array) -> Candidate:
        return self.space.candidate([psd_factor(N)])

    def certified(self, N: Array, drawn: int, work: Work) -> Candidate:
        factors, move = [psd_factor(N)], sampling_error(self.space.program, drawn)
        return self.space.candidate(
            factors, recovered_dual(self.space.program, factors, move, work)
        )


class VariantSpace(Space):
    def __init__(self, problem: StepVariant, request: Request) -> None:
        self.problem, self.form = problem, StepForm(problem, request.x, request.dual)
        term = self.form.pairs
        self.cost, self.pairs, self.signs = self.form.cost, term.pairs, term.signs
        self.offsets, self.weights, self.loss = term.offsets, term.weights, problem.loss
        self.start, self.unit = psd_factor(self.form.x), problem.d
        self._squared_norm = len(problem.penalties) * np.linalg.norm(self.form.basis, 2) ** 4

    def penalty_gradient(self, N: Array, eta: float) -> Array | float:
        """One step of the linearised method of multipliers, with the longest stable dual step."""
        total: Array | float = 0.0
        for block in self.form.penalised:
            sigma = 1 / (eta * self._squared_norm)
            block.y = block.multiplier(block.forward(N) + block.y / sigma, sigma)
            total = total + block.adjoint(block.y)
        return total

    def candidate(self, N: Array) -> Candidate:
        root = self.form.basis @ psd_factor(N)
        x = within_domain(self.problem, root @ root.T)
        return Candidate(x, np.zeros(len(self.problem.pairs)))

    def certified(self, N: Array, drawn: int, work: Work) -> Candidate:
        x: Any = self.candidate(N).x
        start = Request(work.request.tol, x, self.problem.dual_from(x))
        steps = work.affordable_steps(work.hinges)
        (last,) = deque(islice(CompositePDHG().iterates(self.problem, start), steps), maxlen=1)
        return Candidate(x, (last if isinstance(last, Candidate) else last()).dual)
