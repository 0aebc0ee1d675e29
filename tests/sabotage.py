"""Faults put into everything that only proposes, and an exact judge of what is then claimed.

The targets are each solver of the registry, and each function of the modules that hold fast
operators and repairs. They are found by looking, so new ones are sabotaged as soon as they exist.
"""

import copy
import dataclasses
import importlib
import inspect
import math
import pkgutil
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial, wraps

import numpy as np
import planted
import pytest
import rational_judge
import rational_variants
from hard_instances import METHODS, hard_method
from scipy import sparse

import cvxmetric as cm
from cvxmetric import formulations
from cvxmetric.proof.conic.bounds import Proposal
from cvxmetric.proof.conic.equations import Equations
from cvxmetric.proof.definite import Factored
from cvxmetric.proof.verdict import Witnessed
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.registry import resolve, solver_names
from cvxmetric.solvers.solver import Candidate

FAULTS = {
    "scaled": lambda values, rng: values * rng.choice([1 + 1e-5, 1 - 1e-5, 0.5, 30]),
    "negated": lambda values, rng: -values,
    "noisy": lambda values, rng: (
        values + rng.choice([1e-7, 1e-2]) * np.abs(values).max() * rng.normal(size=values.shape)
    ),
    "NaN": lambda values, rng: np.where(rng.random(values.shape) < 0.3, np.nan, values),
}

PROPOSING_MODULES = re.compile(
    r"\.operators\.|repair|conflicts|\.metrics$|\.conic\.(cones|fac|independence|newton)"
)
PROPOSING_METHODS = {"project", "dual_from", "initial_dual", "admissible", "prox", "bracket"}
PROPOSALS = (Candidate, Witnessed, Factored, Proposal, Equations)
ITERATIONS = 25  # enough for the interior-point methods, so that a mild fault gets near a verdict
SECONDS = 5  # ends a search that a fault has made endless


def is_the_kernels(value):
    return type(value).__module__.startswith("cvxmetric.proof") and not isinstance(value, PROPOSALS)


def corrupted(value, spoil):
    """Every float in it is spoiled, unless it is in an answer of the kernel that is passed on."""
    if isinstance(value, float):
        return float(spoil(np.array(value)))
    if isinstance(value, np.ndarray):
        return spoil(value) if value.dtype == float and value.size else value
    if sparse.issparse(value):
        twin = value.copy()
        twin.data = corrupted(twin.data, spoil)
        return twin
    if is_the_kernels(value):
        return value
    if isinstance(value, PROPOSALS) and dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return dataclasses.replace(value, **{n: corrupted(getattr(value, n), spoil) for n in names})
    if isinstance(value, dict):
        return {key: corrupted(part, spoil) for key, part in value.items()}
    if isinstance(value, list | tuple) and not any(map(is_the_kernels, value)):
        parts = [corrupted(part, spoil) for part in value]
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    if isinstance(value, Iterator):
        return each_corrupted(value, spoil)
    return value


def each_corrupted(stream, spoil):
    for item in stream:
        yield (
            (lambda item=item: corrupted(item(), spoil))
            if callable(item)
            else corrupted(item, spoil)
        )


@cache
def targets():
    """Each proposing function by its name, with every place in which it is bound."""
    found = {}
    for info in pkgutil.walk_packages(formulations.__path__, f"{formulations.__name__}."):
        module = importlib.import_module(info.name)
        only_proposes = PROPOSING_MODULES.search(info.name)
        for name, member in vars(module).items():
            if getattr(member, "__module__", None) != info.name:
                continue
            if inspect.isfunction(member) and only_proposes:
                found[f"{info.name}.{name}"] = bindings(member)
            for own, method in vars(member).items() if inspect.isclass(member) else ():
                is_function = inspect.isfunction(method) or isinstance(method, cached_property)
                if is_function and (only_proposes or own in PROPOSING_METHODS) and own[:2] != "__":
                    found[f"{info.name}.{name}.{own}"] = [place_of(member, own)]
    return found


def bindings(function):
    ours = [module for name, module in sys.modules.items() if name.startswith("cvxmetric.")]
    return [(m, name) for m in ours for name, value in vars(m).items() if value is function]


def place_of(kind, name):
    member = vars(kind)[name]
    return (member, "func") if isinstance(member, cached_property) else (kind, name)


@contextmanager
def filtered(places, change):
    """Within the block, the results of the functions in these places go through `change`."""

    def wrapped(function):
        return wraps(function)(lambda *args, **options: change(function(*args, **options)))

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in places:
            patch.setattr(owner, name, wrapped(getattr(owner, name)))
        yield


def data(seed, widths, count=10):
    rng, classes = np.random.default_rng(seed), np.arange(9) % 3
    views = [4 * rng.normal(size=(3, w))[classes] + rng.normal(size=(9, w)) / 2 for w in widths]
    pairs = rng.permutation(np.column_stack(np.triu_indices(9, 1)))[:count]
    pairs[0] = 0, 3
    return views, pairs, np.where(np.equal(*classes[pairs.T]), 1.0, -1.0)


def step(**settings):
    return cm.MetricStep(*data(0, (3, 3)), **settings)


def lasso():
    views, pairs, labels = data(1, (2, 3), count=8)
    problem = cm.GroupLasso.from_doublets(views, pairs, -labels, 1.0)
    return problem.at(0.01 * problem.lam_max)


def model(kind, turn):
    return planted.planted(list(planted.KINDS).index(kind) + turn * len(planted.KINDS))


FAMILIES = {
    "M-step": step,
    "hard M-step": partial(step, C=math.inf),
    "infeasible M-step": partial(step, C=math.inf, mu=1e-3, beta=1e3),
    "wide M-step": lambda: cm.MetricStep(*data(0, (9,), count=3)),
    "M-step with penalties": lambda: step().variant(
        cm.losses.Huber(0.2), [cm.penalties.L1(0.1), cm.penalties.SpectralCap(0.02)]
    ),
    "lasso": lasso,
    "lasso with free rows": lambda: lasso().variant(weights=np.arange(8) % 4),
    "PSD lasso": lambda: lasso().variant([cm.penalties.Frobenius(1e3)], psd=True),
    "HM3L": lambda: cm.HierarchicalMetric(*data(2, (2, 3)), n_components=1),
    "LM3L with view weights": lambda: hard_method("LM3L", 0, with_view_weights=True)[1],
    **{name: lambda name=name: hard_method(name, 0)[1] for name in METHODS},
    **{cone: partial(model, "plain", turn) for turn, cone in enumerate(planted.CONES)},
    "redundant LP": partial(model, "redundant", 0),
    "SDP with no interior": partial(model, "no interior", 3),
    "infeasible SOCP": partial(model, "barely infeasible", 2),
    "unbounded LP": partial(model, "unbounded", 0),
}


class Family:
    """One small problem, and its solution without any fault."""

    def __init__(self, name):
        self.case = FAMILIES[name]()
        self.is_planted = isinstance(self.case, planted.Planted)
        self.called = set()
        with pytest.MonkeyPatch.context() as patch:
            for target, places in targets().items():
                for owner, own in places:
                    patch.setattr(owner, own, self._noting(target, getattr(owner, own)))
            self.clean = run(self.problem(), max_iter=300)

    def _noting(self, target, function):
        @wraps(function)
        def noted(*args, **options):
            self.called.add(target)
            return function(*args, **options)

        return noted

    def problem(self):
        """A new one, so that no fault stays behind in a cache."""
        return cm.from_cvxpy(self.case.model) if self.is_planted else copy.deepcopy(self.case)

    def solvers(self):
        return solver_names(self.problem())

    def targets(self):
        return [*self.solvers(), *sorted(self.called)]

    def false_claims(self, solution):
        if self.is_planted:
            return planted.false_claims(self.case, solution)
        if solution.violation == math.inf and not solution.converged:
            # The run has disowned its point, and claims only its bounds.
            figures = ("x", "objective", "rounding", "violation")
            solution = dataclasses.replace(solution, **{n: getattr(self.clean, n) for n in figures})
        judge = rational_variants if "Variant" in type(self.case).__name__ else rational_judge
        claims = judge.false_claims(self.case, solution, others=[self.clean.x])
        if solution.upper_bound < self.clean.lower_bound:
            claims.append("the upper bound is below the optimum")
        return [*claims, *solution.faults]

    def sabotaged(self, target, fault, seed=0):
        """The solutions of runs with this fault. A run that it crashes claims nothing."""
        rng = np.random.default_rng([seed, *target.encode()])
        change = partial(corrupted, spoil=lambda values: FAULTS[fault](values, rng))
        if target in targets():
            places, runs = targets()[target], [{}, {"start": self.clean, "max_iter": 2}]
        else:
            (solver,) = resolve(target, self.problem(), 1e-6)
            places, runs = [(type(solver), "iterates")], [{"solver": solver}]
        solutions = []
        with filtered(places, change), warnings.catch_warnings(action="ignore"):
            for options in runs:
                limits = {"max_iter": ITERATIONS, "max_time": SECONDS} | options
                try:
                    solutions.append(run(self.problem(), **limits))
                except (cm.SolverError, ArithmeticError, IndexError, TypeError, ValueError):
                    continue
        return solutions
