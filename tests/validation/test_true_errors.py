import json
import math
from fractions import Fraction

import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.validation.true_errors import TrueErrors

SMALL = "check --d 3 --pairs 40 --doublets 10 --solvers interior-point,newton"


def broken(_):
    raise RuntimeError


@pytest.mark.parametrize(("C", "below"), [(1.0, 7 / 4), (math.inf, -1 / 2)])
def test_errors_of_known_points(C, below):
    """The optimum is M = 1/6, and half of it breaks the dissimilar pair by 3/4."""
    step = cm.MetricStep([[[0], [1], [3]]], [[0, 1], [0, 2]], [1, -1], C=C)
    solvers = {"high": lambda _: np.array([[0.25]]), "low": lambda _: np.eye(1) / 12, "no": broken}
    high, low, none = TrueErrors.of(cm.cross_check(step, solvers), 30).rows
    assert (high.error, high.distance, low.error) == pytest.approx((0.5, 0.5, below), rel=1e-14)
    assert math.isnan(none.error)


def test_check_adds_the_optimum_and_the_true_errors(run):
    status, out, _ = run(f"{SMALL} --digits 25 --json")
    assert status == 0
    for report in json.loads(out)["reports"]:
        exact = report["exact"]
        lower, upper = Fraction(exact["lower"]), Fraction(exact["upper"])
        assert report["lower_bound"] <= lower <= upper <= lower * (1 + Fraction(1, 10**25))
        assert [0 <= row["error"] <= row["gap"] + 1e-14 for row in exact["rows"]] == [True]
    assert run(f"{SMALL} --digits 25")[1].count("The exact optimum, to 25 digits") == 2


def test_check_proves_infeasibility_exactly(run):
    out = run("check --problem step --d 2 --pairs 40 --C inf --solvers auto --digits 20")[1]
    assert "In exact arithmetic, no point is feasible" in out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--digits 0", "digits must be"),
        ("--digits 20 --method itml", "not for --method"),
        ("--digits 20 --doublets 2000", "too large for exact arithmetic"),
    ],
)
def test_check_refuses_before_it_runs_anything(run, flags, cause):
    status, _, err = run(f"{SMALL} {flags}")
    assert (status, cause in err, "running" in err) == (2, True, False)
