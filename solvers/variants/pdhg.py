"""The first-order solver of any variant."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.penalised import Penalised
from cvxmetric.solvers.restarts import calls_restart
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.variants.composite import Block, Composite, prox_from
from cvxmetric.solvers.variants.forms import form_of

CHECK_EVERY = 50  # steps, or a twentieth of those so far: a certificate costs tens of them


@dataclass(frozen=True)
class CompositePDHG(Solver):
    """Primal-dual hybrid gradient (Chambolle and Pock, 2011) on min f(x) + sum_b F_b(L_b x).

    f is the trace on the PSD cone, or the row norms. The steps are reflected and averaged with
    their start as in Halpern's iteration, and restarted (Lu and Yang, 2024). At a restart each
    term gets the dual step that suits how far its multiplier has moved. With `patience`, it gives
    up after that many steps in which it moved no less than before.
    """

    patience: int | None = None

    name = "pdhg"
    solves = Penalised
    first_order = True
    iteration_limit = 200_000

    def iterates(self, problem: Any, request: Request) -> Iterator[Iterate]:
        run = _Run(form_of(problem, request, newton=False), request.tol)
        least, since = math.inf, 0
        while run.steps - since <= max(self.patience or math.inf, 2 * since):
            yield from run.epoch()
            if (refitted := run.form.refitted(run.x, run.proxes)) is not None:
                run.adopt(refitted)
                least = math.inf
            if run.residual < least / 2:
                least, since = run.residual, run.steps
            elif run.residual == 0:
                break
        yield run.candidate(steps=0)


class _Run:
    def __init__(self, form: Composite, tol: float) -> None:
        self.tol, self.steps, self.check_at = tol, 0, 10
        self.adopt(form)

    def adopt(self, form: Composite) -> None:
        self.form, self.x, self.residual = form, form.x, math.inf
        self.base, *self.blocks = form.blocks
        self.proxes = [block.forward(self.x) for block in form.blocks]
        self.norms = np.array([_squared_norm(block, self.x.shape) for block in self.blocks])
        self.levels = np.ones(len(self.blocks))

    def candidate(self, steps: int = 1) -> Candidate:
        return self.form.candidate(self.x, self.proxes, steps)

    def epoch(self) -> Iterator[Iterate]:
        """Halpern steps from the current point, until the fixed-point residual calls a restart."""
        blocks = self.blocks
        sigmas = [k * b.stiffness for k, b in zip(self.levels, blocks, strict=True)]
        inverse = float(self.levels @ self.norms) or self.base.stiffness  # of the primal step
        # A state is x, its images and the multipliers: all three are averaged alike.
        state = anchor = [self.x, *(b.forward(self.x) for b in blocks), *(b.y for b in blocks)]
        first = previous = math.inf
        for k in range(1, 10**9):
            x, images, ys = state[0], state[1 : 1 + len(blocks)], state[1 + len(blocks) :]
            slope = sum((b.adjoint(y) for b, y in zip(blocks, ys, strict=True)), self.form.cost)
            v = x - slope / inverse
            self.base.y = self.base.multiplier(v, inverse)
            self.x = self.proxes[0] = prox_from(v, self.base.y, inverse)
            new_images, squared = [], inverse * float(np.sum((self.x - x) ** 2))
            for j, (block, old, y, sigma) in enumerate(
                zip(blocks, images, ys, sigmas, strict=True)
            ):
                new_images.append(image := block.forward(self.x))
                v = 2 * image - old + y / sigma
                block.y = block.multiplier(v, sigma)
                self.proxes[j + 1] = prox_from(v, block.y, sigma)
                squared += float(np.vdot(moved := block.y - y, moved / sigma - 2 * (image - old)))
            self.residual = residual = math.sqrt(max(squared, 0))
            first, self.steps = residual if k == 1 else first, self.steps + 1
            if self.steps < self.check_at:
                yield self.candidate
            else:
                self.check_at += max(CHECK_EVERY, self.steps // 20)
                yield self.candidate()
            if calls_restart(k, self.steps, first, previous, residual):
                break
            new, keep, previous = (
                [self.x, *new_images, *(b.y for b in blocks)],
                k / (k + 1),
                residual,
            )
            state = [
                keep * (2 * b - a) + (1 - keep) * z
                for a, b, z in zip(state, new, anchor, strict=True)
            ]
        self._rebalance(anchor[0], anchor[1 + len(blocks) :])
        self.form.tighten(self.x, self.tol * self.form.size(self.x, self.proxes))

    def _rebalance(self, x: Array, ys: list[Array]) -> None:
        """sigma_b = |dy_b| / (|L_b| |dx|) minimises the method's error bound."""
        primal = float(np.sum((self.x - x) ** 2))
        duals = np.array(
            [np.sum((b.y - y) ** 2 / b.stiffness) for b, y in zip(self.blocks, ys, strict=True)]
        )
        if primal > 0 and duals.any():
            wanted = np.sqrt(duals / primal / np.maximum(self.norms, 1e-300))
            # A term whose multiplier is at rest keeps a share, in case it is needed again.
            wanted = np.maximum(
                wanted, 0.01 * (wanted @ self.norms) / np.maximum(self.norms, 1e-300)
            )
            self.levels *= np.clip(wanted / self.levels, 1e-2, 1e2) ** 0.5
        elif primal > 0 or duals.any():
            self.levels *= 3.0 if duals.any() else 1 / 3
        self.levels = np.clip(self.levels, 1e-15, 1e15)


def _squared_norm(block: Block, shape: tuple[int, ...]) -> float:
    """Of L' stiffness L by power iteration, with a safety margin."""
    noise = np.random.default_rng(0).normal(size=shape)
    x = block.adjoint(
        block.stiffness * block.forward(noise @ noise.T if shape[0] == shape[1] else noise)
    )
    estimate = 0.0
    for _ in range(50):
        if not (length := float(np.linalg.norm(x))):
            return 0.0
        x = block.adjoint(block.stiffness * block.forward(x / length))
        before, estimate = estimate, float(np.linalg.norm(x))
        if estimate - before <= 1e-3 * estimate:
            break
    return 1.1 * estimate
