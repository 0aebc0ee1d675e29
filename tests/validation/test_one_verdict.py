"""The cross-check, conformance, a sweep and the `certify` command agree on each answer."""

import math

import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.validation.conformance.examiner import Examiner

PAIRS, LABELS = [[0, 1], [0, 2]], [1, -1]
# M_11 <= 0 forces M_12 = 0, so M_22 >= 1: the optimum is 1, and there is no interior.
NO_INTERIOR = cm.MetricStep([[[0, 0], [1, 0], [1, 1]]], PAIRS, LABELS, mu=0, beta=1, C=math.inf)
INFEASIBLE = cm.MetricStep([[[0], [1], [1]]], PAIRS, LABELS, mu=1 - 5e-7, beta=1, C=math.inf)
ZERO = cm.MetricStep([[[0, 0], [1, 0], [1, 1]]], PAIRS, [1, 1])
# min M + 2 [1.5 - M]+ is 1.5, at M = 1.5.
PLAIN = cm.MetricStep([[[0], [1]]], [[0, 1]], [-1], C=4)
V = np.array([0.000999, 0.999001])

# problem, x, dual, whether it passes
ANSWERS = {
    "undercuts by breaking a constraint": (NO_INTERIOR, np.outer(V, V), [0, V @ V / 2], False),
    "the same with its tightest dual": (NO_INTERIOR, np.outer(V, V), [997.002, V @ V], False),
    "exact where there is no interior": (NO_INTERIOR, np.diag([0.0, 1.0]), None, True),
    "nearly feasible where nothing is": (INFEASIBLE, np.eye(1), [0, 1], False),
    "a proof of infeasibility": (INFEASIBLE, np.eye(1), [1, 1], True),
    "next to an optimum of zero": (ZERO, 1e-12 * np.eye(2), None, True),
    "far from an optimum of zero": (ZERO, 1e-3 * np.eye(2), None, False),
    "right with a useless dual": (PLAIN, [[1.5]], [0], True),
    "just inside the tolerance": (PLAIN, [[1.5 * (1 + 0.97e-6)]], None, True),
    "just outside it": (PLAIN, [[1.5 * (1 + 1.03e-6)]], None, False),
    "outside the domain": (ZERO, -np.eye(2), None, False),
}


def solver_of(name):
    _, x, dual, _ = ANSWERS[name]
    answer = np.array(x) if dual is None else (np.array(x), np.array(dual, dtype=float))
    return lambda problem: answer


@pytest.fixture(scope="module")
def swept():
    problems = {name: problem for name, (problem, *_) in ANSWERS.items()}

    def posed(name):
        problem = problems[name].at(problems[name].C)
        vars(problem)["answer"] = solver_of(name)(None)  # it travels to the run's process
        return problem

    results = cm.sweep({name: posed(name) for name in ANSWERS}, lambda problem: problem.answer)
    assert not results.failures
    return {row.instance: row.solved for row in results.rows}


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_every_tool_gives_the_same_verdict(name, swept, run):
    problem, x, dual, passes = ANSWERS[name]
    cm.save(problem, "p.npz")
    np.savez("a.npz", x=x, **{} if dual is None else {"dual": dual})
    trial = Examiner(solver_of(name), 1e-6, None, None)(problem)
    verdicts = {
        "alone": cm.cross_check(problem, [solver_of(name)]).passed,
        "beside ours": cm.cross_check(problem, ["auto", solver_of(name)]).rows[1].passed,
        "conformance": "skipped" if trial.skipped else not trial.fault,
        "sweep": swept[name],
        "command": [True, False][run("certify p.npz a.npz")[0]],
    }
    assert verdicts == dict.fromkeys(verdicts, passes)


@pytest.mark.slow
def test_the_cross_check_passes_what_solve_calls_optimal():
    report = cm.cross_check(NO_INTERIOR, ["clarabel", "interior-point"])
    assert report.rows[1].status == "optimal"
    assert [row.passed for row in report.rows] == [row.status == "optimal" for row in report.rows]
    assert report.rows[1].objective == pytest.approx(1, abs=1e-6)
