"""Each comparison method on hard data: its own exact judge, and its own share of proofs."""

from dataclasses import replace

import pytest
from hard_instances import KINDS, METHODS, hard_method
from rational_judge import false_claims

from cvxmetric.solvers.driver import run

pytestmark = pytest.mark.filterwarnings("ignore")

# Each is one or two instances below the share that is proved today. Far rows defeat most methods;
# the weighted GMML has no exact arithmetic to turn to.
FLOORS = {
    "LMNN": 0.9,
    "HMML": 0.9,
    "MKE": 0.65,
    "LM3L": 0.65,
    "ITML": 0.65,
    "PMML": 0.5,
    "LDML": 0.65,
    "MMC": 0.9,
    "GMML": 0.85,
    "WeightedGMML": 0.3,
    "EMGMML": 0.9,
    "MWH": 0.75,
}


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_hard_data_gets_no_false_claim_and_enough_proofs(method):
    drawn = [hard_method(method, seed) for seed in range(3 * len(KINDS))]
    problems = [problem for _, problem in filter(None, drawn)]
    assert len(problems) >= 2 * len(KINDS)
    solutions = [run(problem, max_iter=300) for problem in problems]
    for problem, solution in zip(problems, solutions, strict=True):
        assert false_claims(problem, solution) == []
    assert sum(solution.converged for solution in solutions) >= FLOORS[method] * len(problems)


@pytest.mark.parametrize("method", METHODS)
def test_the_judge_of_each_method_sees_a_figure_that_is_slightly_wrong(method):
    _, problem = hard_method(method, 0)
    true = run(problem, tol=1e-7)
    assert false_claims(problem, true) == []
    error = 1e-6 * abs(true.objective)
    lies = {
        "the objective is not the point's": {"objective": true.objective + error},
        "the dual does not prove the bound": {"lower_bound": true.lower_bound + error},
        "the upper bound is below a proved bound": {"upper_bound": true.lower_bound - error},
        "a bound was withdrawn, as a point refuted it": {"faults": ("a fault",)},
    }
    for claim, change in lies.items():
        assert claim in false_claims(problem, replace(true, **change))
