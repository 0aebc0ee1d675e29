"""What a proof costs on everyday CVXPY models, and how it grows on banded ones.

    python benchmarks/everyday.py [--only lasso transport banded] [--sizes 10000 100000]

Clarabel solves each model through CVXPY with its default settings, and `certify` then judges the
values and multipliers that the model holds. Times are CPU seconds on one thread. The exit status
is 1 if a certificate fails or a banded problem is not proved.
"""

# ruff: noqa: E402
from __future__ import annotations

import os

for _pool in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):  # before any library reads them
    os.environ[f"{_pool}_NUM_THREADS"] = "1"

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import cvxpy as cp
import numpy as np
from harness import print_header, print_row
from numpy.random import Generator
from scipy import sparse

import cvxmetric as cm


def portfolio(rng: Generator) -> cp.Problem:
    """Markowitz's, long only, with 3,000 assets and a model of 30 factors."""
    loadings, own_risk = rng.normal(size=(3000, 30)) / 10, rng.uniform(0.05, 0.3, 3000)
    w = cp.Variable(3000)
    risk = cp.sum_squares(loadings.T @ w) + cp.sum_squares(cp.multiply(own_risk, w))
    return cp.Problem(
        cp.Maximize(rng.normal(0.05, 0.03, 3000) @ w - 5 * risk), [cp.sum(w) == 1, w >= 0]
    )


def regression_data(rng: Generator, samples: int, features: int) -> tuple[Any, Any]:
    A = rng.normal(size=(samples, features))
    truth = rng.normal(size=features) * (rng.random(features) < 0.2)
    return A, A @ truth + rng.normal(size=samples)


def lasso(rng: Generator) -> cp.Problem:
    A, b = regression_data(rng, 1000, 200)
    x = cp.Variable(200)
    return cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b) / 2 + 50 * cp.norm1(x)))


def huber(rng: Generator) -> cp.Problem:
    A, b = regression_data(rng, 1000, 100)
    b += 20 * rng.normal(size=1000) * (rng.random(1000) < 0.05)
    return cp.Problem(cp.Minimize(cp.sum(cp.huber(A @ cp.Variable(100) - b))))


def svm(rng: Generator, penalty: Callable[..., Any] = cp.sum_squares) -> cp.Problem:
    A, scores = regression_data(rng, 1000, 200)
    w, offset = cp.Variable(200), cp.Variable()
    margins = cp.multiply(np.sign(scores), A @ w + offset)
    return cp.Problem(cp.Minimize(cp.sum(cp.pos(1 - margins)) + 5 * penalty(w)))


def logistic(rng: Generator) -> cp.Problem:
    A, scores = regression_data(rng, 1000, 50)
    w = cp.Variable(50)
    losses = cp.logistic(-cp.multiply(np.sign(scores), A @ w))
    return cp.Problem(cp.Minimize(cp.sum(losses) + cp.sum_squares(w)))


def total_variation(rng: Generator) -> cp.Problem:
    """Denoising an image of 64 x 64."""
    noisy = np.kron(rng.random((4, 4)), np.ones((16, 16))) + 0.1 * rng.normal(size=(64, 64))
    image = cp.Variable((64, 64))
    return cp.Problem(cp.Minimize(cp.sum_squares(image - noisy) + 0.2 * cp.tv(image)))


def control(rng: Generator) -> cp.Problem:
    """A linear system of 20 states and 8 bounded inputs, over 100 steps."""
    A, B = 0.98 * np.linalg.qr(rng.normal(size=(20, 20)))[0], rng.normal(size=(20, 8))
    x, u = cp.Variable((20, 101)), cp.Variable((8, 100))
    dynamics = [x[:, 0] == 5 * rng.normal(size=20), x[:, 1:] == A @ x[:, :-1] + B @ u]
    cost = cp.sum_squares(x) + cp.sum_squares(u)
    return cp.Problem(cp.Minimize(cost), [*dynamics, cp.abs(u) <= 0.2])


def transport(rng: Generator) -> cp.Problem:
    """Between two sets of 60 points. Whole masses make supply and demand exactly equal."""
    costs = np.linalg.norm(rng.random((60, 1, 2)) - rng.random((1, 60, 2)), axis=2)
    supply = rng.integers(1, 20, 60)
    plan = cp.Variable((60, 60), nonneg=True)
    margins = [cp.sum(plan, axis=1) == supply, cp.sum(plan, axis=0) == rng.permutation(supply)]
    return cp.Problem(cp.Minimize(cp.sum(cp.multiply(costs, plan))), margins)


def entropy(rng: Generator) -> cp.Problem:
    """The distribution on 2,000 points of greatest entropy that has 20 given moments."""
    features = rng.normal(size=(20, 2000))
    p = cp.Variable(2000)
    moments = features @ p == features @ rng.dirichlet(np.ones(2000))
    return cp.Problem(cp.Maximize(cp.sum(cp.entr(p))), [cp.sum(p) == 1, moments])


def nearest_correlation(rng: Generator) -> cp.Problem:
    noise = rng.uniform(-0.5, 0.5, (50, 50))
    X = cp.Variable((50, 50), PSD=True)
    return cp.Problem(cp.Minimize(cp.norm(X - noise - noise.T, "fro")), [cp.diag(X) == 1])


def graphical_lasso(rng: Generator) -> cp.Problem:
    covariance = np.cov(rng.normal(size=(30, 100)))
    X = cp.Variable((30, 30), symmetric=True)
    fit = cp.trace(covariance @ X) - cp.log_det(X)
    return cp.Problem(cp.Minimize(fit + 0.1 * cp.sum(cp.abs(X))))


def banded(size: int, is_quadratic: bool) -> cp.Problem:
    """Five diagonals of inequalities, which a random point in the box meets strictly."""
    rng = np.random.default_rng(0)
    A = sparse.diags_array(
        list(rng.normal(size=(5, size - 4))), offsets=range(5), shape=(size - 4, size)
    )
    x = cp.Variable(size)
    cost = rng.normal(size=size) @ x
    if is_quadratic:
        cost += cp.sum_squares(cp.diff(x))
    limits = A @ rng.random(size) + rng.random(size - 4)
    return cp.Problem(cp.Minimize(cost), [A @ x <= limits, x >= 0, x <= 1])


MODELS = {
    "portfolio": portfolio,
    "lasso": lasso,
    "huber": huber,
    "svm": svm,
    "l1-svm": partial(svm, penalty=cp.norm1),
    "logistic": logistic,
    "total-variation": total_variation,
    "control": control,
    "transport": transport,
    "entropy": entropy,
    "nearest-correlation": nearest_correlation,
    "graphical-lasso": graphical_lasso,
}


def cpu_timed(job: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    began = time.process_time()
    result = job(*arguments, **options)
    return time.process_time() - began, result


def certificates(names: list[str], max_time: float) -> bool:
    columns = ["model", "Clarabel says", "its seconds", "certify", "gap", "seconds", "ratio"]
    print_header("`certify` of Clarabel's answer", columns)
    ratios, passes = [], []
    for name in names:
        model = MODELS[name](np.random.default_rng(0))
        theirs, _ = cpu_timed(model.solve, solver="CLARABEL")
        ours, c = cpu_timed(cm.certify, model, max_time=max_time)
        ratios.append(ours / theirs)
        passes.append(bool(c))
        print_row(name, model.status, theirs, "passes" if c else "FAILS", c.gap, ours, ratios[-1])
    print_row(
        "geometric mean", "", "", f"{sum(passes)} of {len(names)}", "", "", geometric_mean(ratios)
    )
    return all(passes)


def growth(sizes: list[int], max_time: float) -> bool:
    columns = ["problem", "variables", "status", "gap", "seconds", "times the first"]
    print_header("`solve` of banded problems", columns)
    proved = []
    for name in ("LP", "QP"):
        times = []
        for size in sizes:
            seconds, s = cpu_timed(cm.solve, banded(size, name == "QP"), max_time=max_time)
            times.append(seconds)
            proved.append(s.status == "optimal")
            print_row(name, size, s.status, s.gap, seconds, seconds / times[0])
    return all(proved)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*MODELS, "banded"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--max-time", type=float, default=120.0, help="seconds for each of ours")
    given = parser.parse_args()
    chosen = given.only or [*MODELS, "banded"]
    warnings.simplefilter("ignore")  # the tables have each status

    for is_quadratic in (False, True):  # so that no row is charged for imports
        small = banded(20, is_quadratic)
        small.solve(solver="CLARABEL")
        cm.certify(small)
        cm.solve(banded(20, is_quadratic))
    names = [name for name in chosen if name in MODELS]
    has_passed = not names or certificates(names, given.max_time)
    is_proved = "banded" not in chosen or growth(given.sizes, given.max_time)
    return 0 if has_passed and is_proved else 1


if __name__ == "__main__":
    sys.exit(main())
