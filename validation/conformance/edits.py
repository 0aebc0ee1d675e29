"""Changed copies of the two convex problems."""

from __future__ import annotations

from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep

Convex = MetricStep | GroupLasso


def n_pairs(problem: Convex) -> int:
    return len(problem.labels if isinstance(problem, MetricStep) else problem.z)


def arrays(problem: Convex) -> tuple[Array, ...]:
    """One array a view: its features, or its kernel."""
    return problem.views or getattr(problem, "kernels", ())


def rebuilt(problem: Convex, **changes: Any) -> Convex:
    """The same problem but for these arguments of its constructor."""
    build: Any
    if isinstance(problem, MetricStep):
        build, names = MetricStep, "views pairs labels mu beta C alpha"
    elif problem.views is None:
        build, names = GroupLasso, "kernels z lam"
    else:
        build, names = GroupLasso.from_doublets, "views pairs z lam"
    return build(**{name: getattr(problem, name) for name in names.split()} | changes)


def with_arrays(problem: Convex, new: Any, **changes: Any) -> Convex:
    return rebuilt(problem, **{"kernels" if problem.views is None else "views": new}, **changes)


def with_pairs(problem: Convex, kept: Indices) -> Convex:
    """These pairs, in this order, and only the samples that they use."""
    name = "labels" if isinstance(problem, MetricStep) else "z"
    relations = {name: getattr(problem, name)[kept]}
    if problem.pairs is None:
        return with_arrays(problem, [K[np.ix_(kept, kept)] for K in arrays(problem)], **relations)
    used, rows = np.unique(problem.pairs[kept], return_inverse=True)
    views = [view[used] for view in arrays(problem)]
    return rebuilt(problem, views=views, pairs=rows.reshape(-1, 2), **relations)


def reweighted(part: Convex, whole: Convex) -> Convex:
    """Balance a part's loss and penalty as the whole does, so that zero is not its optimum."""
    if isinstance(part, MetricStep):
        return part.at(part.C * n_pairs(whole) / n_pairs(part))
    if isinstance(whole, GroupLasso) and whole.lam_max and part.lam_max:
        return part.at(part.lam_max * whole.lam / whole.lam_max)
    return part


def with_kernels(problem: Convex) -> Convex:
    """A group lasso from doublets, with its kernels written out."""
    if isinstance(problem, MetricStep) or problem.pairs is None:
        return problem
    i, j = problem.pairs.T
    kernels = [np.inner(view[i] - view[j], view[i] - view[j]) ** 2 for view in arrays(problem)]
    return GroupLasso(kernels, problem.z, problem.lam)


def reordered(problem: Convex, rng: np.random.Generator) -> Convex:
    """Pairs shuffled and views reversed. The optimum is the same."""
    shuffled = with_pairs(problem, rng.permutation(n_pairs(problem)))
    return with_arrays(shuffled, arrays(shuffled)[::-1])


def rotated(problem: Convex, rng: np.random.Generator) -> Convex:
    """Features rotated, alike in views of one width, and shifted. The optimum is the same."""
    widths = sorted({view.shape[1] for view in arrays(problem)})
    rotations = {w: np.linalg.qr(rng.normal(size=(w, w)))[0] for w in widths}
    return rebuilt(problem, views=[v @ rotations[v.shape[1]] + 1 for v in arrays(problem)])


def rescaled(problem: Convex, factor: float) -> Convex:
    """Features times `factor`. An M-step's optimum is divided by its square; a lasso's stays."""
    scale = factor**4 if problem.views is None else factor
    scaled = [scale * array for array in arrays(problem)]
    if isinstance(problem, MetricStep):
        return with_arrays(problem, scaled, C=problem.C / factor**2)
    return with_arrays(problem, scaled, lam=problem.lam * factor**4)
