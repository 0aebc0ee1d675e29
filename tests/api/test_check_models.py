import json

import pytest

MODELS = """
import cvxpy as cp

def share(n=2, seed=0):
    print("building")
    x = cp.Variable(n)
    return cp.Problem(cp.Maximize(cp.min(x)), [cp.sum(x) <= 1 + seed])

def bent():
    return cp.Problem(cp.Maximize(cp.abs(cp.Variable())))

def timid(problem):
    return problem.initial_point()
"""


@pytest.fixture(autouse=True)
def shares(tmp_path, monkeypatch):
    (tmp_path / "shares.py").write_text(MODELS)
    monkeypatch.syspath_prepend(tmp_path)


def test_a_function_gives_a_problem_for_each_value(run):
    status, out, _ = run("check shares:share(n=[2,4]) --seed 2 --solvers auto --json")
    objectives = [report["rows"][0]["objective"] for report in json.loads(out)["reports"]]
    assert (status, objectives) == (0, pytest.approx([-3 / 2, -3 / 4]))


def test_a_wrong_solver_fails(run):
    status, out, _ = run("check shares:share --solvers auto,shares:timid")
    assert (status, out.count("FAILED")) == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("shares:bent", "not convex"),
        ("shares:share --pairs 1000", "--pairs is for a data set"),
        ("shares:share --digits 20", "--digits is for the M-step"),
        ("absent.dat-s", "absent.dat-s"),
    ],
)
def test_bad_input_is_named(run, arguments, cause):
    status, _, err = run(f"check {arguments}")
    assert status == 2
    assert cause in err
