"""Our own problems, bounded again from their CVXPY declarations, with none of our duals."""

import pytest

import cvxmetric as cm
from cvxmetric.validation.conformance.cases import METHODS, method_cases
from cvxmetric.validation.exchange.classes import our_problems

CONVEX = [name for name in METHODS if our_problems()[name].convex and name != "WeightedGMMLProblem"]


def assert_both_agree(problem, tol=1e-7):
    """Each bound is below the other's objective, and so all four are within two tolerances."""
    first, second = cm.solve(problem, tol=tol), cm.solve(problem.to_cvxpy(), tol=tol)
    assert first.status == second.status == "optimal"
    for one, other in ((first, second), (second, first)):
        undercut = tol if other.violation else 1e-12  # CVXPY's constants are rounded
        assert one.lower_bound <= other.objective + undercut * abs(other.objective)
    assert first.objective == pytest.approx(second.objective, rel=2 * tol)


@pytest.mark.parametrize("name", ["eq3", "eq4", "doublets", "kernels"])
def test_the_papers_problems(problems, name):
    assert_both_agree(problems[name])


def test_an_infeasible_step(make_step):
    step = make_step(count=20, apart=0.1, C=float("inf"))
    assert cm.solve(step).status == cm.solve(step.to_cvxpy()).status == "infeasible"


@pytest.mark.slow
@pytest.mark.parametrize("kind", CONVEX)
def test_the_comparison_methods(kind):
    assert_both_agree(next(method_cases(our_problems()[kind], 0)).problem, tol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [cm.losses.SquaredHinge(), cm.losses.Logistic()], ids=repr)
def test_variants(make_step, loss):
    penalties = [cm.penalties.L1(0.1), cm.penalties.SpectralCap(0.2)]
    assert_both_agree(make_step().variant(loss=loss, penalties=penalties), tol=1e-6)
