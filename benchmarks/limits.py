"""Does max_time hold at large sizes? The promise is the limit, plus a fifth, plus one second."""

import time
import warnings

import numpy as np
from harness import print_header, print_row

import cvxmetric as cm

LIMIT = 2.0


def data(samples, widths, pairs):
    rng, y = np.random.default_rng(0), np.arange(samples) % 10
    views = [(rng.normal(size=(10, w))[y] + rng.normal(size=(samples, w))) / w**0.5 for w in widths]
    first = rng.integers(samples, size=pairs)
    steps = np.where(np.arange(pairs) % 2, 10 * rng.integers(1, samples // 10, pairs), 1)
    rows = np.column_stack([first, (first + steps) % samples])
    return views, rows, np.where(y[rows[:, 0]] == y[rows[:, 1]], 1, -1)


def lasso(views, pairs, labels):
    return cm.GroupLasso.from_doublets(views, pairs, -labels, 1e-3 * len(pairs))


def triplets(kind):
    def build(views, pairs, labels):
        rows = np.arange(len(views[0]))
        return kind(views, np.column_stack([rows, (rows + 10) % len(rows)]), rows % 10)

    return build


# name: (what builds it, samples, widths, pairs)
CASES = {
    "M-step, wide": (cm.MetricStep, 100, [5000] * 2, 200),
    "M-step, wide and tall": (cm.MetricStep, 6000, [5000], 10_000),
    "M-step, d = 1,000": (cm.MetricStep, 5000, [1000] * 2, 50_000),
    "M-step, many pairs": (cm.MetricStep, 5000, [30] * 6, 5_000_000),
    "group lasso": (lasso, 5000, [300] * 3, 500_000),
    "all of HM3L": (cm.HierarchicalMetric, 5000, [2000] * 2, 1_000_000),
    "ITML": (cm.ITMLProblem, 3000, [2000], 50_000),
    "PMML": (cm.PMMLProblem, 2000, [100] * 3, 2_000_000),
    "MMC": (cm.MMCProblem, 2000, [100], 2_000_000),
    "MWH": (cm.MWHProblem, 2000, [100], 2_000_000),
    "GMML": (cm.GMMLProblem, 3000, [2000], 20_000),
    "LM3L": (cm.LM3LProblem, 2000, [500] * 3, 50_000),
    "MKE": (triplets(cm.MKEProblem), 10_000, [300] * 3, 1),
}


def main():
    warnings.simplefilter("ignore")
    columns = ["problem", "samples", "widths", "pairs", "status", "iterations", "seconds"]
    print_header(f"Runs with max_time = {LIMIT:g}", columns)
    late = False
    for name, (build, *sizes) in CASES.items():
        problem = build(*data(*sizes))
        began = time.perf_counter()
        solution = cm.solve(problem, max_time=LIMIT)
        seconds = time.perf_counter() - began
        print_row(name, *sizes, solution.status, solution.iterations, seconds)
        late |= seconds > 1.2 * LIMIT + 1
    raise SystemExit(late)


if __name__ == "__main__":
    main()
