"""MMC (Xing, Ng, Jordan and Russell, 2002) by L-BFGS on a thin factor of M.

It maximises the sum of the dissimilar pairs' distances, with the similar pairs' squared distances
summing to at most 1. Columns are added to the factor until the dual slack is PSD.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.mmc.problem import MMCProblem
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.psd import psd_factor
from cvxmetric.solvers.lbfgs import LBFGS, Evaluation
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver

NEW_COLUMNS = 10  # the optimal rank is usually below the number of classes
ROUNDS = 30  # of descent, each with new columns and a finer gradient
FINEST = 1e-14  # relative gradient


@dataclass(frozen=True)
class FactoredMMC(Solver):
    """Where S = I and M = F F' / |F|^2, maximise sum_p |F' z_p| / |F| by L-BFGS.

    With G = sum_p z_p z_p' / |F' z_p|, a stationary F of unit norm has G F = g F, and it is
    optimal unless G has an eigenvalue above g. Such eigenvectors join F as new columns.
    """

    solves = MMCProblem
    iteration_limit = 20_000

    @property
    def name(self) -> str:
        return "lbfgs"

    def iterates(self, problem: MMCProblem, request: Request) -> Iterator[Iterate]:
        with request.building():
            pairs = problem.whitened
            factor = _first_factor(problem, request.x)
        accuracy = max(request.tol / 3, FINEST)
        for _ in range(ROUNDS):
            for here in LBFGS().descend(partial(_evaluate, pairs), factor, 0.1):
                size = np.linalg.norm(here.x)
                factor = here.x / size
                if np.linalg.norm(here.gradient) * size <= -here.value * accuracy:
                    break
                yield partial(_candidate, problem, factor)
            yield _candidate(problem, factor)
            factor = _widened(pairs, factor)
            accuracy = max(accuracy / 3, FINEST)


def _first_factor(problem: MMCProblem, start: Array | None) -> Array:
    if start is None or not start.any():
        pairs = problem.whitened
        factor = np.linalg.eigh(pairs.weighted_sum(1 / _lengths(pairs)))[1][:, -NEW_COLUMNS:]
    else:
        back = problem.cost @ problem.whitening
        factor = psd_factor(back.T @ start @ back)
    return _thinned(factor)


def _lengths(pairs: Differences) -> Array:
    lengths = np.sqrt(pairs.traces())
    return np.maximum(lengths, 1e-12 * lengths.max() or 1.0)


def _evaluate(pairs: Differences, factor: Array) -> Evaluation:
    lengths = _lengths(pairs.congruent(factor))
    size = float(np.linalg.norm(factor))
    g = float(lengths.sum()) / size
    GF = pairs.weighted_product(1 / lengths, factor)
    return Evaluation(factor, -g, (g / size * factor - GF) / size)


def _widened(pairs: Differences, factor: Array) -> Array:
    lengths = _lengths(pairs.congruent(factor))
    values, vectors = np.linalg.eigh(pairs.weighted_sum(1 / lengths))
    violations = np.clip(values[-NEW_COLUMNS:] / lengths.sum() - 1, 0, 1)
    return _thinned(np.hstack([factor, vectors[:, -NEW_COLUMNS:] * np.sqrt(violations) / 2]))


def _thinned(factor: Array) -> Array:
    """The same metric without its empty columns, scaled to unit norm."""
    left, singular, _ = np.linalg.svd(factor, full_matrices=False)
    return (left * singular)[:, singular > 1e-7 * singular[0]] / math.hypot(*singular)


def _candidate(problem: MMCProblem, factor: Array) -> Candidate:
    root = problem.whitening @ factor
    return Candidate(root @ root.T, 1 / _lengths(problem.whitened.congruent(factor)))
