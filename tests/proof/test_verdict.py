"""The verdict, on figures that lie just on either side of each of its rules."""

import math
from dataclasses import replace

import pytest

from cvxmetric.proof.verdict import Ceiling, Figures, Floor, Outcome, relative

TOL, INF, NAN = 1e-6, math.inf, math.nan
EXACT = Figures(100.0, 0.0, 0.0, 0.0, 100.0, Ceiling(100.0), Floor())
INFEASIBLE = {"lower": INF, "ceiling": Ceiling(), "violation": 1.0}
UNBOUNDED = {"lower": -INF, "ceiling": Ceiling(-INF)}
BROKEN = {"violation": 1e-9}


def above(share):
    return 100 * (1 + share * TOL)


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({}, "optimal"),
        ({"lower": above(-0.99)}, "optimal"),
        ({"lower": above(-1.01)}, "gap"),
        ({"lower": above(-0.6), "rounding": 0.3e-4}, "optimal"),
        ({"lower": above(-0.6), "rounding": 0.5e-4}, "gap"),
        ({"rounding": 0.6e-4}, "optimal"),  # a feasible point cannot lie below the bound
        ({"rounding": 0.6e-4, **BROKEN}, "upper"),
        ({"lower": above(-0.6), "ceiling": Ceiling(above(0.3)), **BROKEN}, "optimal"),
        ({"lower": above(-0.6), "ceiling": Ceiling(above(0.5)), **BROKEN}, "upper"),
        ({"lower": above(-2), **BROKEN}, "gap"),
        ({"ceiling": Ceiling(), **BROKEN}, "upper"),
        ({"ceiling": Ceiling(100.0, to_rounding=True), **BROKEN}, "optimal"),
        ({"lower": above(0.5), "ceiling": Ceiling(above(0.9)), **BROKEN}, "nearly-feasible"),
        ({"lower": above(0.5), "ceiling": Ceiling(above(1.1)), **BROKEN}, "upper"),
        ({"lower": above(1.5), "ceiling": Ceiling(above(2)), **BROKEN}, "feasibility"),
        ({"lower": above(2), "ceiling": Ceiling(100.0, True), **BROKEN}, "feasibility"),
        ({"lower": math.nextafter(100, INF)}, "bound"),
        ({"violation": TOL}, "optimal"),
        ({"violation": 1.01 * TOL}, "feasibility"),
        ({"repair": 9.9 * TOL}, "optimal"),
        ({"repair": 10.1 * TOL}, "domain"),
        ({"lower": 0.0, "stationarity": TOL}, "stationary"),
        ({"lower": 0.0, "stationarity": 1.01 * TOL}, "gap"),
        (INFEASIBLE, "infeasible"),
        (UNBOUNDED, "unbounded"),
        ({**INFEASIBLE, "has_own_proof": False}, "proof"),
        ({**UNBOUNDED, "has_own_proof": False}, "proof"),
        ({"lower": INF}, "bound"),
        ({"lower": -INF, "ceiling": Ceiling(-INF, at_their_word=True)}, "gap"),
        ({"violation": NAN}, "feasibility"),
        ({"repair": NAN}, "domain"),
        *(({name: NAN}, "gap") for name in ("objective", "rounding", "lower")),
        ({"ceiling": Ceiling(NAN)}, "gap"),
        ({"objective": INF, "ceiling": Ceiling()}, "gap"),
        ({"objective": 0.0, "lower": 0.0, "ceiling": Ceiling(0.0)}, "optimal"),
        ({"objective": 0.0, "lower": -1e-300, "ceiling": Ceiling(0.0)}, "gap"),
    ],
)
def test_the_outcome(changes, outcome):
    assert replace(EXACT, **changes).outcome(TOL) == Outcome(outcome)


def test_the_width_is_rounded_up():
    assert 0.25 < replace(EXACT, lower=75.0).width < 0.25 * (1 + 1e-14)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_floor_counts_only_near_zero_and_a_guessed_one_only_until_zero_is_ruled_out(sign):
    stated, guessed = Floor(2.0), Floor(2.0, is_guessed=True)
    assert (stated.at(sign * 1.0, -3.0), stated.at(sign * 2.0, -3.0)) == (2.0, 0.0)
    assert stated.gap(sign * 1.0, sign * 1.0 - 0.5) == 0.25
    assert guessed.gap(sign * 1.0, sign * 1.0 - 0.5) == 0.5
    assert guessed.at(sign * 1.9e-9, sign * 1.9e-9) == 2.0
    assert guessed.at(sign * 2.1e-9, sign * 2.1e-9) == 0.0
    assert guessed.at(1.0, -1.0) == 2.0


def test_a_difference_with_no_unit_is_infinite():
    assert [relative(d, unit) for d, unit in [(0, 0), (-1, 0), (1, INF), (1, 4)]] == [
        *(0, -INF, INF, 0.25)
    ]


def test_a_pass_is_provisional_if_it_rests_on_a_guess_or_on_a_users_word():
    small = Figures(1e-7, 0.0, 0.0, 0.0, 0.0, Ceiling(1e-7), Floor(1.0, is_guessed=True))
    assert small.is_provisional
    assert replace(small, objective=0.0, ceiling=Ceiling(0.0), lower=-1e-7).is_provisional
    assert not replace(small, objective=1e-10, ceiling=Ceiling(1e-10)).is_provisional
    assert not replace(small, floor=Floor(1.0)).is_provisional
    assert not EXACT.is_provisional
    assert replace(EXACT, ceiling=Ceiling(100.0, at_their_word=True)).is_provisional


@pytest.mark.parametrize(
    ("changes", "answers"),
    [
        ({}, [True, False, False, False]),
        ({"lower": 0.0}, [None, False, False, False]),
        ({"lower": 0.0, "objective": above(0.9)}, [None, False, False, False]),
        ({"lower": 0.0, "objective": above(1.1)}, [False, False, False, False]),
        ({"lower": 0.0, "objective": above(1.1), "rounding": 1e-4}, [None, False, False, False]),
        ({"objective": above(-1.1), **BROKEN}, [False, False, False, False]),
        ({"lower": -INF}, [None, False, None, None]),
        ({"ceiling": Ceiling(), **BROKEN}, [None, None, False, None]),
        (INFEASIBLE, [False, True, False, True]),
        (UNBOUNDED, [False, False, True, True]),
    ],
)
def test_a_backends_claim_is_upheld_refuted_or_left_open(changes, answers):
    figures = replace(EXACT, **changes)
    claims = ["optimal_inaccurate", "infeasible", "unbounded", "infeasible_or_unbounded"]
    assert [figures.upholds(claim, TOL) for claim in claims] == answers
    assert figures.upholds("user_limit", TOL) is None
