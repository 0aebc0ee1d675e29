"""Seconds from arrays to a proved gap of 1e-6: variants, many pairs, wide metrics and the lasso.

With --against, another installation solves the same arrays. Each version lives in a process of its
own, and they take turns, so both meet the same machine.

    python benchmarks/consolidation.py --data handwritten cub.npz --against old/bin/python
"""

import argparse
import json
import math
import pickle
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from harness import peak_gib, print_header, print_row

import cvxmetric as cm
from cvxmetric.estimators.pairs import random_pairs
from cvxmetric.losses import Huber, Logistic, SquaredHinge
from cvxmetric.penalties import L1, DiagonalCap, Frobenius, RowNorms, SpectralCap
from cvxmetric.validation.instances.from_data import lasso_from_data, step_from_data

LOSSES = [SquaredHinge(), Huber(0.1), Logistic()]
PENALTIES = [Frobenius(1), L1(0.3), RowNorms(1), SpectralCap(2), DiagonalCap(0.5)]
CHANGES = {
    "no change": {},
    **{repr(loss): {"loss": loss} for loss in LOSSES},
    **{repr(h): {"penalties": [h]} for h in PENALTIES},
}

# For each part: (d, pairs, variant) of an M-step, or (doublets, lam / lam_max, solver) of a lasso.
PARTS = {
    "plain": [(20, count, None) for count in (5_000, 20_000, 200_000, 1_000_000)],
    "lasso": [(300, 0.1, "auto"), (300, 0.01, "auto"), (1_000, 0.01, "auto"), (300, 0.01, "apg")],
    "variants": [(20, 200_000, name) for name in CHANGES],
    "wide": [(200, 20_000, None)],
    "million": [(20, 1_000_000, name) for name in CHANGES],
    "widest": [(500, 20_000, None)],
}
ALONE = ("million", "widest")  # an earlier release takes minutes on these
MOST_REPEATS = 9
REPEATED_SECONDS = 0.6  # a row is repeated until it has taken so long

load = cache(cm.load)


@cache
def projected_views(data_name, d):
    return step_from_data(load(data_name), d, 2).views


def job(part, case, data_name):
    """The row's name, and what a worker needs to pose and solve it."""
    data = load(data_name)
    if part == "lasso":
        doublets, ratio, solver = case
        lasso = lasso_from_data(data, doublets, ratio)
        arguments = lasso.views, lasso.pairs, lasso.z, lasso.lam
        return f"{solver}, {doublets:,} doublets, {ratio} lam_max", (arguments, None, solver)
    d, count, variant = case
    pairs, labels = random_pairs(data.y, count, np.random.default_rng(0))
    arguments = projected_views(data_name, d), pairs, labels, 0.5, 1.5, 1000 / count
    return f"{variant or 'M-step'}, d = {d}, {count:,} pairs", (arguments, variant, "auto")


def measure(arguments, variant, solver, max_time):
    wall, cpu = time.perf_counter(), time.process_time()
    problem = (cm.GroupLasso.from_doublets if len(arguments) == 4 else cm.MetricStep)(*arguments)
    if variant is not None:
        problem = problem.variant(**CHANGES[variant])
    solution = cm.solve(problem, solver, max_time=max_time)
    return {
        "wall": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
        "remark": "" if solution.converged else f" (gap {solution.gap:.0e})",
        "peak": peak_gib(),
    }


def serve():
    """Answer each line, which names a file that this script wrote, with that job's figures."""
    warnings.simplefilter("ignore", cm.ConvergenceWarning)
    for part, case in [("lasso", (30, 0.1, "auto")), ("plain", (2, 100_000, None))]:
        measure(*job(part, case, "handwritten")[1], None)  # imports and compiling are not timed
    for line in sys.stdin:
        print(json.dumps(measure(*pickle.loads(Path(line.strip()).read_bytes()))), flush=True)


def in_turns(workers, path, clock):
    """Each worker's run of median time."""
    runs = [[] for _ in workers]
    for _ in range(MOST_REPEATS):
        for worker, own in zip(workers, runs, strict=True):
            if sum(run[clock] for run in own) < REPEATED_SECONDS:
                print(path, file=worker.stdin, flush=True)
                own.append(json.loads(worker.stdout.readline()))
    medians = [statistics.median_low(run[clock] for run in own) for own in runs]
    return [next(r for r in own if r[clock] == m) for own, m in zip(runs, medians, strict=True)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--rows", default="", help="only those whose name holds this text")
    parser.add_argument("--data", nargs="+", default=["handwritten"], help="names or files")
    parser.add_argument("--against", help="the command that runs the other version's Python")
    parser.add_argument("--clock", default="wall", choices=["wall", "cpu"])
    parser.add_argument("--max-time", type=float, default=math.inf, help="seconds for one run")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve()

    commands = [[sys.executable]] + ([shlex.split(options.against)] if options.against else [])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([*command, __file__, "--serve"], **pipes) for command in commands]
    columns = ["data", "problem", "seconds", "peak GiB so far", "other version", "times sooner"]
    print_header(f"To a proved 1e-6, by the {options.clock} clock", columns)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "job.pickle"
        for part in options.parts:
            for data_name, case in ((n, c) for n in options.data for c in PARTS[part]):
                name, work = job(part, case, data_name)
                if options.rows not in name:
                    continue
                path.write_bytes(pickle.dumps((*work, options.max_time)))
                runs = in_turns(workers[:1] if part in ALONE else workers, path, options.clock)
                cells = [f"{run[options.clock]:.3g}{run['remark']}" for run in runs]
                sooner = runs[-1][options.clock] / runs[0][options.clock]
                others = [cells[1], f"{sooner:.2g}"] if len(runs) > 1 else ["", ""]
                print_row(Path(data_name).stem, name, cells[0], runs[0]["peak"], *others)
    for worker in workers:
        worker.communicate()
    return None


if __name__ == "__main__":
    main()
