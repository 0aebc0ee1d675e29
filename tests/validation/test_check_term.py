"""`check_term` passes sound terms, and names the method that is wrong in the others."""

import cvxpy as cp
import numpy as np
import pytest
from own_terms import LogDet, Nonnegative, Nuclear, Pinball, small_step

import cvxmetric as cm
from cvxmetric.formulations.terms.losses import ItakuraSaito
from cvxmetric.losses import Hinge, Huber, Logistic, SquaredHinge
from cvxmetric.penalties import L1, DiagonalCap, Frobenius, RowNorms, SpectralCap

SOUND = [
    Hinge(), SquaredHinge(), Huber(0.3), Logistic(), ItakuraSaito(), Pinball(0.2),
    Frobenius(0.7), Frobenius(2.0, np.arange(6.0).reshape(2, 3)), L1(0.4), RowNorms(0.6),
    SpectralCap(0.8), DiagonalCap(0.5), Nuclear(0.3), Nonnegative(), LogDet(0.5),
]  # fmt: skip


@pytest.mark.parametrize("term", [Pinball(0.2), Nonnegative()], ids=repr)
def test_a_sound_term_passes(term):
    assert (report := cm.check_term(term)), report


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e3])
@pytest.mark.parametrize("term", SOUND, ids=repr)
def test_a_sound_term_passes_at_any_scale(term, scale):
    assert (report := cm.check_term(term, scale=scale, seed=1)), report


def spoiled(term, method, wrong):
    """The term, with one method replaced."""
    return type("Spoiled", (type(term),), {method: wrong})(**term.arguments())


def borrowed(term, method, other):
    return spoiled(term, method, lambda _, *given: getattr(other, method)(*given))


@pytest.mark.parametrize("method", ["value", "prox", "conjugate", "expression"])
@pytest.mark.parametrize(
    ("term", "other"),
    [
        (L1(0.4), L1(0.44)),
        *(
            pytest.param(*pair, marks=pytest.mark.slow)
            for pair in [
                (Huber(0.3), Huber(0.33)),
                (Logistic(), Hinge()),
                (Pinball(0.2), Pinball(0.1)),
                (Frobenius(0.7), Frobenius(0.68)),
                (RowNorms(0.6), L1(0.6)),
                (Nuclear(0.3), Nuclear(0.27)),
                (SpectralCap(0.8), SpectralCap(0.9)),
                (DiagonalCap(0.5), DiagonalCap(0.45)),
                (LogDet(0.5), LogDet(0.55)),
            ]
        ),
    ],
    ids=repr,
)
def test_the_wrong_method_is_named(term, other, method):
    report = cm.check_term(borrowed(term, method, other))
    assert list(report.wrong) == [method], report
    assert f"`{method}` is wrong" in repr(report)


def in_place(self, x, step):
    x -= np.clip(x, -step * self.rho, step * self.rho)
    return x


@pytest.mark.parametrize(
    ("method", "wrong", "complaint"),
    [
        ("value", lambda h, x: h.rho * np.abs(x), "one number"),
        ("value", lambda h, x: h.weight, "AttributeError"),
        ("prox", in_place, "changed its argument"),
        ("prox", lambda h, x, step: x * np.nan, "nan"),
        ("expression", lambda h, x: -cp.sum_squares(x), "convex"),
        ("expression", lambda h, x: cp.abs(x), "shape"),
    ],
)
def test_a_slip_is_described(method, wrong, complaint):
    assert complaint in cm.check_term(spoiled(L1(0.4), method, wrong)).wrong[method]


@pytest.mark.slow
def test_a_false_attribute_is_named():
    assert list(cm.check_term(spoiled(Nuclear(0.3), "entrywise", True)).wrong) == ["entrywise"]
    assert list(cm.check_term(spoiled(Pinball(0.2), "one_sided", True)).wrong) == ["one_sided"]


def test_what_is_no_term_is_refused():
    with pytest.raises(ValueError, match="Loss or a Penalty"):
        cm.check_term(np.abs)
    with pytest.raises(ValueError, match="does not apply to the shape"):
        cm.check_term(SpectralCap(1), shape=(2, 3))


@pytest.mark.parametrize(
    "changes",
    [
        {"penalties": [borrowed(Frobenius(1.0), "conjugate", Frobenius(2.0))]},
        {"penalties": [borrowed(L1(0.1), "conjugate", L1(0.3))]},
        {"loss": borrowed(Huber(0.3), "conjugate", Huber(0.1))},
    ],
)
def test_a_conjugate_that_is_too_small_proves_nothing_even_if_unchecked(changes):
    problem = small_step(C=5.0).variant(**changes)
    dual = {"pairs": np.ones(40), "penalties": [np.full((4, 4), 0.25)] * len(problem.penalties)}
    with pytest.raises(ValueError, match="too small for its value"):
        problem.dual_bound(dual)
