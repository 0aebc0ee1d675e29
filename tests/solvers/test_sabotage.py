"""A fault in anything that proposes may cost a proof, but never gives a false one."""

from functools import cache
from itertools import cycle

import pytest
from sabotage import FAMILIES, FAULTS, Family, filtered, targets

from cvxmetric.proof.definite import Pencil

pytestmark = pytest.mark.filterwarnings("ignore")

family_named = cache(Family)


def false_claims(family, chosen, faults):
    answers = [
        (target, fault, solution)
        for target, fault in zip(chosen, faults, strict=False)
        for solution in family.sabotaged(target, fault)
    ]
    assert answers or not chosen
    found = [(target, fault, family.false_claims(answer)) for target, fault, answer in answers]
    return [finding for finding in found if finding[-1]]


@pytest.mark.parametrize("name", ["hard M-step", "lasso"])
def test_the_papers_problems_survive_a_fault_in_each_operator_and_repair(name):
    family = family_named(name)
    assert len(family.called) > 10
    assert false_claims(family, sorted(family.called), cycle(FAULTS)) == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_search_for_a_conflict_gives_no_false_proof(fault):
    family = family_named("infeasible M-step")
    searches = [target for target in sorted(family.called) if ".conflicts." in target]
    assert searches
    assert false_claims(family, searches, cycle([fault])) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_no_fault_gives_a_false_claim(name):
    """Each function is sabotaged in the first family that calls it, and each solver in all."""
    family, place = family_named(name), list(FAMILIES).index(name)
    assert family.clean.converged
    assert family.false_claims(family.clean) == []
    earlier = set().union(*(family_named(other).called for other in list(FAMILIES)[:place]))
    faults = cycle(list(FAULTS)[place % 4 :] + list(FAULTS)[: place % 4])
    assert false_claims(family, [*family.solvers(), *sorted(family.called - earlier)], faults) == []


def test_the_same_faults_do_give_false_claims_once_the_kernel_stops_checking():
    family = family_named("M-step")
    repairs = [target for target in sorted(family.called) if "repair" in target]
    assert set(repairs) <= targets().keys()
    with filtered([(Pencil, "is_psd_at")], lambda answer: True):
        assert false_claims(family, repairs, cycle(["scaled"]))
