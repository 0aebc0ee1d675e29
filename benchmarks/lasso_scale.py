"""The group lasso on many doublets, from arrays to a recomputed gap of 1e-6.

Each measurement has a process of its own, so that the peak memory is that measurement's.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from harness import in_fresh_process, peak_gib, print_header, print_row, timed
from lasso_speed import solve_from_arrays
from sklearn.datasets import load_digits

import cvxmetric as cm
from cvxmetric.validation.instances.from_data import lasso_from_data

GROWTH_TARGET = 12


@dataclass(frozen=True)
class Measurement:
    seconds: float
    status: str
    gap: float
    support: int
    peak_gib: float  # of the whole process, imports and input included


def cut_digits() -> cm.Dataset:
    """scikit-learn's 1,797 digits in three views. Rare pixels make some samples far outliers."""
    X, y = load_digits(return_X_y=True)
    return cm.Dataset("digits", np.array_split(X, 3, axis=1), ["top", "middle", "bottom"], y)


def narrow_views() -> cm.Dataset:
    """5,000 samples in ten Gaussian classes, seen through views of 10, 20 and 30 features."""
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=5_000)
    views = [rng.normal(size=(10, w))[y] + rng.normal(size=(len(y), w)) for w in (10, 20, 30)]
    return cm.Dataset("narrow", views, ["a", "b", "c"], y)


def nus_wide_size(n_samples: int = 765) -> cm.Dataset:
    """Samples in 15 classes, as sparse counts of 1,024 visual words and 1,000 tags."""
    rng = np.random.default_rng(0)
    y = rng.integers(15, size=n_samples)
    views = []
    for width, words in ((1_024, 150), (1_000, 8)):
        common, topics = rng.dirichlet(np.ones(width)), rng.dirichlet(np.full(width, 0.05), 15)
        views.append(rng.poisson(words * (common + topics[y]) / 2).astype(float))
    return cm.Dataset("counts", views, ["visual words", "tags"], y)


def measure(generate, doublets: int, ratio: float, repeats: int) -> Measurement:
    posed = lasso_from_data(generate(), doublets, ratio)
    seconds, solution = timed(partial(solve_from_arrays, posed, "auto"), repeats)
    support = posed.complexity(solution.x)[1]
    return Measurement(seconds, solution.status, solution.gap, support, peak_gib())


def cells(run: Measurement) -> list[object]:
    return [run.support, run.status, f"{run.gap:.0e}", run.seconds, run.peak_gib]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the doublets")
    parser.add_argument("--data", nargs="+", help="only the first table, on these names or files")
    options = parser.parse_args()
    shrink = 10 if options.quick else 1
    shared = ["lam / lam_max", "doublets", "support", "status", "gap", "seconds", "peak GiB"]

    title = f"Ten times the doublets (target: at most {GROWTH_TARGET} times the time, in 2 GiB)"
    print_header(title, ["data", *shared, "growth"])
    cases = [("digits", cut_digits, 0.05), *(("generated", narrow_views, r) for r in (0.1, 0.003))]
    if options.data:
        cases = [(Path(name).stem, partial(cm.load, name), 0.05) for name in options.data]
    for name, generate, ratio in cases:
        few, many = 5_000 // shrink, 50_000 // shrink
        small, large = (in_fresh_process(measure, generate, n, ratio, 5) for n in (few, many))
        print_row(name, ratio, few, *cells(small), "")
        print_row(name, ratio, many, *cells(large), large.seconds / small.seconds)
    if options.data:
        return

    print_header("NUS-WIDE size (target: 0.1 lam_max in 4 GiB)", shared)
    for ratio in (0.1, 0.03):
        doublets = 19_680 // shrink
        run = in_fresh_process(measure, nus_wide_size, doublets, ratio, 1)
        print_row(ratio, doublets, *cells(run))


if __name__ == "__main__":
    main()
