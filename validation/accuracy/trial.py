"""One method on one split: fit on the training part alone, classify the test part."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags

from cvxmetric.estimators.base import MetricLearner
from cvxmetric.estimators.hm3l import HM3L
from cvxmetric.estimators.inputs import Matrix, dense
from cvxmetric.estimators.missing import EmptyRowsWarning, MissingViews
from cvxmetric.estimators.solving import Rerun, remembering_runs
from cvxmetric.formulations.checks import Array, Indices, as_floats
from cvxmetric.formulations.operators.principal_axes import principal_axes
from cvxmetric.solvers.hierarchical.training_run import training_run
from cvxmetric.solvers.solution import Record, Solution, Status
from cvxmetric.validation.accuracy.classifiers import by_neighbours, by_svms, sample_weights
from cvxmetric.validation.accuracy.forms import Form
from cvxmetric.validation.accuracy.learners import Learner, build, first_step
from cvxmetric.validation.accuracy.retrieval import retrieval_scores
from cvxmetric.validation.accuracy.splits import Split

PICTURE_SAMPLES, PICTURE_COMPONENTS = 500, 50  # samples of each part; more slow t-SNE down
FEWEST_FOR_A_CURVE = 10  # points
SAME_OBJECTIVE = 1e-5  # a smaller relative difference does not show in the tables


@dataclass(frozen=True, eq=False)
class Trial:
    """What one fit gave. The pictures, `costs` and `path` are kept for the first split only."""

    split: Split
    error: str = ""  # why the method failed; there are no figures then
    notes: tuple[str, ...] = ()  # its warnings
    accuracy: dict[str, float] = field(default_factory=dict)  # by classifier
    seconds: float = math.nan
    cpu_seconds: float = math.nan
    status: str = ""
    gap: float = math.nan
    history: tuple[Record, ...] = ()
    predictions: dict[str, Indices] = field(default_factory=dict)  # by classifier
    picture: Array | None = None  # the test samples that are `pictured`, embedded
    train_picture: Array | None = None
    correct: dict[str, NDArray[np.bool_]] = field(default_factory=dict)  # for each test sample
    form: Form = field(default_factory=Form)
    stopped_by_design: bool = False
    costs: tuple[float, ...] = ()  # eq. 5 at the start of Algorithm 1 and at each raw iterate
    parameters: Mapping[str, Any] = field(default_factory=dict)  # those that tuning chose
    inner_scores: tuple[float, ...] = ()  # of each candidate; NaN if it failed
    retrieval: dict[str, float] = field(default_factory=dict)  # "mAP" and each "P@k"
    objective: float = math.nan  # of the solution, for which the gap is proved
    metric_objective: float = math.nan  # of the metric that was scored
    path: tuple[Record, ...] = ()  # `history` at more iterations, from a run that is not timed

    @property
    def predicted(self) -> Indices | None:
        """By 1-NN."""
        return self.predictions.get("1-NN")

    @property
    def changes_its_solution(self) -> bool:
        """Whether the gap does not describe the metric that was scored."""
        return abs(self.metric_objective - self.objective) > SAME_OBJECTIVE * abs(self.objective)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An older pickle has no retrieval scores, and the predictions of 1-NN alone.
        older = {"retrieval": {}, "predictions": {"1-NN": state.pop("predicted", None)}}
        vars(self).update(older | state)


def run_trial(
    learner: Learner,
    views: Sequence[Matrix],
    y: Indices,
    split: Split,
    *,
    svms: bool = True,
    retrieval: bool = False,
    picture: bool = False,
    per_class: bool = False,
    missing_views: MissingViews = False,
    parameters: Mapping[str, Any] | None = None,
) -> Trial:
    """A method that raises gives a trial with its `error`, so that other rows still finish."""
    known, truth, form = y[split.train], y[split.test], Form()
    try:
        with warnings.catch_warnings(record=True) as notes, remembering_runs() as reruns:
            warnings.simplefilter("always", UserWarning)
            warnings.simplefilter("ignore", EmptyRowsWarning)  # `evaluate` says it once
            widths = [view.shape[1] for view in views]
            model = build(learner, widths, split.seed, parameters, missing_views)
            form = Form.of(model)
            train, test, wall, cpu = _embedded(model, views, known, split)
        predictions = by_neighbours(train, known, test)
        predictions |= by_svms(train, known, test) if svms else {}
        precisions = retrieval_scores(train, known, test, truth) if retrieval else {}
    except Exception as error:
        return Trial(split, f"{type(error).__name__}: {' '.join(str(error).split())}", form=form)
    last = model[-1] if hasattr(model, "steps") else model
    solution = getattr(last, "solution_", None)
    status = str(getattr(solution, "status", ""))
    warned = any(issubclass(note.category, ConvergenceWarning) for note in notes)
    correct = {name: guesses == truth for name, guesses in predictions.items()}
    weights = sample_weights(truth) if per_class else None
    pictures = _pictures(test, train, split) if picture else (None, None)
    return Trial(
        split,
        notes=tuple(str(note.message) for note in notes),
        accuracy=_averages(correct, weights),
        seconds=wall,
        cpu_seconds=cpu,
        status=status,
        gap=getattr(solution, "gap", math.nan),
        history=getattr(solution, "history", ()),
        predictions=predictions,
        picture=pictures[0],
        train_picture=pictures[1],
        correct=correct,
        form=Form.of(model),
        stopped_by_design=status == Status.ITERATION_LIMIT and not warned,
        costs=_raw_costs(last) if picture else (),
        path=_path(solution, reruns[-1]) if picture and solution and reruns else (),
        parameters=parameters or {},
        retrieval=_averages(precisions, weights),
        objective=getattr(solution, "objective", math.nan),
        metric_objective=getattr(last, "metric_objective_", math.nan),
    )


def pictured(rows: Indices) -> Indices:
    """The positions in a part that a picture shows. Rows in order are often sorted by class."""
    count = min(len(rows), PICTURE_SAMPLES)
    last = len(rows) if (np.diff(rows) > 0).all() else count
    return np.arange(count) * last // count


def _averages(scores: Mapping[str, NDArray[Any]], weights: Array | None) -> dict[str, float]:
    return {name: float(np.average(each, weights=weights)) for name, each in scores.items()}


def _embedded(
    model: Any, views: Sequence[Matrix], known: Indices, split: Split
) -> tuple[Array, Array, float, float]:
    """Both parts after the fit, and the fit's wall and CPU seconds."""

    def attempt(join: Any) -> tuple[Array, Array, float, float]:
        parts = [join([view[rows] for view in views]) for rows in (split.train, split.test)]
        wall = time.perf_counter()
        cpu = time.process_time()
        model.fit(parts[0], known)
        wall = time.perf_counter() - wall
        cpu = time.process_time() - cpu
        train, test = (as_floats(dense(model.transform(X)), "output") for X in parts)
        return train, test, wall, cpu

    first = first_step(model)
    if any(map(sparse.issparse, views)):
        if isinstance(first, MetricLearner):
            return attempt(list)
        if hasattr(first, "__sklearn_tags__") and get_tags(first).input_tags.sparse:
            try:
                return attempt(lambda parts: sparse.hstack(parts, format="csr"))
            except (TypeError, ValueError):
                pass  # the tag promises too much for some settings, such as PCA(0.95)
    return attempt(lambda parts: np.hstack([dense(part) for part in parts]))


def _pictures(test: Array, train: Array, split: Split) -> tuple[Array, Array]:
    shown = test[pictured(split.test)]
    points = np.vstack([shown, train[pictured(split.train)]])
    points -= points.mean(axis=0)
    points = points @ principal_axes(points, PICTURE_COMPONENTS)
    return points[: len(shown)], points[len(shown) :]


def _path(solution: Solution, rerun: Rerun) -> tuple[Record, ...]:
    """A fit judges few iterates, so as to be quick. Where they make no curve, it is run again."""
    if len(solution.history) > min(solution.iterations, FEWEST_FOR_A_CURVE):
        return ()
    every = max(solution.iterations // (2 * FEWEST_FOR_A_CURVE), 1)
    return rerun(max_iter=solution.iterations, every=every).history


def _raw_costs(model: Any) -> tuple[float, ...]:
    """A solution's history holds only the best cost so far, so Algorithm 1 is run again."""
    if not isinstance(model, HM3L) or (model.init, model.solution_.solver) != (
        "pca",
        "subgradient",
    ):
        return ()
    iterates = islice(training_run(model.problem_, model.solver), model.solution_.iterations + 1)
    costs = []
    try:
        for x in iterates:
            costs.append(model.problem_.objective(x))
    except ValueError:  # a fixed step that is too long overflows
        costs.append(math.inf)
    return tuple(costs)
