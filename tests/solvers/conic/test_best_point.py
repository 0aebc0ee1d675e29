import cvxpy as cp
import numpy as np

import cvxmetric as cm
from cvxmetric.proof.conic.exact import ExactVector
from cvxmetric.proof.rational import fmpq
from cvxmetric.proof.verdict import Witnessed
from cvxmetric.solvers.best import Best


def test_the_point_that_proves_the_upper_bound_wins_once_the_lower_bound_has_risen():
    """No float meets 3 v[2] = 1, so both points violate. The first lies 5 below the optimum."""
    v = cp.Variable(3)
    constraints = [v[0] + 2.0**-30 * v[1] >= 1, v[0] <= 1, v[1] >= -5, 3 * v[2] == 1]
    best = Best(cm.from_cvxpy(cp.Problem(cp.Minimize(v[1] + 2), constraints)), tol=1e-6)
    best.offer_point(np.array([1, -5, 1 / 3]))
    best._add_bound(None, -3.0)
    exact = ExactVector([fmpq(1), fmpq(0), fmpq(1, 3)])
    best.offer_point(Witnessed(np.array([1, 0, 1 / 3]), exact))
    assert best.score.objective == -3
    best._add_bound(None, 2.0)
    assert (best.verdict(), best.score.objective) == ("optimal", 2)
