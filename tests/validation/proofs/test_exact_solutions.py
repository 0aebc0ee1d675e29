"""`solve_exactly` and `prove`, held against hand solutions and against Python's own fractions."""

import itertools
import math
import time
from fractions import Fraction

import numpy as np
import pytest
from exact_instances import hostile
from rational_judge import Lasso, Step, pivots

import cvxmetric as cm
from cvxmetric.proof import checker
from cvxmetric.solvers.exact import arithmetic, optimum

P, L, INF = [[0, 1], [0, 2]], [1, -1], math.inf
LINE = [[[0], [1], [3]]]  # the similar pair has dist = M, and the other 9 M
PLANE = [[[0, 0], [1, 0], [1, 1]]]
TURNED = [[[0, 0], [1, 0]], [[0, 0], [0, 1]]]  # dist = tr M / 2

HAND_SOLVED = {
    "on a threshold": (cm.MetricStep(LINE, P, L), Fraction(1, 6)),
    "zero is best": (cm.MetricStep(LINE, P, L, C=0.125), Fraction(3, 32)),
    "a violated pair": (cm.MetricStep(LINE, P, L, mu=0.125), Fraction(1, 6) + Fraction(1, 48)),
    "eq. 3": (cm.MetricStep([[[0, 0], [3, -1], [1, 3]]], P, L, C=INF), Fraction(3, 20)),
    "no interior": (cm.MetricStep(PLANE, P, L, mu=0, beta=1, C=INF), 1),
    "an equality": (cm.MetricStep([[[0], [3], [3]]], P, L, mu=1, beta=1, C=INF), Fraction(1, 9)),
    "many optima": (cm.MetricStep(TURNED, [[0, 1]], [-1], C=INF), 3),
    "no cost": (cm.MetricStep(LINE, P, [1, 1]), 0),
    "a far row": (cm.MetricStep([[[0], [1], [2.0**70]]], P, L), Fraction(3, 2**141)),
    "one doublet": (cm.GroupLasso([[[3]]], [1], 1), Fraction(11, 36)),
    "two views": (cm.GroupLasso([[[5]], [[5]], [[5]], [[5]]], [1], 2), Fraction(19, 25)),
    "twin doublets": (cm.GroupLasso([[[3, 3], [3, 3]]], [1, 1], 2), Fraction(11, 18)),
    "past lam_max": (cm.GroupLasso([[[3]]], [1], 7), 1),
    "least squares": (cm.GroupLasso([[[3, 3], [1, 1]]], [1, 1], 0), Fraction(2, 5)),
}


def verified(proof, folder):
    """The checker accepts the file, and a judge that shares no code gets the same two values."""
    proof.save(folder / "proof.json")
    checker.check((folder / "proof.json").read_bytes())
    is_step = isinstance(proof.problem, cm.MetricStep)
    judge = (Step if is_step else Lasso)(proof.problem)
    if proof.infeasible:
        assert judge.dual(proof.exact_dual, ray=True) > 0
        return proof
    assert judge.dual(proof.exact_dual) == proof.lower
    if proof.upper < INF:
        objective, violation = judge.point(proof.exact_x)
        assert violation == 0
        if is_step:
            assert (objective, pivots(proof.exact_x) is None) == (proof.upper, False)
        else:  # the rows' lengths are rounded up
            assert -1e-100 <= (proof.upper - objective) / (objective or 1) < 1e-24
    return proof


@pytest.mark.parametrize("case", HAND_SOLVED)
def test_hand_solved_optima_are_enclosed(case, tmp_path):
    problem, best = HAND_SOLVED[case]
    proof = verified(cm.solve_exactly(problem, 40), tmp_path)
    assert type(proof.lower) is type(proof.upper) is Fraction
    assert proof.lower <= best <= proof.upper <= proof.lower * (1 + Fraction(1, 10**40))
    assert proof.digits >= 40
    assert problem.objective(proof.x) == pytest.approx(float(best), rel=1e-14)


def test_an_irrational_optimum_to_a_thousand_digits(tmp_path):
    """a = 1 - 1 / (2 sqrt 2) in both views, and the optimum is sqrt 2 - 1/4."""
    proof = cm.solve_exactly(cm.GroupLasso([[[1]], [[1]]], [1], 1), 1000)
    assert (proof.lower + Fraction(1, 4)) ** 2 < 2 < (proof.upper + Fraction(1, 4)) ** 2
    assert proof.digits >= 1000
    proof.save(tmp_path / "long.json")
    assert (
        "1.16421356237309504880" in checker.check((tmp_path / "long.json").read_bytes())["proved"]
    )


@pytest.mark.parametrize("name", ["eq3", "eq4", "doublets", "kernels"])
def test_both_ways_give_the_same_point_to_the_digits_asked(problems, name, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(optimum, "central_path", None)
        refined = verified(cm.solve_exactly(problems[name], 30), tmp_path)
    monkeypatch.setattr(optimum, "_refinements", lambda *_: ())
    searched = verified(cm.solve_exactly(problems[name], 30), tmp_path)
    assert max(refined.lower, searched.lower) <= min(refined.upper, searched.upper)
    assert np.abs(refined.exact_x - searched.exact_x).max() < 1e-30 * np.abs(refined.x).max()
    assert refined.x.dtype == np.float64
    np.testing.assert_array_equal(refined.x != 0, searched.x != 0)


def test_the_search_takes_a_working_set_of_many_pairs_or_doublets(
    make_step, make_lasso, monkeypatch
):
    problems = make_step(count=300), make_lasso(0.3, doublets=50)
    refined = [cm.solve_exactly(problem, 20) for problem in problems]
    monkeypatch.setattr(optimum, "_refinements", lambda *_: ())
    for problem, first in zip(problems, refined, strict=True):
        second = cm.solve_exactly(problem, 20)
        assert max(first.lower, second.lower) <= min(first.upper, second.upper)


@pytest.mark.parametrize("mu", [0.5, 1 - 2.0**-52])
def test_an_infeasible_problem_gets_an_exact_proof(mu, tmp_path):
    step = cm.MetricStep([[[0], [1], [1]]], P, L, mu=mu, beta=1, C=INF)
    for proof in (cm.solve_exactly(step), cm.prove(step, [[1]]), cm.prove(step, [[1]], [1, 1])):
        assert verified(proof, tmp_path).infeasible
        assert (proof.lower, proof.upper, proof.x) == (INF, INF, None)
        assert "no point is feasible" in repr(proof)


def test_missed_digits_leave_a_true_enclosure_and_a_warning(make_step, monkeypatch, tmp_path):
    step = make_step()
    best = cm.solve_exactly(step)
    with pytest.warns(cm.ConvergenceWarning, match=r"reached 0 of 30 digits.*relative width of"):
        hurried = verified(cm.solve_exactly(step, max_time=0), tmp_path)
    assert hurried.lower <= best.lower <= best.upper <= hurried.upper

    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(ticks)))
    with pytest.warns(cm.ConvergenceWarning, match=r"reached 1\d of 10000 digits"):
        assert verified(cm.solve_exactly(step, 10_000, max_time=600), tmp_path).lower <= best.upper


def test_no_pass_over_wide_data_starts_once_the_time_is_up(make_step, monkeypatch):
    step = make_step(d=100, count=20)
    monkeypatch.setattr(arithmetic, "product", None)
    with pytest.warns(cm.ConvergenceWarning, match="reached 0 of 30"):
        proof = cm.solve_exactly(step, max_time=0)
    assert (proof.lower, proof.upper) == (0, pytest.approx(step.objective(np.zeros((100, 100)))))


@pytest.mark.parametrize("name", ["eq3", "eq4", "doublets", "kernels"])
def test_prove_shows_an_answers_true_error(problems, name, tmp_path):
    problem = problems[name]
    best, rough = cm.solve_exactly(problem, 40), cm.solve(problem, tol=1e-3)
    alone, paired = (verified(cm.prove(problem, rough.x, y), tmp_path) for y in (None, rough.dual))
    assert alone.upper == paired.upper == pytest.approx(rough.objective, rel=1e-12)
    assert best.upper * (1 - Fraction(1, 10**20)) < alone.lower <= best.upper
    assert rough.lower_bound <= paired.lower <= best.upper
    np.testing.assert_array_equal(alone.x, rough.x)
    assert verified(cm.prove(problem, best.exact_x, best.exact_dual), tmp_path).digits >= 40


@pytest.mark.parametrize("name", ["eq3", "eq4", "doublets", "kernels"])
@pytest.mark.parametrize("seed", range(3))
def test_prove_is_true_of_any_point_and_dual(problems, optima, name, seed, tmp_path):
    rng, found = np.random.default_rng(seed), optima[name]
    x, dual = (v + 1e-3**seed * rng.normal(size=v.shape) for v in (found.x, found.dual))
    proof = verified(cm.prove(problems[name], x, dual), tmp_path)
    assert proof.lower <= found.objective * (1 + 1e-9)
    assert proof.upper >= found.lower_bound


def test_prove_moves_a_point_inside_only_if_it_is_near(problems, tmp_path):
    best = cm.solve_exactly(step := problems["eq3"])
    near, far = (verified(cm.prove(step, best.x * (1 - e)), tmp_path) for e in (1e-9, 0.1))
    assert 0 < near.gap < 1e-7
    assert (far.upper, far.x, far.digits, far.infeasible) == (INF, None, 0, False)


def test_a_proof_does_not_trust_the_float_projection(monkeypatch, tmp_path):
    monkeypatch.setattr(cm.MetricStep, "project", lambda _, M: M)
    proof = cm.prove(cm.MetricStep(PLANE, P, L), [[-5, 0], [0, 1]], [0, 0])
    assert verified(proof, tmp_path).upper >= 0


def test_bad_input_is_refused_by_name(problems, make_step):
    step, wide = problems["eq4"], cm.MetricStep([np.eye(3, 101)], P, L)
    calls = {
        "not HierarchicalMetric": lambda: cm.solve_exactly(problems["whole"]),
        "constants must be": lambda: cm.solve_exactly(step, constants="decimal"),
        "digits must be a whole": lambda: cm.solve_exactly(step, 0),
        "digits must be at most": lambda: cm.solve_exactly(step, 10**9),
        "max_time": lambda: cm.solve_exactly(step, max_time=-1),
        "d is 101": lambda: cm.solve_exactly(wide),
        r"doublets\^2 is": lambda: cm.prove(
            cm.GroupLasso.from_doublets(LINE, P * 2000, L * 2000, 1), 0
        ),
        "x.*shape": lambda: cm.prove(step, np.eye(2)),
        "x.*(NaN|finite)": lambda: cm.prove(step, np.full((3, 3), np.nan)),
        "dual.*shape": lambda: cm.prove(step, np.eye(3), [1]),
        "no folder": lambda: cm.prove(step, np.eye(3)).save("no/such/folder.json"),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.slow
def test_hostile_instances_reach_thirty_digits(tmp_path):
    for number in range(132):
        assert verified(cm.solve_exactly(hostile(number)[1]), tmp_path).digits >= 30, number


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_prove_is_true_of_rough_answers_to_hostile_instances(tmp_path):
    for number in range(2000, 2036):
        problem, rng = hostile(number)[1], np.random.default_rng(number)
        rough = cm.solve(problem, tol=1e-3, max_iter=30)
        for x in (rough.x, rough.x * (1 + 1e-6 * rng.normal(size=rough.x.shape))):
            verified(cm.prove(problem, x, rough.dual), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["step-S", "step-M", "step-M-tight", "lasso-S-0.001"])
def test_named_instances_reach_fifty_digits(name):
    proof, rough = cm.solve_exactly(cm.instance(name), 50), cm.solve(cm.instance(name))
    assert proof.digits >= 50
    assert rough.lower_bound <= proof.lower <= proof.upper <= rough.objective
