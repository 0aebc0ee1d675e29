"""The checks of CVXPY models, given right and wrong proposals directly."""

import cvxpy as cp

import cvxmetric as cm


def checks_of(objective, constraints):
    return cm.from_cvxpy(cp.Problem(cp.Minimize(objective), constraints))._checks


def test_a_product_that_underflows_does_not_narrow_a_range():
    x = cp.Variable(2)
    checks = checks_of(x[1], [x[0] >= 0, x[0] <= 1e-200, 1e-200 * x[0] >= 1e-305 * x[1]])
    assert checks.ranges().upper[1] >= 1e-95
