"""1-NN accuracy over stratified 80/20 splits (seeds from 0), as Markdown tables.

    python benchmarks/accuracy.py --data FOLDER --jobs 2

The tables are: the poster's methods tuned on its three sets, every method with its defaults on
those, and HM3L and MT-SRML beside the rivals on each .npz file in the folder. docs/results.md has
those with the defaults. A cell is the mean and the sample standard deviation over the splits.
Each split's result is stored as it finishes, so a run that is interrupted goes on where it stopped.
Fit times are CPU seconds on one thread.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import sys
import time
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import print_header, print_row
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

import cvxmetric as cm
from cvxmetric.estimators.methods import COMPARISON, OURS, canonical_name
from cvxmetric.validation.accuracy.differences import over_splits
from cvxmetric.validation.accuracy.forms import Form
from cvxmetric.validation.accuracy.grids import candidates_by_title
from cvxmetric.validation.accuracy.learners import PIPELINES, PUBLISHED, unfitted
from cvxmetric.validation.accuracy.rivals import RIVALS
from cvxmetric.validation.accuracy.running import tuned_trial
from cvxmetric.validation.accuracy.splits import Split, with_folds
from cvxmetric.validation.tables import write_text

FORMAT = 1
POSTER_SETS = ("handwritten", "msrc", "football")
MAIN = (*RIVALS, *PUBLISHED, *OURS)
TUNED = (*RIVALS, "ITML", "LMNN", "LDML", "GMML", "HMML", "EMGMML", *PUBLISHED, *OURS)
EVERY = (*RIVALS, *COMPARISON, *PIPELINES, *PUBLISHED, *OURS, "HM3L(max_iter=0)")
COMPARED = [
    *PUBLISHED.items(),
    *(("Euclidean", name) for name in PUBLISHED),
    *(("LDA", name) for name in (*PUBLISHED, *OURS)),
]
INNER_FOLDS = 2  # about half the work of evaluate's three
TEST_TO_TRAIN = 0.2 / 0.8


class Cell(NamedTuple):
    data: str
    method: str
    tuned: bool = False


def load(source: str) -> tuple[list[np.ndarray], np.ndarray]:
    data = cm.load(source)
    return data.views, np.unique(data.y, return_inverse=True)[1]


def measure(source: str, cell: Cell, seed: int, path: Path) -> None:
    """One split of `cvxmetric evaluate SOURCE --method METHOD [--tune --inner-cv 2]`."""
    views, y = load(source)
    split = with_folds(Split.stratified(y, seed), INNER_FOLDS, y, None)
    (grid,) = candidates_by_title({cell.method: cell.method}, cell.tuned, None).values()
    with threadpool_limits(1):
        trial = tuned_trial(cell.method, views, y, split, grid, svms=False)
    kept = ("error", "accuracy", "cpu_seconds", "status", "gap", "parameters", "notes")
    write_text(path, json.dumps({"format": FORMAT} | {key: getattr(trial, key) for key in kept}))
    outcome = trial.error or f"{trial.accuracy['1-NN']:.3f} in {trial.cpu_seconds:.2f} s"
    print(path.stem, outcome, file=sys.stderr, flush=True)


class Results:
    """One file for each cell and split."""

    def __init__(self, folder: Path, splits: int) -> None:
        self.folder, self.splits = folder, splits
        folder.mkdir(parents=True, exist_ok=True)

    def path(self, cell: Cell, seed: int) -> Path:
        return self.folder / f"{cell.data}_{cell.method}{'_tuned' * cell.tuned}_{seed}.json"

    def read(self, cell: Cell, seed: int) -> dict | None:
        path = self.path(cell, seed)
        trial = json.loads(path.read_text()) if path.exists() else {}
        return trial if trial.get("format") == FORMAT else None

    def trials(self, cell: Cell) -> dict[int, dict]:
        return {seed: trial for seed in range(self.splits) if (trial := self.read(cell, seed))}

    def scores(self, cell: Cell) -> dict[int, float]:
        trials = self.trials(cell)
        failed = any(trial["error"] for trial in trials.values())
        return {} if failed else {seed: t["accuracy"]["1-NN"] for seed, t in trials.items()}

    def accuracy(self, cell: Cell) -> str:
        if not (scores := list(self.scores(cell).values())):
            return "failed" if self.trials(cell) else "not run"
        short = f" ({len(scores)} splits)" if len(scores) < self.splits else ""
        deviation = f" ± {statistics.stdev(scores):.3f}" if len(scores) > 1 else ""
        return f"{np.mean(scores):.3f}{deviation}{short}"

    def cost(self, cell: Cell) -> str:
        """The median fit time, with the statuses and the largest proved gap."""
        if not self.scores(cell):
            return self.accuracy(cell)
        trials = self.trials(cell).values()
        cost = f"{statistics.median(trial['cpu_seconds'] for trial in trials):.2f}"
        if statuses := "/".join(sorted({trial["status"] for trial in trials})):
            cost += f" ({statuses}, {max(trial['gap'] for trial in trials):.0e})"
        return cost

    def difference(self, cell: Cell, baseline: Cell) -> str:
        one, other = self.scores(cell), self.scores(baseline)
        if len(gains := [one[seed] - other[seed] for seed in one if seed in other]) < 2:
            return "not run"
        mean, _, high, _ = over_splits(gains, TEST_TO_TRAIN, 0.95)
        return f"{mean:+.3f}" + ("" if math.isnan(high) else f" ± {high - mean:.3f}")


def print_tables(results: Results, names: list[str]) -> None:
    poster = [name for name in POSTER_SETS if name in names]
    for title, methods, sets, tuned, figure in [
        ("Tuned: 1-NN accuracy", TUNED, poster, True, results.accuracy),
        ("Defaults: 1-NN accuracy", EVERY, poster, False, results.accuracy),
        ("Defaults: fit seconds (status, largest proved gap)", EVERY, poster, False, results.cost),
        ("All data sets: 1-NN accuracy", MAIN, names, False, results.accuracy),
        ("All data sets: fit seconds", MAIN, names, False, results.cost),
    ]:
        print_header(title, ["method", "form", *sets])
        for method in methods:
            cells = (figure(Cell(name, method, tuned)) for name in sets)
            print_row(method, Form.of(unfitted(method)), *cells)
    print_header("Tuned: paired differences ± half the 95% interval", ["difference", *poster])
    for baseline, method in COMPARED:
        pairs = ((Cell(name, method, True), Cell(name, baseline, True)) for name in poster)
        print_row(f"{method} - {baseline}", *(results.difference(*pair) for pair in pairs))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, help="a folder of .npz data sets; without it, handwritten alone")
    add("--sets", nargs="+", metavar="NAME", help="only these data sets")
    add("--methods", nargs="+", metavar="NAME", help="run only these methods")
    add("--only", choices=["tuned", "defaults"], help="run only these rows")
    add("--redo", nargs="+", default=[], metavar="NAME", help="forget these methods' results")
    add("--splits", type=int, default=10)
    add("--jobs", type=int, default=1, help="processes")
    add("--minutes", type=float, default=math.inf, help="start nothing after so long")
    add("--results", type=Path, default=Path(__file__).parent / "results" / "accuracy")
    add("--print-only", action="store_true", help="print what is stored and run nothing")
    add("--quick", action="store_true", help="one split, MT-SRML and the fast rivals")
    options = parser.parse_args()
    if options.data and not any(options.data.glob("*.npz")):
        parser.error(f"there are no .npz files in {options.data}")
    if options.quick:
        options.splits, options.methods = 1, ["Euclidean", "LDA", "MTSRML"]
    try:
        options.methods = [canonical_name(name, EVERY) for name in options.methods or EVERY]
        options.redo = [canonical_name(name, EVERY) for name in options.redo]
    except ValueError as error:
        parser.error(str(error))
    return options


def main() -> None:
    options = arguments()
    files = sorted(options.data.glob("*.npz")) if options.data else []
    sources = {"handwritten": "handwritten"} | {path.stem: str(path) for path in files}
    names = options.sets or list(sources)
    if unknown := set(names) - set(sources):
        sys.exit(f"unknown data sets {sorted(unknown)}; known: {', '.join(sources)}")
    results = Results(options.results, options.splits)
    cells = [Cell(name, m, True) for name in names if name in POSTER_SETS for m in TUNED]
    cells += [Cell(name, m) for name in names for m in (EVERY if name in POSTER_SETS else MAIN)]
    # Split by split, so that an interrupted run has something in every cell.
    wanted = [
        (cell, seed)
        for seed in range(0 if options.print_only else options.splits)
        for cell in cells
        if options.only in (None, "tuned" if cell.tuned else "defaults")
    ]
    for cell, seed in wanted:
        if cell.method in options.redo:
            results.path(cell, seed).unlink(missing_ok=True)
    end = time.monotonic() + 60 * options.minutes
    Parallel(options.jobs, batch_size=1)(
        delayed(measure)(sources[cell.data], cell, seed, results.path(cell, seed))
        for cell, seed in takewhile(lambda _: time.monotonic() < end, wanted)
        if cell.method in options.methods and results.read(cell, seed) is None
    )
    print_tables(results, names)


if __name__ == "__main__":
    main()
