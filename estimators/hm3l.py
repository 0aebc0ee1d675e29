"""HM3L as a scikit-learn transformer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from cvxmetric.estimators.discriminant_start import (
    AXES,
    code_length,
    discriminant_start,
    start_flops,
)
from cvxmetric.estimators.inputs import as_flag, warn
from cvxmetric.estimators.pair_learner import PairLearner
from cvxmetric.estimators.stopping import Hits, clear_best, held_out, neighbour_hits, pair_hits
from cvxmetric.estimators.training import Posed, Training
from cvxmetric.formulations.checks import Array, as_count
from cvxmetric.formulations.hierarchical.problem import (
    Factors,
    HierarchicalMetric,
    refuse_many_components,
)
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.hierarchical import for_whole_problem
from cvxmetric.solvers.hierarchical.algorithm1 import Algorithm1
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.solvers.solver import Candidate, Iterate, Request
from cvxmetric.solvers.threads import blas_threads_for

Trial = tuple[HierarchicalMetric, Factors | None, Callable[[Array], Hits]]  # a start and a judge

PUBLISHED: dict[str, Any] = {
    "init": "pca",
    "pairs": "random",
    "early_stopping": False,
    "solver": "subgradient",
    "max_iter": 100,  # the paper gives no T, and says that a few iterations converge
}
TOTAL_COST = 1e4  # the default C times the number of pairs: the loss then outweighs the trace
FIRST_STOP = {"discriminant": 2, "pca": 20}  # iterations: a start that knows the classes needs few
FEWEST_HELD = 20  # fewer held-out cases cannot tell two stops apart
TRIAL_SAMPLES, TRIAL_PAIRS = 4_000, 30_000  # the most that choose the stop, for speed
TRIAL_SHARE = 1 / 3  # of the time left: the fit itself repeats the trial's work on more data
MOST_NEIGHBOUR_PAIRS = 50_000  # by default; finding them takes seconds


class HM3L(PairLearner):
    """Hierarchical multimodal metric learning (Zhang, Patel and Chellappa, CVPR 2017).

    Each view k is projected by its own matrix P_k, and all views share one metric M in the
    projected space. `HierarchicalMetric` is the problem that this poses. The paper averages the
    squared distance over the K views, so a squared distance after `transform` is K times as large.

    The defaults are not the paper's method: see `published` and `additions`.

    Parameters
    ----------
    n_components : int or None
        The dimension of the projected space. None gives 19 plus the number of classes.
    gamma : float
        The weight of the projections' squared norms.
    mu : float
        The squared distance that similar pairs should stay within.
    beta : float
        The squared distance that dissimilar pairs should stay beyond.
    C : float or None
        The weight of a pair's hinge loss. None gives 10,000 divided by the number of pairs.
    alpha : float
        The similar pairs' share of that weight.
    init : {"discriminant", "pca"}
        Where to start: from a ridge regression of the classes, which is our addition, or from the
        principal axes, as in the paper. `fit_pairs` always uses the principal axes.
    early_stopping : bool
        Stop after a few iterations, or after more if held-out training data favours that. A fully
        converged metric has a low rank and classifies poorly. `solution_.status` is then
        `iteration_limit`, without a warning. Setting `max_iter` overrides this.
    solver : str, Solver or callable
        A solver of the whole problem, or of the M-step, which then runs in `alternating`. The fit
        does not seek the global lower bound; `problem_.prior_bound()` does.

    Attributes
    ----------
    shared_metric_ : ndarray of shape (n_components, n_components)
        The paper's M.
    projections_ : list of ndarray of shape (n_components, width)
        The paper's P_k, on the scaled features: `metrics_[k]` is P_k' M P_k.
    """

    n_components: int | None = None
    gamma: float = 1.0
    mu: float = 0.5
    beta: float = 1.5
    C: float | None = None
    alpha: float = 0.5
    init: str = "discriminant"
    early_stopping: bool = True
    pairs: str = "neighbors"
    n_neighbors: int = 4

    @classmethod
    def published(cls, views: Any = None, **overrides: Any) -> Self:
        """The paper's method: 100 iterations of Algorithm 1 from PCA, on random pairs.

        The paper gives no step size. By default it adapts, and the best iterate is kept. With
        ``solver=cvxmetric.solvers.Algorithm1(step=eta)`` it is fixed, and the last is kept.

        Parameters
        ----------
        views : list of int or mapping, optional
            As in the constructor.
        **overrides
            Any other parameters. `additions` tells whether they bring in a step of ours.

        Returns
        -------
        HM3L
            Not fitted.
        """
        return cls(views, **(PUBLISHED | overrides))

    def _own_steps(self) -> dict[str, bool]:
        named = isinstance(self.solver, str) and self.solver.lower() == Algorithm1.name
        return {
            "discriminant start": self.init == "discriminant" and self._from_classes_,
            "neighbour pairs": self.pairs == "neighbors" and self._from_classes_,
            "early stopping": self._stops_early(),
            "another solver than Algorithm 1": not (named or isinstance(self.solver, Algorithm1)),
        }

    def _learn(self, data: Training) -> Sequence[Array]:
        if not isinstance(self.init, str) or self.init not in FIRST_STOP:
            raise ValueError(f"init must be 'discriminant' or 'pca', not {self.init!r}")
        as_flag(self.early_stopping, "early_stopping")
        solver = for_whole_problem(self.solver)
        views = list(data.each_view())
        as_published = not any(self._own_steps().values())
        if as_published and isinstance(solver, Algorithm1) and solver.step is not None:
            solver = LastIterate(solver.step)
        with blas_threads_for(len(data) * max(view.shape[1] for view in views) ** 2):
            steps = self._best_stop(data, views) if self._stops_early() else self.max_iter
            posed = self._pose(data, views)
            quick = posed._replace(problem=_without_bound(posed.problem))
            planned = self._stops_early() or as_published
            self._solve(quick, data, planned, solver=solver, max_iter=steps)
            if isinstance(solver, LastIterate):
                self.solution_ = solver.ended(quick.problem, self.solution_, self.tol)
        self.problem_ = posed.problem
        self.metric_objective_ = self.solution_.objective
        M, Ps = self.solution_.x
        self.shared_metric_ = np.array(M)
        self.projections_ = [
            np.array(block.lifted(P.T).T, order="C")
            for block, P in zip(data.blocks, Ps, strict=True)
        ]
        return posed.factors(self.solution_)

    def _pose(self, data: Training, views: list[Array] | None = None) -> Posed:
        problem, start = self._problem(data, views or list(data.each_view()))

        def factors(solution: Solution) -> list[Array]:
            W = problem.product(solution.x)
            if not W.any():
                warn(
                    "HM3L learned the zero metric: raise C, and check that dissimilar pairs differ"
                )
            return [part.T for part in np.hsplit(W, np.cumsum(problem.widths)[:-1])]

        return Posed(problem, factors, start)

    def _problem(
        self, data: Training, views: list[Array]
    ) -> tuple[HierarchicalMetric, Factors | None]:
        """The problem and its start. To save memory, `views` is emptied as it is copied."""
        d, maps, mined_in = self._dimension(data, views), None, views
        if self.init == "discriminant" and data.y is not None:
            maps = discriminant_start(views, data.y, d, data.rng)
            mined_in = [view @ factor for view, factor in zip(views, maps, strict=True)]
        pairs, labels = self._pairs(data, mined_in, widths=[d] * len(views))
        problem = HierarchicalMetric(
            (views.pop(0) for _ in range(len(views))), pairs, labels, d, self.gamma, self.mu,
            self.beta, TOTAL_COST / len(pairs) if self.C is None else self.C, self.alpha,
        )  # fmt: skip
        if maps is None:
            return problem, None
        return problem, problem.balanced(problem.hinges.between_thresholds(np.vstack(maps).T))

    def _stops_early(self) -> bool:
        return self.early_stopping and self.max_iter is None

    def _default_n_pairs(self, data: Training) -> int:
        return MOST_NEIGHBOUR_PAIRS if self.pairs == "neighbors" else super()._default_n_pairs(data)

    def _set_up_flops(self, n: int, width: int) -> float:
        return start_flops(n, width)

    def _dimension(self, data: Training, views: Sequence[Array]) -> int:
        widths = [view.shape[1] for view in views]
        if self.n_components is None:
            d = min(AXES + (0 if data.y is None else code_length(data.y)), max(widths))
        else:
            d = as_count(self.n_components, "n_components")
        refuse_many_components(d, len(data), widths)
        return d

    def _best_stop(self, data: Training, views: list[Array]) -> int:
        """The number of iterations that a trial on part of the training data favours."""
        first, budget = FIRST_STOP["pca" if data.y is None else self.init], data.budget
        set_up = sum(start_flops(min(len(view), TRIAL_SAMPLES), view.shape[1]) for view in views)
        if not budget.affords(2 * set_up, TRIAL_SHARE):
            return first
        data = replace(data, budget=budget.part(TRIAL_SHARE), rows=None)
        trial = (self._trial_on_pairs if data.y is None else self._trial_on_samples)(data, views)
        if trial is None:
            return first
        problem, start, judge = trial
        problem = _without_bound(problem)
        solver = for_whole_problem(self.solver)

        def hits_after(steps: int) -> Hits | None:
            if not data.budget.left:
                return None
            x = run(problem, solver, self.tol, steps, data.budget.left, start).x
            hits = judge(problem.product(x))
            self._say(f"held-out accuracy {hits.mean():.3f} after {steps} iterations")
            return hits

        return clear_best(first, hits_after)

    def _trial_on_samples(self, data: Training, views: list[Array]) -> Trial | None:
        y = data.classes
        spared = as_count(self.n_neighbors, "n_neighbors") + 1
        kept, held = held_out(y, TRIAL_SAMPLES, spared, data.rng)
        # With more columns than samples the start separates the classes, and more steps overfit.
        separated = self.init == "discriminant" and len(kept) <= sum(v.shape[1] for v in views)
        if len(held) < FEWEST_HELD or separated:
            return None
        problem, start = self._problem(replace(data, y=y[kept]), [view[kept] for view in views])
        unseen = [view[held] for view in views]
        return problem, start, partial(neighbour_hits, problem, y[kept], unseen, y[held])

    def _trial_on_pairs(self, data: Training, views: list[Array]) -> Trial | None:
        pairs, labels = self._pairs(data, views)
        kept, held = held_out((labels > 0).astype(np.intp), TRIAL_PAIRS, 1, data.rng)
        if len(held) < FEWEST_HELD:
            return None
        part = replace(data, given=(pairs[kept], labels[kept]))
        problem, start = self._problem(part, list(views))
        return problem, start, partial(pair_hits, problem, pairs[held], labels[held])


@dataclass(frozen=True)
class LastIterate(Algorithm1):
    """Algorithm 1 for one run. The paper returns its last iterate, and our driver the best."""

    last: list[Candidate] = field(default_factory=list, repr=False, compare=False)

    def iterates(self, problem: HierarchicalMetric, request: Request) -> Iterator[Iterate]:
        for iterate in super().iterates(problem, request):
            if isinstance(iterate, Candidate) and iterate.steps:
                self.last[:] = [iterate]
            yield iterate

    def ended(self, problem: Problem, best: Solution, tol: float) -> Solution:
        """The run's solution with the last point, judged afresh, if it did all its iterations."""
        if best.status is not Status.ITERATION_LIMIT or not self.last:
            return best
        judged = run(problem, Algorithm1(self.step), tol, max_iter=0, start=self.last[0].x)
        return replace(
            judged, iterations=best.iterations, seconds=best.seconds, history=best.history
        )


def _without_bound(problem: Any) -> HierarchicalMetric:
    """The same problem and arrays. Seeking the global bound would take most of a fit's time."""
    return problem._with(bound_effort=0.0)
