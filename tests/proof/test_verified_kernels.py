"""Every way to a product with a doublet kernel encloses the product in fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hard_instances import KINDS, spoiled

from cvxmetric.proof import kernels
from cvxmetric.proof.lasso import row_lengths
from cvxmetric.proof.pairs import Precision

WAYS = ["_by_features", "_by_doublets", "_by_samples", "_by_matrix"]
exact = np.vectorize(Fraction, otypes=[object])


@pytest.mark.parametrize("way", [*WAYS, "split", "split by samples", "split, differences not kept"])
@pytest.mark.parametrize("unit", [1.0, 1e30, 1e-78, 1e-160])  # the small ones underflow
def test_a_product_is_enclosed(way, unit, monkeypatch):
    for name in WAYS if way in WAYS else ():
        monkeypatch.setattr(kernels.DoubletKernel, name, getattr(kernels.DoubletKernel, way))
    if way.endswith("not kept"):
        monkeypatch.setattr(kernels, "KEPT_ENTRIES", 0)
    if way.endswith("by samples"):
        monkeypatch.setattr(kernels, "SAVED_PRODUCTS", -np.inf)
        monkeypatch.setattr(kernels, "LONGER_ENDS", 1e30)
    for seed, kind in enumerate(KINDS):
        rng = np.random.default_rng(seed)
        view, pairs = unit * spoiled(rng, kind, np.arange(8) % 3, 4), rng.integers(8, size=(9, 2))
        v = rng.normal(size=9) * 10 ** rng.uniform(-3, 3, size=9) * (rng.random(9) < 0.8)
        rows = np.array([range(9), [7, 2, 3], [3, 2]][seed % 3])
        precision = Precision.PLAIN if way in WAYS else Precision.SPLIT
        ball = kernels.DoubletKernel(view, pairs).times(v, rows, precision)
        u = exact(view)[pairs[:, 0]] - exact(view)[pairs[:, 1]]
        truth = (u[rows].dot(u.T) ** 2).dot(exact(v))
        assert (abs(truth - exact(ball.mid)) <= exact(ball.radii)).all(), kind


def test_a_split_product_is_far_tighter_than_a_plain_one():
    rng = np.random.default_rng(0)
    kernel = kernels.DoubletKernel(rng.normal(size=(100, 50)), rng.integers(100, size=(300, 2)))
    v, rows = rng.normal(size=300), np.arange(300)
    plain, split = (kernel.times(v, rows, p) for p in (Precision.PLAIN, Precision.SPLIT))
    assert split.rad.max() < plain.rad.max() / 300
    assert (np.abs(split.mid - plain.mid) <= split.rad + plain.rad).all()


@pytest.mark.parametrize("decades", [0, 20, 300])
def test_the_lengths_of_rows_are_rounded_up(decades):
    rng = np.random.default_rng(decades)
    sizes = rng.random((200, 5)) * 10 ** rng.uniform(-decades, decades, size=(200, 1))
    assert (exact(row_lengths(sizes)) ** 2 >= (exact(sizes) ** 2).sum(axis=1)).all()
    assert row_lengths(sizes).max() == pytest.approx(
        np.hypot.reduce(sizes, axis=1).max(), rel=1e-14
    )
    assert row_lengths(np.array([[np.nan, 1.0]])) == np.inf
