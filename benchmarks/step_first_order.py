"""The M-step's solvers on many pairs, and one pass against the memory's bandwidth."""

import argparse
import warnings

import numpy as np
from harness import print_header, print_row, timed

import cvxmetric as cm
from cvxmetric.formulations.operators import fused
from cvxmetric.validation.instances.from_data import step_from_data

BATCH = cm.solvers.StochasticSubgradient().batch


def race(data, count):
    step = step_from_data(cm.load(data), 20, count, C=1000 / count)

    def from_arrays(solver, tol, max_iter=None):
        fresh = cm.MetricStep(step.views, step.pairs, step.labels, C=step.C)
        return cm.solve(fresh, solver, tol, max_iter)

    optimum = from_arrays("auto", 1e-6).lower_bound  # also loads the compiled loops
    columns = ["solver", "run to", "seconds", "passes", "true error", "proved gap"]
    print_header(f"{data}, {count:,} pairs, d = 20", columns)
    for goal, *run in [
        ("1e-6", "auto", 1e-6),
        ("1e-4", "pdhg", 1e-4),
        ("1e-2", "subgradient", 1e-2),
        ("1e-2", "stochastic-subgradient", 1e-2),
        ("half a pass", "stochastic-subgradient", 1e-6, count // (2 * BATCH)),
        ("500 steps", "stochastic-subgradient", 1e-6, 500),
    ]:
        seconds, s = timed(lambda run=run: from_arrays(*run))
        error = s.objective / optimum - 1
        print_row(run[0], goal, seconds, s.trace[-1].passes, f"{error:.0e}", f"{s.gap:.0e}")


def bandwidth():
    """A pair's distance reads two row numbers and two rows, and writes one number."""
    rng, count = np.random.default_rng(0), 1_000_000
    print_header("One pass over a million pairs", ["samples", "numbers a row", "ms", "GB/s"])
    stream = np.ones(1 << 26)
    seconds, _ = timed(stream.max, 5)
    print_row("NumPy reading 512 MiB, one thread", "", 1e3 * seconds, stream.nbytes / seconds / 1e9)
    for samples, width in [(2000, 24), (2000, 120), (45_000, 350), (200_000, 350)]:
        points, pairs = rng.normal(size=(samples, width)), rng.integers(samples, size=(count, 2))
        seconds, _ = timed(lambda z=points, p=pairs: fused.squared_distances(z, p), 5)
        print_row(f"{samples:,}", width, 1e3 * seconds, 8 * count * (2 * width + 3) / seconds / 1e9)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=["handwritten"], help="names or files")
    parser.add_argument("--pairs", type=int, default=1_000_000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.ConvergenceWarning)
    for data in arguments.data:
        race(data, arguments.pairs)
    bandwidth()


if __name__ == "__main__":
    main()
