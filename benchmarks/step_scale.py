"""The M-step as it grows: more pairs, a wider matrix, and the size of the RGB-D experiment."""

import numpy as np
from harness import in_fresh_process, peak_gib, print_header, print_row, timed

import cvxmetric as cm
from cvxmetric.estimators.pairs import random_pairs
from cvxmetric.proof.compiled import MANY_PAIRS
from cvxmetric.validation.instances.from_data import step_from_data


def handwritten(d, n_pairs):
    data = cm.load("handwritten")
    views = step_from_data(data, d, 2).views
    return views, *random_pairs(data.y, n_pairs, np.random.default_rng(0))


def rgbd_size(d, n_pairs):
    """45,000 samples of 51 classes, in seven views that mix the same 20 class coordinates."""
    rng = np.random.default_rng(0)
    classes = rng.integers(51, size=45_000)
    signal = rng.normal(size=(51, 20))[classes]
    views = [
        signal @ rng.normal(size=(20, d)) / 4 + rng.normal(size=(len(classes), d)) for _ in range(7)
    ]
    scaled = [view / np.sqrt(2 * view.var(axis=0).sum()) for view in views]
    return scaled, *random_pairs(classes, n_pairs, rng)


def measure(source, d, n_pairs, tol, repeats):
    arrays = source(d, n_pairs)
    if n_pairs >= MANY_PAIRS:  # loading the compiled loops counts as an import
        cm.solve(cm.MetricStep(*handwritten(2, MANY_PAIRS), C=0.01), tol=0.1)
    seconds, solution = timed(
        lambda: cm.solve(cm.MetricStep(*arrays, C=1000 / n_pairs), tol=tol), repeats
    )
    return seconds, f"{solution.gap:.0e}", str(solution.status), peak_gib()


def main():
    columns = ["data", "d", "pairs", "seconds", "gap", "status", "peak GiB, input included"]
    print_header("M-step: growth and large sizes", columns)
    for source, d, n_pairs, tol, repeats in [
        (handwritten, 20, 20_000, 1e-6, 5),
        (handwritten, 20, 200_000, 1e-6, 5),
        (handwritten, 20, 1_000_000, 1e-6, 3),
        (handwritten, 20, 10_000_000, 1e-6, 1),
        (handwritten, 100, 20_000, 1e-6, 1),
        (handwritten, 200, 20_000, 1e-6, 1),
        (rgbd_size, 50, 1_000_000, 1e-4, 1),
    ]:
        figures = in_fresh_process(measure, source, d, n_pairs, tol, repeats)
        print_row(source.__name__, d, f"{n_pairs:,}", *figures)


if __name__ == "__main__":
    main()
