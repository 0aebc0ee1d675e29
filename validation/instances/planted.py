"""Instances built backwards from their optimality conditions, so no solver is needed."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import fft, linalg

from cvxmetric.formulations.checks import (
    Array,
    Indices,
    as_count,
    as_number,
    refuse_wide,
)
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem

WORST_CONDITION = 1e8  # rounding already limits the proved gap to about 1e-5 here
MOST_ENTRIES = 200_000_000


@dataclass(frozen=True, eq=False)
class Planted:
    """A problem that was built around its answer.

    Attributes
    ----------
    problem : Problem
        The instance.
    x : array or None
        An optimal point, up to the rounding of the construction; None if there is none.
    dual : array
        An optimal dual, or the proof of infeasibility.
    optimum : float
        Infinite if the problem is infeasible.
    """

    problem: Problem
    x: Array | None = field(repr=False)
    dual: Array = field(repr=False)
    optimum: float


def planted_step(
    d: int = 10,
    pairs: int = 200,
    *,
    views: int = 3,
    rank: int | None = None,
    condition: float = 1.0,
    degeneracy: float = 0.0,
    C: float | None = None,
    mu: float = 0.5,
    beta: float = 1.5,
    infeasible: bool = False,
    seed: int = 0,
) -> Planted:
    """An M-step whose optimum is known, without any solver.

    Each pair is made violated (lam = c), slack (lam = 0) or tight, and scaled to a distance
    that agrees. The features are then moved so that I + sum y lam A is PSD and annuls M.

    Parameters
    ----------
    d, pairs, views : int
        The side of M, and the numbers of pairs and views.
    rank : int, optional
        Of the optimal M; by default 3, or as much as fits. It takes rank (rank + 1) / 2 pairs.
    condition : float
        From 1 to 1e8. The eigenvalues of M, and the variances of the features that M ignores,
        are spread over about this ratio.
    degeneracy : float
        The share of the violated and slack pairs that are tight all the same. At 0 the optimal M
        is unique.
    C : float, optional
        By default 100 / pairs; `math.inf` gives hard constraints. The construction chooses alpha.
    mu, beta : float
        The thresholds of similar and dissimilar pairs.
    infeasible : bool
        Give hard constraints that no M satisfies.
    seed : int
        Draws the instance.

    Returns
    -------
    Planted
        Its `problem`, with the optimal `x`, `dual` and `optimum`.
    """
    d, pairs, views = as_count(d, "d"), as_count(pairs, "pairs"), as_count(views, "views")
    refuse_wide(d, "d", "lower it")
    _refuse_large(pairs * views * d, "pairs x views x d")
    rank = _checked_rank(rank, d, pairs)
    condition, degeneracy, rng = _shared_settings(condition, degeneracy, seed)
    mu, beta = as_number(mu, "mu", positive=True), as_number(beta, "beta", positive=True)
    if C is None:
        C = math.inf if infeasible else 100 / pairs
    hard = math.isinf(as_number(C, "C", positive=True, most=math.inf))
    if infeasible and not (hard and pairs >= 2):
        raise ValueError("an infeasible instance needs hard constraints (C=inf) and two pairs")

    labels = np.where(np.arange(pairs) % 2, 1.0, -1.0)
    # This many tight pairs fix M on its face and leave the multipliers unique.
    n_tight = max(_triangle(rank), min(_triangle(rank) + rank * (d - rank) // 2, pairs // 3))
    shares, stretch = _roles(rng, labels, n_tight, hard, degeneracy)
    distances = np.where(labels > 0, mu, beta) * stretch
    seen = rng.normal(size=(pairs, views, rank)) * np.geomspace(1, condition**-0.5, rank)
    seen *= np.sqrt(views * distances / np.sum(seen**2, axis=(1, 2)))[:, None, None]

    # On M's range the dissimilar pairs must outweigh the similar ones; alpha sees to that.
    together, apart = (_gram(seen, shares * (labels == y)) for y in (1, -1))
    odds = 0.5 / max(linalg.eigvalsh(together, apart)[-1], 1.0)
    alpha = odds / (1 + odds)
    lam = shares * np.where(labels > 0, alpha, 1 - alpha) * (10 / n_tight if hard else C)
    spectrum, axes = np.linalg.eigh(-_gram(seen, labels * lam))
    seen = seen @ (axes / np.sqrt(spectrum))  # now sum y lam A = -I there, and M = diag(spectrum)
    unseen = _ignored_features(rng, seen, labels * lam, d - rank, condition)
    rotation = np.linalg.qr(rng.normal(size=(d, d)))[0]
    differences = np.concatenate([seen, unseen], axis=2) @ rotation
    if infeasible:
        lam = _plant_conflict(rng, differences, labels, beta / mu)

    order = rng.permutation(pairs)
    samples, rows = _samples(rng, differences[order])
    problem = MetricStep(samples, rows, labels[order], mu, beta, C, alpha)
    if infeasible:
        return Planted(problem, None, lam[order], math.inf)
    factor = rotation[:rank].T * np.sqrt(spectrum)
    optimum = float(lam @ np.where(labels > 0, -mu, beta))
    return Planted(problem, factor @ factor.T, lam[order], optimum)


def planted_lasso(
    doublets: int = 100,
    *,
    views: int = 3,
    support: int | None = None,
    condition: float = 10.0,
    degeneracy: float = 0.0,
    seed: int = 0,
) -> Planted:
    """A group lasso whose only optimum is known, without any solver.

    With s a subgradient of the penalty, optimality says K a = z - theta / 2 and
    K theta = lam s in each view. A diagonal K meets both; it is then replaced by a dense
    positive definite one that agrees with it on a and theta.

    Parameters
    ----------
    doublets, views : int
        The side of the kernels, and their number.
    support : int, optional
        How many rows of the optimum are not zero; by default a fifth.
    condition : float
        From 1 to 1e8. The kernels' condition numbers are a small multiple of it.
    degeneracy : float
        The share of the zero rows whose dual constraint is tight all the same.
    seed : int
        Draws the instance.

    Returns
    -------
    Planted
        Its `problem`, in which lam is 1, with the optimal `x`, `dual` and `optimum`.
    """
    doublets, views = as_count(doublets, "doublets"), as_count(views, "views")
    _refuse_large(views * doublets**2, "views x doublets^2")
    support = max(doublets // 5, 1) if support is None else as_count(support, "support", least=0)
    if support > doublets:
        raise ValueError(f"support must be at most doublets = {doublets}, not {support}")
    condition, degeneracy, rng = _shared_settings(condition, degeneracy, seed)

    z = rng.choice([-1.0, 1.0], size=(doublets, 1))
    place = rng.permutation(doublets)[:, None]
    active, tight = place < support, place < support + round(degeneracy * (doublets - support))
    s = rng.uniform(0.5, 1, size=(doublets, views))
    s *= np.where(tight, 1, rng.uniform(0.5, 0.9, size=z.shape)) / linalg.norm(s, axis=1)[:, None]
    # With lam = 1 and a = length * s, the fit f = k a solves f (1 - f) = length * s^2 / 2.
    length = active * rng.uniform(0.3, 0.48, size=z.shape) / s.max(axis=1, keepdims=True) ** 2
    fit = active * (1 + np.sqrt(1 - 2 * length * s**2)) / 2
    A = z * length * s
    theta = 2 * z * (1 - fit)
    diagonals = s / (2 * (1 - fit))

    kernels = [
        _dense_kernel(rng, diagonals[:, m], np.column_stack([A[:, m], theta[:, m]]), condition)
        for m in range(views)
    ]
    optimum = float(np.sum(z * theta - theta**2 / 4))
    return Planted(GroupLasso(kernels, z[:, 0], 1.0), A, theta, optimum)


def _shared_settings(
    condition: float, degeneracy: float, seed: int
) -> tuple[float, float, np.random.Generator]:
    if not 1 <= as_number(condition, "condition") <= WORST_CONDITION:
        raise ValueError(f"condition must lie in [1, {WORST_CONDITION:g}], not {condition:g}")
    rng = np.random.default_rng(as_count(seed, "seed", least=0))
    return float(condition), as_number(degeneracy, "degeneracy", most=1), rng


def _refuse_large(entries: int, formula: str) -> None:
    if entries > MOST_ENTRIES:
        raise ValueError(f"{formula} is {entries:,}; the limit is {MOST_ENTRIES:,}")


def _triangle(rank: int) -> int:
    return rank * (rank + 1) // 2


def _checked_rank(rank: int | None, d: int, pairs: int) -> int:
    if rank is None:
        return max(r for r in (1, 2, 3) if r <= d and _triangle(r) <= pairs)
    if as_count(rank, "rank") > d:
        raise ValueError(f"rank must be at most d = {d}, not {rank}")
    if _triangle(rank) > pairs:
        raise ValueError(f"it takes {_triangle(rank)} pairs to fix rank {rank}, not {pairs}")
    return int(rank)


def _roles(
    rng: np.random.Generator, labels: Array, n_tight: int, hard: bool, degeneracy: float
) -> tuple[Array, Array]:
    """Each pair's multiplier as a share of its cap, and its distance over its threshold."""
    violated = rng.random(len(labels)) < (0.0 if hard else 0.2)
    shares = violated.astype(float)
    shares[:n_tight] = rng.uniform(0.2, 0.8, size=n_tight)
    offsets = np.where(violated, labels, -labels) * rng.uniform(0.05, 1, size=len(labels))
    offsets[: n_tight + round(degeneracy * (len(labels) - n_tight))] = 0
    return shares, np.exp(offsets)


def _gram(left: Array, weights: Array, right: Array | None = None) -> Array:
    """sum_p w_p mean_k left_pk right_pk', for arrays of pairs x views x features."""
    weighted = left * (weights / left.shape[1])[:, None, None]
    return np.tensordot(weighted, left if right is None else right, axes=([0, 1], [0, 1]))


def _ignored_features(
    rng: np.random.Generator, seen: Array, signed: Array, width: int, condition: float
) -> Array:
    """Features outside M's range, on which the dual slack is at least I / 2."""
    unseen = rng.normal(size=(*seen.shape[:2], width)) * np.sqrt(np.mean(seen**2))
    # Similar pairs vary more here, as they do along a nuisance; only such features may be large.
    together = signed[signed > 0].sum()
    if together:
        unseen[signed > 0] *= min(math.sqrt(-1.5 * signed[signed < 0].sum() / together), 5.0)
    unseen += seen @ _gram(seen, signed, unseen)  # clears the slack's off-diagonal block
    values, axes = np.linalg.eigh(_gram(unseen, signed))
    room = 0.5 / np.maximum(-values, 1e-300)
    return unseen @ (axes * np.sqrt(np.minimum(np.geomspace(1, condition, width), room)))


def _plant_conflict(
    rng: np.random.Generator, differences: Array, labels: Array, ratio: float
) -> Array:
    """Make pair 0 a mixture of similar pairs, which keep it under beta; return the proof.

    For v = sum w_p u_p with weights that sum to 1, vv' <= sum w_p u_p u_p' (Jensen).
    """
    similar = np.flatnonzero(labels > 0)[:3]
    weights = rng.dirichlet(np.full(len(similar), 4.0))
    growth = ratio * 2 / 3
    differences[0] = math.sqrt(growth) * np.tensordot(weights, differences[similar], axes=1)
    proof = np.zeros(len(labels))
    proof[0], proof[similar] = 1.0, growth * weights
    return proof


def _samples(rng: np.random.Generator, differences: Array) -> tuple[list[Array], Indices]:
    """Views and pairs with these differences. Pairs share samples, as they do in real data."""
    count = len(differences)
    hubs = len(differences) // 4 + 1
    centres = rng.normal(size=(hubs, *differences.shape[1:])) * np.median(np.abs(differences))
    hub = rng.integers(hubs, size=count)
    samples = np.concatenate([centres, centres[hub] + differences])
    rows = rng.permuted(np.column_stack([hub, hubs + np.arange(count)]), axis=1)
    return list(samples.swapaxes(0, 1)), rows


def _dense_kernel(
    rng: np.random.Generator, diagonal: Array, fixed: Array, condition: float
) -> Array:
    """D^(1/2) (P + (I - P) W (I - P)) D^(1/2), which acts on the columns of `fixed` as D does."""
    root = np.sqrt(diagonal)
    basis = linalg.orth(root[:, None] * fixed)  # P = basis basis'
    spectrum = rng.permutation(np.geomspace(1, condition, len(root)))
    W = fft.dctn(np.diag(spectrum), norm="ortho")  # a dense rotation at N^2 log N
    W -= basis @ (basis.T @ W)
    W -= (W @ basis - basis) @ basis.T
    return (W + W.T) / 2 * np.outer(root, root)
