"""A sample of the models of benchmarks/planted.py: every kind with every cone."""

import math
from dataclasses import replace

import pytest
from planted import CONES, KINDS, false_claims, planted

import cvxmetric as cm

pytestmark = pytest.mark.filterwarnings("ignore")

WELL_POSED = ("plain", "degenerate", "redundant", "infeasible", "unbounded")


def sample():
    for seed in range(len(KINDS) * len(CONES)):
        turn, place = divmod(seed, len(KINDS))
        is_quick = turn == place % 2 or (place == 0)
        yield pytest.param(seed, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize("seed", list(sample()))
def test_no_claim_about_a_planted_model_is_false(seed):
    case = planted(seed)
    solution = cm.solve(case.model)
    assert false_claims(case, solution) == [], (case.kind, case.cone)
    assert solution.converged or case.kind not in WELL_POSED, (case.kind, case.cone)


def test_the_judge_sees_each_false_claim():
    case = planted(0)
    solution = cm.solve(case.model)
    above = replace(case, optimum=case.optimum + 1)
    below = replace(case, optimum=case.optimum - 1)
    assert false_claims(above, solution) == ["upper bound", "optimal"]
    assert false_claims(below, solution) == ["lower bound", "optimal"]
    assert false_claims(replace(case, optimum=math.inf), solution) == ["upper bound", "optimal"]
    assert false_claims(case, replace(solution, status="infeasible")) == ["infeasible"]
    assert false_claims(case, replace(solution, status="unbounded")) == ["unbounded"]
    assert false_claims(case, replace(solution, x=solution.x + 1)) == ["objective"]
