"""HM3L as a scikit-learn transformer."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from cvxmetric.estimators.base import PairLearner
from cvxmetric.estimators.discriminant_start import code_length, discriminant_start
from cvxmetric.estimators.scaling import ViewScaling
from cvxmetric.estimators.stopping import Hits, clear_best, held_out, neighbour_hits, pair_hits
from cvxmetric.estimators.training import Block, Training
from cvxmetric.formulations.checks import Array, as_count, as_number
from cvxmetric.formulations.hierarchical.problem import (
    Factors,
    HierarchicalMetric,
    refuse_many_components,
)
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.hierarchical import for_whole_problem
from cvxmetric.solvers.hierarchical.algorithm1 import Algorithm1
from cvxmetric.solvers.threads import blas_threads_for

Trial = tuple[HierarchicalMetric, Factors | None, Callable[[Array], Hits]]  # a start and a judge

PUBLISHED: dict[str, Any] = {
    "init": "pca",
    "pairs": "random",
    "early_stopping": False,
    "solver": "subgradient",
    "max_iter": 100,
}
AXES = 20  # principal axes a view in the default start
TOTAL_COST = 1e4  # the default C times the number of pairs
FIRST_STOP = {"discriminant": 2, "pca": 20}  # iterations
FEWEST_HELD = 20
TRIAL_SAMPLES, TRIAL_PAIRS = 4_000, 30_000  # the most that choose the stop


class HM3L(PairLearner):
    """Hierarchical multimodal metric learning (Zhang, Patel and Chellappa, CVPR 2017).

    View k gets the metric P_k' M P_k, from `HierarchicalMetric` with these `n_components`, `gamma`,
    `mu`, `beta`, `C` (None: 10,000 / pairs) and `alpha`. `transform` sets the L P_k x_k side by
    side, where M = L'L.

    `init` is "discriminant" (see `discriminant_start`) or the paper's "pca", which `fit_pairs`
    always uses. A stationary point has a low rank and classifies poorly, so `early_stopping` ends
    the run after a few iterations, and after more where held-out training data favours that.
    `solution_.status` is then `iteration_limit`, without a warning. A `max_iter` overrides it.

    `solver` is a solver of the whole problem, or of the M-step, which then runs in `alternating`.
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
        """The paper's method: 100 iterations of Algorithm 1 from PCA, on random pairs."""
        return cls(views, **(PUBLISHED | overrides))

    def _own_steps(self) -> dict[str, bool]:
        named = isinstance(self.solver, str) and self.solver.lower() == Algorithm1.name
        return {
            "discriminant start": self.init == "discriminant",
            "neighbour pairs": self.pairs == "neighbors",
            "early stopping": self._stops_early(),
            "another solver than Algorithm 1": not (named or isinstance(self.solver, Algorithm1)),
        }

    def _learn(self, data: Training) -> list[Array]:
        if not isinstance(self.init, str) or self.init not in FIRST_STOP:
            raise ValueError(f"init must be 'discriminant' or 'pca', not {self.init!r}")
        if not isinstance(self.early_stopping, bool | np.bool_):
            raise ValueError(f"early_stopping must be True or False, not {self.early_stopping!r}")
        solver, views = for_whole_problem(self.solver), list(data.each_view())
        with blas_threads_for(len(data) * max(view.shape[1] for view in views) ** 2):
            limits = self._planned_limits(data, views) if self._stops_early() else {}
            problem, start = self._pose(data, views)
            with warnings.catch_warnings():
                if self._stops_early() or not any(self._own_steps().values()):
                    warnings.filterwarnings("ignore", ".*iteration_limit", ConvergenceWarning)
                solution = self._solve(problem, solver=solver, start=start, **limits)
        W = problem.product(solution.x)
        if not W.any():
            warnings.warn(
                "HM3L learned the zero metric: raise C, and check that dissimilar pairs differ",
                stacklevel=4,
            )
        return [block.T for block in problem.hinges.split(W)]

    def _stops_early(self) -> bool:
        return self.early_stopping and self.max_iter is None

    def _default_n_pairs(self, data: Training) -> int:
        return 50_000 if self.pairs == "neighbors" else super()._default_n_pairs(data)

    def _pose(
        self, data: Training, views: list[Array]
    ) -> tuple[HierarchicalMetric, Factors | None]:
        """The problem and its start. To save memory, `views` is emptied as it is copied."""
        d, factors, mined_in = self._dimension(data, views), None, views
        if self.init == "discriminant" and data.y is not None:
            factors = discriminant_start(views, data.y, d, data.rng)
            mined_in = [view @ factor for view, factor in zip(views, factors, strict=True)]
        pairs, labels = self._pairs(_seen_as(data, mined_in))
        problem = HierarchicalMetric(
            (views.pop(0) for _ in range(len(views))), pairs, labels, d, self.gamma, self.mu,
            self.beta, TOTAL_COST / len(pairs) if self.C is None else self.C, self.alpha,
            bound_effort=0 if self._stops_early() else 1,
        )  # fmt: skip
        if factors is None:
            return problem, None
        return problem, problem.balanced(problem.hinges.between_thresholds(np.vstack(factors).T))

    def _dimension(self, data: Training, views: Sequence[Array]) -> int:
        widths = [view.shape[1] for view in views]
        if self.n_components is None:
            d = min(AXES + (0 if data.y is None else code_length(data.y)), max(widths))
        else:
            d = as_count(self.n_components, "n_components")
        refuse_many_components(d, len(data), widths)
        return d

    def _planned_limits(self, data: Training, views: list[Array]) -> dict[str, Any]:
        """`max_iter` from a trial run, which may take half of `max_time`, and the time left."""
        seconds = math.inf if self.max_time is None else self.max_time
        seconds, began = as_number(seconds, "max_time", most=math.inf), time.perf_counter()
        count = FIRST_STOP["pca" if data.y is None else self.init]
        trial = (self._trial_on_pairs if data.y is None else self._trial_on_samples)(data, views)
        if trial is not None:
            problem, start, judge = trial

            def hits_after(steps: int) -> Hits:
                left = max(began + seconds / 2 - time.perf_counter(), 0.0)
                x = run(problem, for_whole_problem(self.solver), self.tol, steps, left, start).x
                hits = judge(problem.product(x))
                self._say(f"held-out accuracy {hits.mean():.3f} after {steps} iterations")
                return hits

            count = clear_best(count, hits_after)
        left = max(began + seconds - time.perf_counter(), seconds / 2)
        return {"max_iter": count, "max_time": left}

    def _trial_on_samples(self, data: Training, views: list[Array]) -> Trial | None:
        y, spared = data.classes, as_count(self.n_neighbors, "n_neighbors") + 1
        kept, held = held_out(y, TRIAL_SAMPLES, spared, data.rng)
        # With more columns than samples the start separates the classes, and more steps overfit.
        separated = self.init == "discriminant" and len(kept) <= sum(v.shape[1] for v in views)
        if len(held) < FEWEST_HELD or separated:
            return None
        problem, start = self._pose(replace(data, y=y[kept]), [view[kept] for view in views])
        unseen = [view[held] for view in views]
        return problem, start, partial(neighbour_hits, problem, y[kept], unseen, y[held])

    def _trial_on_pairs(self, data: Training, views: list[Array]) -> Trial | None:
        pairs, labels = self._pairs(data)
        kept, held = held_out((labels > 0).astype(np.intp), TRIAL_PAIRS, 1, data.rng)
        if len(held) < FEWEST_HELD:
            return None
        problem, start = self._pose(replace(data, given=(pairs[kept], labels[kept])), list(views))
        return problem, start, partial(pair_hits, problem, pairs[held], labels[held])


def _seen_as(data: Training, views: Sequence[Array]) -> Training:
    """The same classes on these features, in which neighbours are then found."""
    blocks = [Block((k,), (ViewScaling.centring(view),)) for k, view in enumerate(views)]
    return replace(data, raw=list(views), blocks=blocks)
