"""Changed copies of our problems, made through their `arguments`."""

from __future__ import annotations

from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem
from cvxmetric.validation.exchange.classes import can_be_stored, is_ours

PER_PAIR = ("pairs", "neighbours", "labels", "z", "weights", "thresholds")  # one entry per pair


def editable(problem: Problem) -> bool:
    """Whether we know what its arguments mean."""
    kind = type(problem)
    return is_ours(kind) and can_be_stored(kind) and bool(_per_pair(problem) and arrays(problem))


def _per_pair(problem: Problem) -> dict[str, Array]:
    arguments = problem.arguments()
    return {name: arguments[name] for name in PER_PAIR if arguments.get(name) is not None}


def n_pairs(problem: Problem) -> int:
    return len(next(iter(_per_pair(problem).values())))


def arrays(problem: Problem) -> tuple[Array, ...]:
    """One array per view: its features, or its kernel."""
    given = problem.arguments()
    return (given["X"],) if "X" in given else given.get("views") or given.get("kernels", ())


def has_features(problem: Problem) -> bool:
    return "kernels" not in problem.arguments()


def rebuilt(problem: Problem, **changes: Any) -> Problem:
    """The same problem but for these arguments. Its class may refuse them."""
    return type(problem).from_arguments(**problem.arguments() | changes)


def with_arrays(problem: Problem, new: Any, **changes: Any) -> Problem:
    if "X" in problem.arguments():  # the views side by side
        return rebuilt(problem, X=np.hstack(new), **changes)
    return rebuilt(problem, **{"views" if has_features(problem) else "kernels": new}, **changes)


def with_pairs(problem: Problem, kept: Indices) -> Problem:
    """These pairs, in this order, and only the samples that the problem still uses."""
    changes = {name: values[kept] for name, values in _per_pair(problem).items()}
    if not has_features(problem):
        return with_arrays(problem, [K[np.ix_(kept, kept)] for K in arrays(problem)], **changes)
    if "pairs" not in changes:  # any sample may be an impostor
        return rebuilt(problem, **changes)
    used, rows = np.unique(changes["pairs"], return_inverse=True)
    changes["pairs"] = rows.reshape(-1, 2)
    return with_arrays(problem, [view[used] for view in arrays(problem)], **changes)


def reweighted(part: Problem, whole: Problem) -> Problem:
    """Balance a part's loss and penalty as the whole does, so that zero is not its optimum."""
    if isinstance(part, MetricStep):
        return part.at(part.C * n_pairs(whole) / n_pairs(part))
    if isinstance(part, GroupLasso) and isinstance(whole, GroupLasso) and whole.lam_max:
        return part.at(part.lam_max * whole.lam / whole.lam_max) if part.lam_max else part
    return part


def with_kernels(problem: Problem) -> Problem:
    """A group lasso from doublets, with its kernels written out."""
    if not isinstance(problem, GroupLasso) or problem.pairs is None:
        return problem
    i, j = problem.pairs.T
    kernels = [np.inner(view[i] - view[j], view[i] - view[j]) ** 2 for view in arrays(problem)]
    return GroupLasso(kernels, problem.z, problem.lam)


def reordered(problem: Problem, rng: np.random.Generator) -> Problem:
    """Pairs shuffled and views reversed. The optimum is the same."""
    shuffled = with_pairs(problem, rng.permutation(n_pairs(problem)))
    return with_arrays(shuffled, arrays(shuffled)[::-1])


def rotated(problem: Problem, rng: np.random.Generator) -> Problem:
    """Features rotated, alike in views of one width, and shifted. The optimum is the same."""
    widths = sorted({view.shape[1] for view in arrays(problem)})
    rotations = {w: np.linalg.qr(rng.normal(size=(w, w)))[0] for w in widths}
    return with_arrays(problem, [v @ rotations[v.shape[1]] + 1 for v in arrays(problem)])


def rescaled(problem: Problem, factor: float) -> Problem:
    """Features times `factor`. An M-step's optimum is divided by its square; a lasso's stays."""
    scale = factor if has_features(problem) else factor**4
    changes = {"C": problem.C / factor**2} if isinstance(problem, MetricStep) else {}
    changes |= {"lam": problem.lam * factor**4} if isinstance(problem, GroupLasso) else {}
    return with_arrays(problem, [scale * array for array in arrays(problem)], **changes)
