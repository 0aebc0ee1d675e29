"""1-NN accuracy with 30% of the views missing at random, in training and test samples alike.

`missing_views=True` must be at least as accurate as filling in each column's mean.

    python benchmarks/missing_views.py [--splits N] [--methods NAME ...] [DATA ...]
"""

import argparse
from pathlib import Path

import numpy as np
from harness import print_header, print_row
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import cvxmetric as cm

MISSING, TEST_SIZE = 0.3, 0.2


def with_gaps(data, rng):
    """A sample that would lose every view keeps one."""
    draws = rng.random((len(data.y), len(data.widths)))
    absent = (draws < MISSING) & (draws < draws.max(axis=1, keepdims=True))
    return np.where(np.repeat(absent, data.widths, axis=1), np.nan, data.X)


def accuracies(method, data, seed):
    """With nothing missing, with the means filled in, and with `missing_views=True`."""
    splitter = StratifiedShuffleSplit(1, test_size=TEST_SIZE, random_state=seed)
    (train, test), y = next(splitter.split(data.X, data.y)), data.y
    holed = with_gaps(data, np.random.default_rng(seed))
    for X, steps in [
        (data.X, [method(data.widths, random_state=seed)]),
        (holed, [SimpleImputer(), method(data.widths, random_state=seed)]),
        (holed, [method(data.widths, missing_views=True, random_state=seed)]),
    ]:
        model = make_pipeline(*steps, KNeighborsClassifier(1)).fit(X[train], y[train])
        yield model.score(X[test], y[test])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="*", default=["handwritten"])
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--methods", nargs="+", default=["HM3L", "MTSRML"])
    options, worse = parser.parse_args(), False
    columns = ["nothing missing", "means filled in", "missing_views=True", "gain, standard error"]
    print_header(f"{MISSING:.0%} of the views missing", ["data", "method", *columns])
    for source in options.data:
        data = cm.load(source)
        for name in options.methods:
            seeds = range(options.splits)
            scores = np.array([list(accuracies(getattr(cm, name), data, seed)) for seed in seeds])
            gains = scores[:, 2] - scores[:, 1]
            gain = f"{gains.mean():+.3f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.3f}"
            print_row(Path(source).stem, name, *(f"{s:.3f}" for s in scores.mean(axis=0)), gain)
            worse |= gains.mean() < -1e-12
    raise SystemExit(int(worse))


if __name__ == "__main__":
    main()
