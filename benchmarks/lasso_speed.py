"""The group lasso's solvers against their peers, from arrays to a recomputed gap of 1e-6.

The conic solvers get the vectorised declaration on rescaled data, and are tightened only when
their gap misses. celer and skglm are judged against our bound, so they pay nothing for a dual.
"""

from __future__ import annotations

import argparse
import importlib.util
import warnings
from functools import partial

import numpy as np
from harness import print_header, print_row, timed
from lasso_peers import PEERS, TOL, capped

import cvxmetric as cm
from cvxmetric.validation.instances.from_data import lasso_from_data

REPEATS = 7
RATIOS = (0.1, 0.01, 0.001)
SMALL, MEDIUM = 300, 1_000  # doublets: on the handwritten digits, lasso-S and lasso-M
PLAIN_APG = cm.solvers.APG(precondition=False, working_set=False, extrapolate=False, project=False)


def solve_from_arrays(given: cm.GroupLasso, solver, tol: float = TOL, **limits) -> cm.Solution:
    problem = cm.GroupLasso.from_doublets(given.views, given.pairs, given.z, given.lam)
    return cm.solve(problem, solver, tol, **limits)


def cell(seconds: float, solution: cm.Solution) -> str:
    return f"{seconds:.3g}" + ("" if solution.converged else f" (gap {solution.gap:.0e})")


def against_conic(data: cm.Dataset, ratios: list[float], cap: float) -> None:
    columns = ["lam / lam_max", "support", "auto", "to 1e-11", "SCS", "Clarabel", "times sooner"]
    print_header(f"{data.name}, {SMALL} doublets: seconds", columns)
    for ratio in ratios:
        problem = lasso_from_data(data, SMALL, ratio)
        solve = partial(solve_from_arrays, problem)
        ours = [timed(partial(solve, "auto", tol), REPEATS) for tol in (TOL, 1e-11)]
        peers = [timed(partial(solve, name, max_time=cap)) for name in ("scs", "clarabel")]
        sooner = min(seconds for seconds, _ in peers) / ours[0][0]
        cells = [cell(*run) for run in ours + peers]
        print_row(ratio, problem.complexity(ours[0][1].x)[1], *cells, f"{sooner:.0f}")


def against_coordinate_descent(data: cm.Dataset, ratios: list[float], cap: float) -> None:
    if not all(map(importlib.util.find_spec, PEERS)):
        print(f"\n{MEDIUM:,} doublets are left out: pip install {' '.join(PEERS)}")
        return
    columns = ["lam / lam_max", "support", "auto", "to 1e-11", *PEERS, "times sooner"]
    print_header(f"{data.name}, {MEDIUM:,} doublets: seconds", columns)
    for ratio in ratios:
        problem = lasso_from_data(data, MEDIUM, ratio)
        solve = partial(solve_from_arrays, problem, "auto")
        ours, exact = (timed(partial(solve, tol), REPEATS) for tol in (TOL, 1e-11))
        peers = [capped(name, problem, exact[1], cap) for name in PEERS]
        sooner = min(seconds or cap for seconds in peers) / ours[0]
        cells = [cell(*ours), cell(*exact), *(seconds or f"over {cap:g}" for seconds in peers)]
        support = problem.complexity(ours[1].x)[1]
        print_row(ratio, support, *cells, f"{sooner:.0f}" if any(peers) else f"over {int(sooner)}")


def apg_settings(data: cm.Dataset, ratios: list[float], cap: float) -> None:
    columns = ["doublets", "lam / lam_max", "apg", "iterations", "plain", "iterations"]
    print_header(f"{data.name}: seconds of APG, with and without its last four settings", columns)
    for doublets in (SMALL, MEDIUM):
        for ratio in ratios:
            solve = partial(solve_from_arrays, lasso_from_data(data, doublets, ratio), max_time=cap)
            runs = [timed(partial(solve, solver)) for solver in ("apg", PLAIN_APG)]
            print_row(
                doublets, ratio, *(c for run in runs for c in (cell(*run), run[1].iterations))
            )


TABLES = {"conic": against_conic, "descent": against_coordinate_descent, "apg": apg_settings}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["handwritten"], help="names or files")
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=TABLES)
    parser.add_argument("--ratios", nargs="+", default=RATIOS, type=float, help="lam / lam_max")
    parser.add_argument("--cap", default=30.0, type=float, help="seconds for one run")
    parser.add_argument("--quick", action="store_true", help="only the first ratio")
    options = parser.parse_args()
    warnings.simplefilter("ignore", cm.ConvergenceWarning)  # a missed gap is shown in its cell
    tiny = cm.GroupLasso([np.eye(2)], [1.0, -1.0], 0.5)
    for solver in ("auto", "scs", "clarabel"):  # imports are not timed
        cm.solve(tiny, solver)

    ratios = options.ratios[:1] if options.quick else options.ratios
    for data in map(cm.load, options.data):
        for table in options.tables:
            TABLES[table](data, ratios, options.cap)


if __name__ == "__main__":
    main()
