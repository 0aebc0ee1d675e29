import math

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solvers.solving_chain import SolvingChain
from numpy.testing import assert_allclose

import cvxmetric as cm

RATIOS = np.geomspace(1, 0.003, 8)


@pytest.fixture
def step():
    """One feature; a similar pair at distance M and a dissimilar one at 2.25 M."""
    return cm.MetricStep([[[0.0], [1.0], [1.5]]], [[0, 1], [0, 2]], [1, -1], mu=0.5, beta=1.5)


@pytest.mark.parametrize("solver", ["auto", "apg", "scs", "clarabel"])
def test_a_path_over_lam_by_hand(solver):
    z, values = np.array([3, -2, 0.5]), [8, 5, 2, 0.5]
    path = cm.solve_path(cm.GroupLasso([np.eye(3)], z, 1), values, solver, tol=1e-9)
    for lam, solution in zip(values, path, strict=True):
        assert_allclose(solution.x[:, 0], np.sign(z) * np.maximum(abs(z) - lam / 2, 0), atol=1e-4)
    assert (path.parameter, path.measure, path.sizes) == ("lam", "support", (0, 1, 2, 3))


@pytest.mark.parametrize("solver", ["auto", "pdhg", "scs", "clarabel"])
def test_a_path_over_c_by_hand_ends_infeasible(step, solver):
    # The slope in M is 1 - 1.125 C up to M = 1/2, then 1 - 0.625 C up to M = 2/3.
    path = cm.solve_path(step, [0, 0.5, 1, 4, math.inf, 1.2], solver)
    assert [s.status for s in path] == [*["optimal"] * 4, "infeasible", "optimal"]
    assert_allclose([path[k].x.item() for k in (0, 1, 2, 3, 5)], [0, 0, 0.5, 2 / 3, 0.5], atol=1e-4)
    assert (path.parameter, path.measure, path.sizes) == ("C", "rank", (0, 0, 1, 1, None, 1))


def test_every_point_is_certified_for_its_own_value(make_lasso):
    problem = make_lasso()
    path = cm.solve_path(problem, RATIOS * problem.lam_max)
    for lam, solution in zip(path.values, path, strict=True):
        alone = cm.GroupLasso.from_doublets(problem.views, problem.pairs, problem.z, lam)
        assert cm.certify(alone, solution.x, solution.dual).gap <= 1e-6


def test_warm_starts_save_iterations(make_lasso):
    problem = make_lasso(doublets=200, widths=(15, 20), samples=100)
    values = RATIOS * problem.lam_max
    cold = sum(cm.solve(problem.at(lam)).iterations for lam in values)
    assert sum(solution.iterations for solution in cm.solve_path(problem, values)) < cold


@pytest.mark.parametrize("solver", ["scs", "clarabel"])
def test_a_reference_compiles_once_for_a_path(make_lasso, step, solver, monkeypatch):
    compiled, compile_ = [], SolvingChain.apply

    def counted(chain, problem, *arguments, **options):
        compiled.append(problem)
        return compile_(chain, problem, *arguments, **options)

    monkeypatch.setattr(SolvingChain, "apply", counted)
    lasso = make_lasso(doublets=20)
    for problem, values in ((lasso, RATIOS * lasso.lam_max), (step, [1, 4, 1.2, 9])):
        compiled.clear()
        path = cm.solve_path(problem, values, solver)
        assert sum(solution.iterations > 0 for solution in path) >= 3
        assert [type(problem) for problem in compiled] == [cp.Problem]


def test_points_that_miss_tol_give_one_warning_and_are_marked(make_lasso):
    problem = make_lasso()
    with pytest.warns(cm.ConvergenceWarning, match="7 of 8 points missed") as caught:
        path = cm.solve_path(problem, RATIOS * problem.lam_max, "apg", max_iter=2)
    assert len(caught) == 1
    assert not path.converged
    assert repr(path).count("iteration_limit") == 7
    _, missed = path.plot().axes[0].lines
    assert len(missed.get_xdata()) == 7


def test_the_plot_shows_rank_with_zero_and_infinity_at_its_ends(step, tmp_path):
    figure = cm.solve_path(step, [4, 0, 1, math.inf]).plot()
    axes = figure.axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("C", "rank")
    assert list(axes.lines[0].get_ydata()) == [0, 1, 1]
    labels = [label.get_text() for label in axes.get_xticklabels()]
    assert (labels[0], labels[-1]) == ("0", r"$\infty$")
    figure.savefig(tmp_path / "path.png")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([], "no values of lam"),
        (0.5, "flat list"),
        (np.ones((2, 2)), "flat list"),
        ([1, -1], "lam must not be negative"),
        ([1, math.nan], "lam must be a number"),
        ([1, math.inf], "lam must be finite"),
    ],
)
def test_bad_values_are_refused_before_any_is_solved(make_lasso, values, message):
    calls = []
    with pytest.raises(ValueError, match=message):
        cm.solve_path(make_lasso(), values, calls.append)
    assert not calls


def test_a_problem_without_a_parameter_has_no_path(step):
    whole = cm.HierarchicalMetric(step.views, step.pairs, step.labels, n_components=1)
    with pytest.raises(ValueError, match="no parameter to vary"):
        cm.solve_path(whole, [1, 2])
