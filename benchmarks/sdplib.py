"""Proved bounds on SDPLIB's problems, beside the published optima and Clarabel's own answers.

    python benchmarks/sdplib.py FOLDER_OR_FILE... [--max-time SECONDS] [--no-clarabel]
    python benchmarks/sdplib.py --sides 100 250 500 --no-clarabel

The files are those of SDPLIB 1.2 (Borchers, 1999), or any others in SDPA's sparse format. The exit
status is 1 if a bound is above a published optimum. `--sides` adds random graphs, posed as in
SDPLIB's families mcp (max-cut) and gpp (bisection, whose dual has no interior).
"""

from __future__ import annotations

import argparse
import math
import sys
import tempfile
import warnings
from decimal import Decimal
from pathlib import Path

import cvxpy as cp
import numpy as np
from harness import print_header, print_row, timed

import cvxmetric as cm

# As printed: the number of digits says how far each may have been rounded.
PUBLISHED = {
    "control1": "17.78463",
    "hinf1": "2.0326",
    "infd1": "-inf",
    "infp1": "inf",
    "qap5": "-436.0",
    "theta1": "23.00000",
    "truss1": "-8.999996",
    "truss2": "-123.3804",
}


def ceiling(printed: str) -> float:
    """The largest optimum that would be printed so."""
    value = Decimal(printed)
    exponent = value.as_tuple().exponent
    return float(value) + (10.0**exponent / 2 if isinstance(exponent, int) else 0.0)


def write_graph_problem(folder: Path, family: str, side: int) -> Path:
    """The dual of max <+-L / 4, Y> with diag Y = 1, and for a bisection <11', Y> = 0."""
    edges = np.triu(np.random.default_rng(side).random((side, side)) < 5 / side, 1)
    laplacian = np.diag((edges + edges.T).sum(axis=0)) - 1.0 * (edges + edges.T)
    is_bisection = family == "bisection"
    matrices = {0: laplacian / (-4 if is_bisection else 4)}
    matrices |= {side + 1: np.ones((side, side))} if is_bisection else {}
    lines = [f"{side + is_bisection}\n1\n{side}", "1 " * side + "0" * is_bisection]
    lines += [f"{k} 1 {k} {k} 1" for k in range(1, side + 1)]
    for k, M in matrices.items():
        lines += [f"{k} 1 {i + 1} {j + 1} {M[i, j]}" for i, j in np.argwhere(np.triu(M))]
    (path := folder / f"{family}-{side}.dat-s").write_text("\n".join(lines))
    return path


def clarabels_answer(problem: cm.Problem, max_time: float) -> str:
    """With its defaults, and in its own words."""
    model = problem.to_cvxpy()
    try:
        model.solve(solver="CLARABEL", time_limit=max_time)
    except cp.SolverError:
        return "fails"
    return model.status + (f", {model.value:.9g}" if math.isfinite(model.value) else "")


def measure(path: Path, max_time: float, with_clarabel: bool) -> bool:
    """Prints a row. False if the published optimum contradicts our bound."""
    problem, published = cm.read_sdpa(path), PUBLISHED.get(path.stem)
    seconds, s = timed(lambda: cm.solve(problem, max_time=max_time))
    has_gap = math.isfinite(s.gap)
    print_row(
        path.stem,
        published or "",
        s.status + (" (unbounded)" if "is unbounded" in s.message else ""),
        f"{s.lower_bound:.9g}",
        f"{s.objective:.9g}" if has_gap else "",
        f"{s.gap:.1e}" if has_gap else "",
        f"{s.violation:.1g}" if has_gap else "",
        f"{seconds:.2f}",
        clarabels_answer(problem, max_time) if with_clarabel else "",
    )
    return published is None or s.lower_bound <= ceiling(published)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--sides", nargs="+", type=int, default=[])
    parser.add_argument("--max-time", type=float, default=60.0, help="for each problem and solver")
    parser.add_argument("--no-clarabel", action="store_true")
    arguments = parser.parse_args()
    files = [f for p in arguments.paths for f in (sorted(p.glob("*.dat-s")) if p.is_dir() else [p])]
    if not (files or arguments.sides):
        parser.error("no .dat-s file was found")
    warnings.simplefilter("ignore")  # the table has each status
    figures = ["status", "proved bound", "objective", "gap", "violation", "seconds"]
    print_header("SDPLIB at tol 1e-6", ["problem", "published", *figures, "Clarabel's defaults"])
    with tempfile.TemporaryDirectory() as folder:
        for side in arguments.sides:
            files += [write_graph_problem(Path(folder), f, side) for f in ("max-cut", "bisection")]
        held = [measure(file, arguments.max_time, not arguments.no_clarabel) for file in files]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
