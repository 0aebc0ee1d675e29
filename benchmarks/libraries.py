"""Public test libraries: how many problems are settled, and in how many times a peer's CPU time.

    python benchmarks/libraries.py FOLDER [--only netlib 'hinf*'] [--jobs 2] [--rows FILE]
    python benchmarks/libraries.py FOLDER --rows FILE --refute

FOLDER has a folder for each library, and may have values.tsv, with the columns `file` and
`published`. Settled means proved optimal to 1e-6, infeasible or unbounded within the time limit.
The peer is CSDP for SDPA files, and otherwise Clarabel through CVXPY, with its default settings.
Each run has a process of its own and one thread. The exit status is 1 if a run of ours crashes.
"""

# ruff: noqa: E402
from __future__ import annotations

import os

for _pool in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):  # before any library reads them
    os.environ[f"{_pool}_NUM_THREADS"] = "1"

import argparse
import csv
import gzip
import json
import math
import multiprocessing
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from fnmatch import fnmatch
from multiprocessing.connection import Connection, wait
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import cvxpy as cp
from harness import print_header, print_row

import cvxmetric as cm
from cvxmetric.solvers.backends import BACKENDS, installed_references

OURS = "cvxmetric"
SETTLED = ("optimal", "infeasible", "unbounded")
# The tolerance that each has by default when CVXPY calls it.
TOLERANCES = {"clarabel": 1e-8, "scs": 1e-5, "osqp": 1e-5, "highs": 1e-7}
MARGIN = 100  # a value is refuted only if it is wrong by this many times that tolerance
# CSDP's primal problem is SDPA's dual. Its other exit codes are failures.
CSDP_STATUSES = {0: "optimal", 1: "unbounded", 2: "infeasible", 3: "optimal_inaccurate"}
CSDP_SHORTEST = 0.25  # seconds; a shorter run mostly measures the start of a program
MOST_MEMORY = 6 << 30  # bytes for a run: Clarabel makes the block of a wide PSD cone dense


class Run(NamedTuple):
    """One solver on one file. Values are those of a minimisation, and seconds are CPU time."""

    file: str
    solver: str
    status: str
    seconds: float = math.nan
    value: float = math.nan
    lower: float = -math.inf
    upper: float = math.inf
    to_rounding: bool = False  # `upper` holds for linear constraints met to their data's rounding
    sign: int = 1  # -1 if the file maximises
    reading: float = 0.0
    note: str = ""

    @property
    def library(self) -> str:
        return self.file.partition("/")[0]


Runs = dict[tuple[str, str], Run]


# One run


def run_ours(folder: Path, file: str, limit: float) -> Run:
    began = time.process_time()
    problem = cm.read_problem(folder / file)
    read = time.process_time()
    s = cm.solve(problem, max_time=limit)
    seconds = time.process_time() - read
    return Run(
        file,
        OURS,
        "time_limit" if seconds > limit else str(s.status),
        seconds,
        s.objective,
        s.lower_bound,
        min(s.upper_bound, s.upper_to_rounding),
        bool(s.upper_to_rounding < s.upper_bound),
        -1 if s.maximised else 1,
        read - began,
        f"{s.solver}; gap {s.gap:.1e}" + (f"; {s.message}" if s.message else ""),
    )


def run_backend(folder: Path, file: str, solver: str, limit: float) -> Run:
    problem = cm.read_problem(folder / file)
    model = problem.as_written() or problem.to_cvxpy()
    if solver != "clarabel" and solver not in installed_references(model):
        return Run(file, solver, "unsuited")
    began = time.process_time()
    try:
        model.solve(solver=solver.upper(), **{BACKENDS[solver].seconds: limit})
    except cp.SolverError:
        return Run(file, solver, "failed", time.process_time() - began)
    value = math.nan if model.value is None else float(model.value)
    return Run(file, solver, model.status, time.process_time() - began, value)


def run_csdp(folder: Path, file: str) -> Run:
    text = (folder / file).read_bytes()
    with tempfile.NamedTemporaryFile(suffix=".dat-s") as plain:
        plain.write(gzip.decompress(text) if file.endswith(".gz") else text)
        plain.flush()
        done = subprocess.run(["csdp", plain.name], capture_output=True, text=True, check=False)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    found = re.search(r"Dual objective value: *(\S+)", done.stdout)
    status = CSDP_STATUSES.get(done.returncode, "failed")
    value = float(found[1]) if found else math.nan
    return Run(file, "csdp", status, used.ru_utime + used.ru_stime, value)


def warm_up(solver: str) -> None:
    """Solve tiny problems, so that no run is charged for imports."""
    x, X = cp.Variable(2), cp.Variable((2, 2), symmetric=True)
    linear = cp.Problem(cp.Minimize(cp.sum(x)), [x >= 1, x[0] == 2 * x[1]])
    if solver != OURS:
        linear.solve(solver=solver.upper())
        return
    cm.solve(linear)
    cm.solve(cp.Problem(cp.Minimize(cp.trace(X) + cp.norm(x - 1)), [X >> 0, X[0, 1] == x[0]]))


def measure(pipe: Connection, folder: Path, file: str, solver: str, limit: float) -> None:
    """The body of a run's process, which the system ends if the solver ignores its limit."""
    resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(1.25 * limit + 5), resource.RLIM_INFINITY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    warnings.simplefilter("ignore")  # the tables have each status
    try:
        if solver == "csdp":
            pipe.send(run_csdp(folder, file))
            return
        warm_up(solver)
        is_ours = solver == OURS
        run = run_ours(folder, file, limit) if is_ours else run_backend(folder, file, solver, limit)
    except Exception as error:
        run = Run(file, solver, "crashed", note=repr(error))
    pipe.send(run)


def measured(folder: Path, tasks: list[tuple[str, str, float]], jobs: int) -> Iterator[Run]:
    """Forked, so that Python and the libraries are loaded only once."""
    context, running = multiprocessing.get_context("fork"), {}
    waiting = tasks[::-1]
    while waiting or running:
        while waiting and len(running) < jobs:
            task = waiting.pop()
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=measure, args=(sender, folder, *task), daemon=True)
            process.start()
            sender.close()
            running[receiver] = process, task
        for receiver in wait(running):
            process, (file, solver, _) = running.pop(receiver)
            try:
                run = receiver.recv()
            except EOFError:
                process.join()
                status = "time_limit" if process.exitcode == -signal.SIGXCPU else "crashed"
                run = Run(file, solver, status, note=f"exit code {process.exitcode}")
            process.join()
            yield run


# Tables


def peer_of(file: str) -> str:
    return "csdp" if ".dat-s" in file and shutil.which("csdp") else "clarabel"


def is_comparable(ours: Run, peer: Run | None) -> bool:
    """Both ended with an answer, and the peer took long enough to time."""
    if peer is None or ours.status not in SETTLED or not peer.status.startswith(SETTLED):
        return False
    return peer.solver != "csdp" or peer.seconds > CSDP_SHORTEST


def print_problems(ours: list[Run], runs: Runs) -> None:
    columns = ["file", "status", "value", "seconds", "peer", "its value", "its seconds", "note"]
    print_header("Each problem", columns)
    for run in ours:
        peer = runs.get((run.file, peer_of(run.file)), Run(run.file, "", ""))
        values = [f"{run.sign * each.value:.10g}" for each in (run, peer)]
        cells = [run.status, values[0], run.seconds, peer.status, values[1], peer.seconds]
        print_row(run.file, *cells, run.note[:160])


def print_libraries(ours: list[Run], runs: Runs) -> None:
    columns = ["library", "settled", "peer", "timed on", "times the peer", "with our reading"]
    print_header("Settled problems, and the geometric mean of the ratio of CPU times", columns)
    for library in dict.fromkeys(run.library for run in ours):
        own = [run for run in ours if run.library == library]
        pairs = [(run, runs.get((run.file, peer_of(run.file)))) for run in own]
        pairs = [pair for pair in pairs if is_comparable(*pair)]
        solving = [run.seconds / peer.seconds for run, peer in pairs]
        whole = [(run.seconds + run.reading) / peer.seconds for run, peer in pairs]
        means = [geometric_mean(ratios) if ratios else "" for ratios in (solving, whole)]
        settled = sum(run.status in SETTLED for run in own)
        print_row(library, f"{settled} of {len(own)}", peer_of(own[0].file), len(pairs), *means)


def proved(run: Run) -> str:
    if run.status in ("infeasible", "unbounded"):
        return run.status
    low, high = sorted([run.sign * run.lower, run.sign * run.upper])
    return f"{low:.10g} to {high:.10g}" + (", to rounding" if run.to_rounding else "")


def distance(value: float, run: Run) -> float:
    """From a claimed optimum to what is proved. An infeasible problem's optimum is +infinity."""
    exact = {"infeasible": math.inf, "unbounded": -math.inf}.get(run.status)
    if exact is not None:
        return 0.0 if value == exact else math.inf
    return max(0.0, run.lower - value, value - run.upper)


def print_contradictions(ours: list[Run], table: Path) -> None:
    """A published value stands for anything within one unit of its last digit."""
    with table.open() as stream:
        printed = {row["file"]: row["published"] for row in csv.DictReader(stream, delimiter="\t")}
    print_header("Published values that contradict a proved bound", ["file", "published", "proved"])
    for run in ours:
        text = printed.get(run.file, "").removesuffix(" (?)")
        try:
            number = Decimal(text)
        except InvalidOperation:
            continue
        if distance(run.sign * float(number), run) > 10.0 ** number.as_tuple().exponent:
            print_row(run.file, text, proved(run))


def relative_error(claim: Run, ours: Run) -> float:
    value = {"infeasible": math.inf, "unbounded": -math.inf}.get(claim.status, claim.value)
    error = distance(value, ours)
    return error / max(1.0, abs(value)) if 0 < error < math.inf else error


def print_refuted(ours: list[Run], runs: Runs) -> None:
    title = f"Answers that are wrong by over {MARGIN} times the solver's tolerance"
    print_header(title, ["file", "solver", "its claim", "proved", "relative error"])
    counts = []
    for solver, tolerance in TOLERANCES.items():
        tried = [(runs[run.file, solver], run) for run in ours if (run.file, solver) in runs]
        tried = [(claim, run) for claim, run in tried if claim.status != "unsuited"]
        claims = [(claim, run) for claim, run in tried if claim.status in SETTLED]
        wrong = [pair for pair in claims if relative_error(*pair) > MARGIN * tolerance]
        for claim, run in wrong:
            value = f", {run.sign * claim.value:.10g}" if claim.status == "optimal" else ""
            error = relative_error(claim, run)
            print_row(run.file, solver, claim.status + value, proved(run), f"{error:.1e}")
        counts.append((solver, f"{tolerance:g}", len(tried), len(claims), len(wrong)))
    print_header("In all", ["solver", "tolerance", "problems", "claims to have solved", "refuted"])
    for count in counts:
        print_row(*count)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path)
    add("--only", nargs="+", default=["*"], help="libraries, or problems' names; * matches any")
    add("--jobs", type=int, default=1)
    add("--max-time", type=float, default=60.0, help="seconds for each run")
    add("--rows", type=Path, help="a file that keeps each run; those it has are not made again")
    add("--again", choices=["ours", "unsettled"], help="make these runs of ours again")
    add("--no-peer", action="store_true")
    add("--refute", action="store_true", help=f"judge the answers of {', '.join(TOLERANCES)}")
    add("--refute-time", type=float, default=5.0, help="seconds for each of their runs")
    return parser.parse_args()


def main() -> int:
    given = arguments()
    files = [
        f"{path.parent.name}/{path.name}"
        for path in sorted(given.folder.glob("*/*"))
        if any(
            fnmatch(name.lower(), pattern.lower())
            for pattern in given.only
            for name in (path.parent.name, path.name.partition(".")[0])
        )
    ]
    if not files:
        sys.exit(f"no such problem is in the folders of {given.folder}")
    lines = given.rows.read_text().splitlines() if given.rows and given.rows.exists() else []
    runs = {(run.file, run.solver): run for run in (Run(**json.loads(line)) for line in lines)}

    tasks = []
    for file in files:
        kept = runs.get((file, OURS))
        if not kept or given.again == "ours" or (given.again and kept.status not in SETTLED):
            tasks.append((file, OURS, given.max_time))
        peers = [] if given.no_peer else [peer_of(file)]
        limit = given.refute_time if given.refute else given.max_time
        for solver in TOLERANCES if given.refute else peers:
            if (file, solver) not in runs:
                tasks.append((file, solver, limit))
    _ = cm.solve, cm.read_problem  # imported on first use, which should come before the forks
    for run in measured(given.folder, tasks, given.jobs):
        runs[run.file, run.solver] = run
        print(f"{run.file}, {run.solver}: {run.status} in {run.seconds:.2f} s", file=sys.stderr)
        if given.rows:
            with given.rows.open("a") as stream:
                print(json.dumps(run._asdict()), file=stream)

    ours = [runs[file, OURS] for file in files]
    if given.refute:
        print_refuted(ours, runs)
    else:
        print_problems(ours, runs)
        print_libraries(ours, runs)
        if (given.folder / "values.tsv").exists():
            print_contradictions(ours, given.folder / "values.tsv")
    return int(any(run.status == "crashed" for run in ours))


if __name__ == "__main__":
    sys.exit(main())
