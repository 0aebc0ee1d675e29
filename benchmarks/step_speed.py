"""The M-step against SCS and Clarabel: wall time from arrays to a recomputed gap of 1e-6."""

import argparse
import warnings
from functools import partial

from harness import print_header, print_row, timed

import cvxmetric as cm

PEERS = ("scs", "clarabel")


def from_arrays(step, solver, cap=None):
    fresh = cm.MetricStep(step.views, step.pairs, step.labels, C=step.C)
    return cm.solve(fresh, solver, max_time=cap)


def cell(seconds, solution):
    return f"{seconds:.3g}" + ("" if solution.converged else f" (gap {solution.gap:.0e})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("instances", nargs="*", default=["step-M", "step-M-tight", "step-L"])
    parser.add_argument("--cap", type=float, help="seconds for one run")
    options = parser.parse_args()
    warnings.simplefilter("ignore", cm.ConvergenceWarning)
    for solver in ("auto", *PEERS):  # imports are not timed
        from_arrays(cm.instance("step-S"), solver)

    columns = ["instance", "auto", "pdhg", *PEERS, "faster peer / auto", "scs / pdhg"]
    print_header("M-step: seconds to a proved 1e-6", columns)
    for name in options.instances:
        step = cm.instance(name)
        repeats = {"auto": 7} | dict.fromkeys(("pdhg", *PEERS), 1)
        solve = partial(from_arrays, step, cap=options.cap)
        runs = {solver: timed(partial(solve, solver), n) for solver, n in repeats.items()}
        seconds = {solver: run[0] for solver, run in runs.items()}
        print_row(
            name,
            *(cell(*run) for run in runs.values()),
            f"{min(seconds[peer] for peer in PEERS) / seconds['auto']:.0f}",
            f"{seconds['scs'] / seconds['pdhg']:.1f}",
        )


if __name__ == "__main__":
    main()
