"""Our problems in CVXPY, with every product of their data taken in rationals.

`to_cvxpy` multiplies the data in float64, so its optimum differs from the problem's own after about
15 digits. The tests hold each of these against it, and against the kernel's bounds.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from cvxmetric.formulations import penalised
from cvxmetric.formulations.conic.expressions import Rationals
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.logdet.methods import ITMLProblem, LDMLProblem, PMMLProblem
from cvxmetric.formulations.problem import Problem
from cvxmetric.formulations.triplets.methods import HMMLProblem, MKEProblem
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.data import given
from cvxmetric.solvers.exact.work import refuse_large_form

Data = Callable[[str], Any]  # an attribute in rationals
Declaration = tuple[Any, list[Any], list[cp.Variable]]  # the cost, constraints, and x's blocks


def declared(problem: Problem, constants: str) -> tuple[cp.Problem, list[str]] | None:
    """The model and the variables that are the problem's point, if it is declared here."""
    declare = next((f for kind, f in _DECLARATIONS.items() if isinstance(problem, kind)), None)
    if declare is None or not type(problem).__module__.startswith("cvxmetric."):
        return None  # a user's subclass may have changed its terms

    def data(name: str) -> Any:
        value = given(problem, name, constants)
        if isinstance(value, list):
            return [exact.rationals(part)[()] for part in value]
        return exact.rationals(np.where(value == math.inf, 0, value))[()]

    refuse_large_form(problem, entries=problem.reference_entries // 2)
    cost, constraints, blocks = declare(problem, data)
    return cp.Problem(cp.Minimize(cost), constraints), [block.name() for block in blocks]


def _constant(values: Any) -> Rationals:
    return Rationals(exact.fractions(values))


def _metrics(sides: list[int]) -> list[cp.Variable]:
    return [cp.Variable((n, n), symmetric=True, name=f"M{k}") for k, n in enumerate(sides)]


def _outer_products(u: Exact) -> Exact:
    """u_p u_p' for each row, on its upper triangle and with twice the entries off the diagonal."""
    checkpoint()
    i, j = np.triu_indices(u.shape[1])
    return u[:, i] * u[:, j] * np.where(i == j, 1, 2).astype(object)


def _pair_rows(X: Exact, first: Any, second: Any) -> Exact:
    return _outer_products(X[first] - X[second])


def _applied(rows: Exact, M: cp.Variable) -> Any:
    return _constant(rows) @ M[np.triu_indices(M.shape[0])]


def _with_penalties(problem: Any, x: cp.Variable, cost: Any, constraints: list[Any]) -> Declaration:
    for penalty in problem.penalties:
        price, limits = penalised.declared(penalty, x)
        cost = cost + price
        constraints += limits
    return cost, constraints, [x]


def _step(step: MetricStep, data: Data) -> Declaration:
    [M], views = _metrics([step.d]), data("views")
    rows: Exact = np.asarray(sum(_pair_rows(X, *step.pairs.T) for X in views)) / len(views)
    is_similar = step.labels > 0
    b = np.where(is_similar, data("mu"), data("beta"))
    b = b if step.thresholds is None else data("thresholds")
    weights = np.ones(len(b), dtype=object) if step.weights is None else data("weights")
    if not math.isinf(step.C):
        weights = weights * data("C") * np.where(is_similar, data("alpha"), 1 - data("alpha"))
    cost, constraints = cp.trace(M), [M >> 0]
    paid = np.flatnonzero(weights != 0)
    if len(paid):
        r = cp.multiply(step.labels[paid], _applied(rows[paid], M) - _constant(b[paid]))
        if math.isinf(step.C):
            constraints.insert(0, r <= 0)
        else:
            cost = cost + _constant(weights[paid]) @ step.loss.expression(r)
    return _with_penalties(step, M, cost, constraints)


def _lasso(lasso: GroupLasso, data: Data) -> Declaration:
    A, differences = cp.Variable(lasso.shape, name="A"), []
    if lasso.pairs is None:
        kernels = data("kernels")
    else:
        differences = [X[lasso.pairs[:, 0]] - X[lasso.pairs[:, 1]] for X in data("views")]
        kernels = [exact.product(u, u.T) ** 2 for u in differences]
    z = _constant(data("z"))
    cost = sum(cp.sum_squares(z - _constant(K) @ A[:, m]) for m, K in enumerate(kernels))
    weights = np.ones(len(lasso.z), dtype=object) if lasso.weights is None else data("weights")
    paid = np.flatnonzero(weights * data("lam") != 0)
    if len(paid):
        cost = cost + _constant(weights[paid] * data("lam")) @ cp.norm(A[paid], 2, axis=1)
    is_held = np.isinf(lasso.row_weights)
    constraints = [A[is_held] == 0] if is_held.any() else []
    for m, u in enumerate(differences if lasso.psd else ()):
        # The other columns are combinations of these, and would leave the cone with no interior.
        U = u[:, exact.independent_columns(u)]
        if U.size:
            outer = (U[:, :, None] * U[:, None, :]).reshape(len(U), -1).T
            side = U.shape[1]
            constraints.append(cp.reshape(_constant(outer) @ A[:, m], (side, side), "C") >> 0)
    return _with_penalties(lasso, A, cost, constraints)


def _triplet_hinges(problem: Any, views: list[Exact]) -> Declaration:
    """The sum of the hinges."""
    Ms = _metrics([X.shape[1] for X in views])
    i, j, impostor = problem._literal_triplets().T
    margins = sum(
        _applied(_pair_rows(X, i, j) - _pair_rows(X, i, impostor), M)
        for X, M in zip(views, Ms, strict=True)
    )
    slack = cp.Variable(len(i), name="slack")
    return cp.sum(slack), [1 + margins <= slack, slack >= 0, *(M >> 0 for M in Ms)], Ms


def _hmml(problem: HMMLProblem, data: Data) -> Declaration:
    views, mu = data("views"), data("mu")
    hinges, constraints, Ms = _triplet_hinges(problem, views)
    cost = _constant(mu) * hinges + _constant(data("trace_price")) * sum(map(cp.trace, Ms))
    for X, M in zip(views, Ms, strict=True):
        cost = cost + _applied((1 - mu) * _pair_rows(X, *problem.neighbours.T).sum(axis=0), M)
    return cost, constraints, Ms


def _mke(problem: MKEProblem, data: Data) -> Declaration:
    hinges, constraints, Ms = _triplet_hinges(problem, data("views"))
    price = _constant(data("beta") / problem.n_triplets)
    return sum(map(cp.trace, Ms)) + price * hinges, constraints, Ms


def _log_det_terms(problem: Any, views: list[Exact]) -> tuple[Any, Any, list[cp.Variable]]:
    """The sums over the views of the LogDet divergences and of each pair's distances."""
    Ms = _metrics([X.shape[1] for X in views])
    divergence = sum(cp.trace(M) - cp.log_det(M) - M.shape[0] for M in Ms)
    rows = (_pair_rows(X, *problem.pairs.T) for X in views)
    return divergence, sum(map(_applied, rows, Ms)), Ms


def _itml(problem: ITMLProblem, data: Data) -> Declaration:
    divergence, distances, Ms = _log_det_terms(problem, [np.hstack(data("views"))])
    y, r = problem.labels, cp.Variable(len(problem.labels), name="r")
    near, far = data("bounds")
    ratios = cp.multiply(_constant(1 / np.where(y > 0, near, far)), distances)
    cost = divergence + _constant(data("gamma")) * cp.sum(r - cp.log(r) - 1)
    return cost, [cp.multiply(y, ratios - r) <= 0], Ms


def _ldml(problem: LDMLProblem, data: Data) -> Declaration:
    divergence, distances, Ms = _log_det_terms(problem, [np.hstack(data("views"))])
    margins = cp.multiply(problem.labels, distances - cp.Variable(name="b"))
    return _constant(data("rho")) * divergence + cp.sum(cp.logistic(margins)), [], Ms


def _pmml(problem: PMMLProblem, data: Data) -> Declaration:
    divergence, distances, Ms = _log_det_terms(problem, data("views"))
    margins = cp.multiply(problem.labels, distances / len(Ms) - _constant(data("mu")))
    hinges = cp.sum(cp.pos(margins + _constant(data("tau"))))
    return divergence / len(Ms) + _constant(data("gamma") / len(problem.labels)) * hinges, [], Ms


_DECLARATIONS: dict[type, Callable[[Any, Data], Declaration]] = {
    MetricStep: _step,
    GroupLasso: _lasso,
    HMMLProblem: _hmml,
    MKEProblem: _mke,
    ITMLProblem: _itml,
    LDMLProblem: _ldml,
    PMMLProblem: _pmml,
}
