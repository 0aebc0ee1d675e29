"""Derivatives against finite differences of exact optima; sets and uniqueness against plants."""

import math
from fractions import Fraction

import numpy as np
import pytest

import cvxmetric as cm

INF = math.inf
TURNED = [[[0, 0], [1, 0], [2, 0]], [[0, 0], [0, 1], [0, 0]]]  # dist = tr M / 2, and 2 M[0, 0]


def slope(problem, name, direction):
    """A central difference, which may take a tiny step because the optima are exact."""
    ends, h = [], 2.0**-24
    for sign in (1, -1):
        arguments = problem.arguments()
        if isinstance(direction, list):
            moved = [X + sign * h * D for X, D in zip(arguments[name], direction, strict=True)]
        else:
            moved = arguments[name] + sign * h * direction
        ends.append(cm.solve_exactly(problem.from_arguments(**arguments | {name: moved}), 25).upper)
    return float((ends[0] - ends[1]) / Fraction(2 * h))


@pytest.fixture(scope="module")
def cases(problems, make_step):
    return problems | {"eq4": make_step(count=40, mu=0.4, beta=1.25, C=0.7, alpha=0.3)}


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("eq4", "C mu beta alpha views"),
        ("eq3", "C mu beta alpha views"),
        ("doublets", "lam z views"),
        ("kernels", "lam z kernels"),
    ],
)
def test_the_derivatives_match_finite_differences(cases, case, names):
    problem, rng = cases[case], np.random.default_rng(0)
    derivatives = cm.sensitivity(problem).derivatives
    assert list(derivatives) == names.split()
    for name, given in derivatives.items():
        if isinstance(given, list):
            direction = [rng.normal(size=G.shape) for G in given]
            expected = sum(map(np.vdot, given, direction))
        else:
            direction = rng.normal(size=np.shape(given)) if np.ndim(given) else 1.0
            expected = np.vdot(given, direction)
        assert slope(problem, name, direction) == pytest.approx(expected, rel=1e-6, abs=1e-15), name


def test_a_hand_solved_step():
    """M = 1/6 puts pair 1 on beta = 3/2, and leaves pair 0 above mu = 1/8 by 1/24."""
    found = cm.sensitivity(cm.MetricStep([[[0], [1], [3]]], [[0, 1], [0, 2]], [1, -1], mu=0.125))
    assert [list(found.violated), list(found.on_threshold), found.rank] == [[0], [1], 1]
    scalars = {"C": 1 / 48, "mu": -1 / 2, "beta": 1 / 6, "alpha": 1 / 24}
    assert {name: found.derivatives[name] for name in scalars} == pytest.approx(scalars, rel=1e-15)
    assert found.unique is True
    assert "1 on their threshold, 1 violated" in repr(found)


@pytest.mark.parametrize("degeneracy", [0, 0.3])
@pytest.mark.parametrize("C", [None, INF])
def test_the_sets_and_the_rank_of_a_planted_step(C, degeneracy):
    planted = cm.planted_step(4, 30, views=2, rank=2, C=C, degeneracy=degeneracy)
    step, found = planted.problem, cm.sensitivity(planted.problem)
    excess = step.labels * (step.distances(planted.x) - np.where(step.labels > 0, 0.5, 1.5))
    assert list(found.on_threshold) == list(np.flatnonzero(np.abs(excess) < 1e-9))
    assert list(found.violated) == list(np.flatnonzero(excess > 1e-9))
    assert (found.rank, found.unique) == (2, True)


@pytest.mark.parametrize("degeneracy", [0, 0.5])
def test_the_support_of_a_planted_lasso(degeneracy):
    planted = cm.planted_lasso(12, support=4, degeneracy=degeneracy)
    found = cm.sensitivity(planted.problem)
    assert list(found.support) == list(np.flatnonzero(planted.x.any(axis=1)))
    assert (len(found.on_threshold), found.unique) == (4 + 8 * degeneracy, True)


def test_a_part_of_x_counts_if_the_data_is_large_enough_to_feel_it():
    step = cm.MetricStep([[[0, 0], [1, 0], [0, 1e9]]], [[0, 1], [0, 2]], [-1, -1], C=INF)
    assert cm.sensitivity(step).rank == 2  # M = diag(1.5, 1.5e-18)
    assert list(cm.sensitivity(cm.GroupLasso([np.diag([1, 1e18])], [1, 1], 1)).support) == [0, 1]


@pytest.mark.parametrize(
    ("problem", "unique"),
    [
        (cm.MetricStep(TURNED, [[0, 1]], [-1], C=INF), False),
        (cm.MetricStep(TURNED, [[0, 1], [0, 2]], [-1, 1], C=10), False),
        (cm.MetricStep(TURNED, [[0, 1], [0, 2]], [-1, 1], mu=0, C=10), True),
        (cm.MetricStep([[[0], [1]]], [[0, 1]], [-1], C=2), False),  # M from 0 to 3/2 costs 3/2
        (cm.MetricStep([[[0], [1]]], [[0, 1]], [-1], C=1), True),
        (cm.MetricStep([[[0], [1]]], [[0, 1], [1, 0]], [-1, -1], C=10), True),  # many duals
        (cm.MetricStep([[[0], [1]]], [[0, 1]], [1]), True),
        (cm.GroupLasso([[[3, 3], [3, 3]]], [1, 1], 2), False),
        (cm.GroupLasso([[[3, 3], [3, 3]]], [1, 1], 12), True),  # lam_max
        (cm.GroupLasso([[[3, 3], [3, 3]]], [1, 1], 20), True),
        (cm.GroupLasso([[[3, 3], [1, 1]]], [1, 1], 0), False),
        (cm.GroupLasso([[[3, 2], [1, 1]]], [1, 1], 0), True),
    ],
)
def test_uniqueness_of_hand_solved_problems(problem, unique):
    assert cm.sensitivity(problem).unique is unique


def test_planted_problems_with_many_optima(make_step, make_lasso):
    """Each view beside its mirror image leaves M's off-diagonal block free."""
    step, lasso = make_step(d=2, count=30), make_lasso(0.3, doublets=15)
    views = [np.c_[X * a, X * (1 - a)] for X in step.views for a in (0, 1)]
    assert cm.sensitivity(cm.MetricStep(views, step.pairs, step.labels, C=2)).unique is False
    assert cm.sensitivity(step).unique is True
    twice = cm.GroupLasso.from_doublets(lasso.views, [*lasso.pairs] * 2, [*lasso.z] * 2, lasso.lam)
    assert cm.sensitivity(twice).unique is False


def test_a_problem_that_is_flat_only_to_rounding_is_undecided():
    views = [[[0, 0], [1, 0]], [[0, 0], [0, 1 + 2.0**-52]]]
    assert cm.sensitivity(cm.MetricStep(views, [[0, 1]], [-1], C=INF)).unique is None


def test_an_infeasible_problem_has_none():
    with pytest.raises(ValueError, match="it is infeasible"):
        cm.sensitivity(cm.MetricStep([[[0], [1], [1]]], [[0, 1], [0, 2]], [1, -1], C=INF))
