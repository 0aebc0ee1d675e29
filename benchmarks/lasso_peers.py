"""celer and skglm on the group lasso, warm, from arrays to an answer.

Both minimise |y - X w|^2 / (2 rows) + alpha sum |w_g|, and get the block design as a sparse
matrix. Neither can be interrupted, so each runs in a child process that is ended at the cap.
"""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from functools import cache, partial
from multiprocessing.connection import Connection
from statistics import median

import numpy as np
from harness import timed
from scipy import sparse

import cvxmetric as cm

TOL = 1e-6
REPEATS = 3
LONG_RUN = 2.0  # seconds, from which a run is timed once


def block_design(problem: cm.GroupLasso) -> tuple[sparse.csc_matrix, np.ndarray, dict]:
    """X, y, and the settings that both peers share."""
    doublets, views = problem.shape
    i, j = problem.pairs.T
    kernels = [(u @ u.T) ** 2 for u in (view[i] - view[j] for view in problem.views)]
    size = views * doublets
    rows = np.repeat(np.arange(size, dtype=np.int32).reshape(views, doublets), doublets, axis=0)
    starts = np.arange(size + 1, dtype=np.int32) * doublets
    design = sparse.csc_matrix((np.ravel(kernels), rows.ravel(), starts), shape=(size, size))
    groups = np.arange(size).reshape(views, doublets).T.tolist()
    settings = {"groups": groups, "alpha": problem.lam / (2 * size), "fit_intercept": False}
    return design, np.tile(problem.z, views), settings


def fit_celer(problem: cm.GroupLasso, optimum: float, tol: float) -> np.ndarray:
    """celer stops at a gap of its tol times |y|^2 / rows."""
    from celer import GroupLasso

    design, target, settings = block_design(problem)
    model = GroupLasso(tol=tol * optimum / (2 * target @ target), max_iter=1000, **settings)
    return model.fit(design, target).coef_.reshape(problem.shape[::-1]).T


def fit_skglm(problem: cm.GroupLasso, optimum: float, tol: float) -> np.ndarray:
    """skglm stops when no group misses its optimality condition by more than its tol."""
    from skglm import GroupLasso

    design, target, settings = block_design(problem)
    model = GroupLasso(tol=tol * settings["alpha"], max_iter=1000, **settings)
    return model.fit(design, target).coef_.reshape(problem.shape[::-1]).T


# Each peer is timed at the loosest of its tolerances that brings it within TOL of our bound.
PEERS = {"celer": (fit_celer, [TOL]), "skglm": (fit_skglm, [10.0**-k for k in range(1, 9)])}


@cache
def _warm(fit: Callable) -> None:
    """Imports and compilation are not timed. A forked child inherits both."""
    fit(cm.GroupLasso.from_doublets([np.eye(3)] * 2, [[0, 1], [1, 2]], [1, -1], 1.0), 1.0, TOL)


def _measure(name: str, problem: cm.GroupLasso, exact: cm.Solution, pipe: Connection) -> None:
    """Sends the time and the gap of one run after another."""
    fit, tols = PEERS[name]
    for tol in tols:
        for _ in range(REPEATS):
            seconds, A = timed(partial(fit, problem, exact.objective, tol))
            gap = cm.certify(problem, A, exact.dual).gap
            pipe.send((seconds, gap))
            if gap > TOL or seconds > LONG_RUN:
                break
        if gap <= TOL:
            pipe.send(None)
            return
    raise RuntimeError(f"{name} misses a gap of {TOL} at every tolerance")


def capped(name: str, problem: cm.GroupLasso, exact: cm.Solution, cap: float) -> float | None:
    """The median seconds to TOL; None if a run takes longer than the cap before any gets there."""
    _warm(PEERS[name][0])
    context = multiprocessing.get_context("fork")
    here, there = context.Pipe()
    child = context.Process(target=_measure, args=(name, problem, exact, there))
    child.start()
    there.close()
    try:
        times = []
        while here.poll(cap) and (run := here.recv()):
            if run[1] <= TOL:
                times.append(run[0])
        return median(times) if times else None
    finally:
        child.kill()
        child.join()
