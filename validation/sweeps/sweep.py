"""Race solvers on instances, with every gap recomputed and every finished row kept."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from cvxmetric.formulations.checks import as_count, as_number
from cvxmetric.validation.files import PathLike
from cvxmetric.validation.sweeps import backends, store
from cvxmetric.validation.sweeps.entries import instance_entries, solver_entries
from cvxmetric.validation.sweeps.plan import Plan
from cvxmetric.validation.sweeps.results import Results
from cvxmetric.validation.sweeps.rows import Row
from cvxmetric.validation.sweeps.specs import MOST_RUNS
from cvxmetric.validation.sweeps.summary import grouped

Progress = Callable[[Row, int, int], None]


def sweep(
    instances: Any,
    solvers: Any = None,
    seeds: int | Iterable[int] = 1,
    tol: float = 1e-6,
    max_iter: int | None = None,
    max_time: float = 60.0,
    *,
    out: PathLike | None = None,
    jobs: int = 1,
    threads: int = 1,
    scheduler: str | None = None,
    retry_failed: bool = False,
    on_row: Progress | None = None,
    every: int | None = None,
    clock: str = "wall",
) -> Results:
    """Run every solver on every instance that it applies to, once per seed, each in a process.

    Every solver is timed until its point is within `tol` of the best bound, which we prove
    beforehand. Judging is never charged to it.

    Parameters
    ----------
    instances : list or mapping from labels
        Each is a name such as "step-S" or "planted-step(d=5, pairs=[100, 1000])", a saved file,
        an SDPA file, a `Problem` or a `cvxpy.Problem`, or a function (also as "module:function")
        that builds one and may take `seed`.
    solvers : list or mapping from labels, optional
        Whatever `solve` takes, or "module:function". The default is ours and the references.
    seeds : int or iterable of int
        A count, or the seeds themselves.
    tol : float
        The gap to reach.
    max_iter : int, optional
        The iteration limit of each run.
    max_time : float
        The time limit of each run, in seconds. A run that goes well past it is killed.
    out : str or path, optional
        A folder that keeps each row as it finishes. A later call runs only the missing ones.
    jobs : int
        Runs at once on this machine.
    threads : int
        BLAS and OpenMP threads for each run.
    scheduler : str, optional
        The address of a Dask scheduler that runs them instead.
    retry_failed : bool
        Run the stored failures again.
    on_row : callable, optional
        Is given each new row, the number of rows done and the total.
    every : int, optional
        Also judge each iterate whose number is a multiple of this. The first 50 are judged
        anyway, and later ones at intervals of 2%.
    clock : {"wall", "cpu"}
        What `max_time` and the times count. CPU time sums all threads of a run, and depends little
        on what else the machine is doing.

    Returns
    -------
    Results
        A row for each run, with tables, figures and a report.
    """
    if os.name != "posix":
        raise ValueError("sweeps need Linux or macOS; on Windows use WSL")
    if clock not in ("wall", "cpu"):
        raise ValueError(f"clock must be 'wall' or 'cpu', not {clock!r}")
    settings = Row(
        instance="",
        solver="",
        seed=0,
        tol=as_number(tol, "tol", positive=True),
        max_iter=None if max_iter is None else as_count(max_iter, "max_iter"),
        max_time=as_number(max_time, "max_time", positive=True),
        threads=as_count(threads, "threads"),
        every=None if every is None else as_count(every, "every"),
        clock=clock,
    )
    if as_count(jobs, "jobs") > 1 and scheduler is not None:
        raise ValueError("give jobs or scheduler, not both: a cluster's size is set by its workers")
    seeds = _seed_list(seeds)
    if out is not None and Path(out).is_file():
        raise ValueError(f"out must be a folder, but {out} is a file")
    folder = None if out is None else Path(out, "rows")
    stored = {} if folder is None else store.read_rows(folder)
    # The solvers' modules come first, since they may define the class of a saved instance.
    listed = None if solvers is None else solver_entries(solvers)
    plan = Plan(instance_entries(instances), listed, seeds, settings)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        store.write_order(folder, [job.key for job in plan.jobs])

    rows = {job.key: stored[job.key] for job in plan.jobs if job.key in stored}
    rows = {key: row for key, row in rows.items() if not (retry_failed and row.failed)}
    reused = len(rows)
    missing = [job for job in plan.jobs if job.key not in rows]
    if scheduler is None or not missing:
        finished = backends.on_this_machine(missing, jobs)
    else:
        finished = backends.on_dask(missing, scheduler)
    with closing(finished):
        for job, row in finished:
            if folder is not None and row.status != "stale":  # no key stands for what it ran
                store.write_row(folder, job.key, row)
            rows[job.key] = row
            if on_row is not None:
                on_row(row, len(rows), len(plan.jobs))
    return Results(tuple(rows[job.key] for job in plan.jobs), reused)


def load_sweep(folder: PathLike, *, superseded: bool = False) -> Results:
    """Read the rows that sweeps have stored, by any version of cvxmetric, without running any.

    Parameters
    ----------
    folder : str or path
        The `out` of `sweep` or of `cvxmetric bench`.
    superseded : bool
        A folder may hold one instance, solver and seed several times, after an edit, an upgrade
        or a change of settings. By default the latest is kept, with a warning. True keeps all.

    Returns
    -------
    Results
        The same tables, figures and report as the sweep gave.
    """
    inner = Path(folder, "rows")
    stored = list(store.read_rows(inner if inner.is_dir() else Path(folder)).values())
    if not stored:
        raise ValueError(
            f"{folder} holds no rows of a sweep"
            if Path(folder).is_dir()
            else f"there is no folder {folder}"
        )
    runs = grouped(stored, lambda row: (row.instance, row.solver, row.seed))
    kept = stored if superseded else [versions[0] for versions in runs.values()]
    if len(kept) < len(stored):
        warnings.warn(
            f"{len(stored) - len(kept)} older rows of the same instances, solvers and seeds were "
            "left out; superseded=True keeps them",
            stacklevel=2,
        )
    by_instance = grouped(kept, lambda row: row.instance).values()
    by_solver = (own for rows in by_instance for own in grouped(rows, lambda r: r.solver).values())
    return Results(tuple(row for own in by_solver for row in own), reused=len(kept))


def _seed_list(seeds: int | Iterable[int]) -> list[int]:
    listed = seeds if isinstance(seeds, Iterable) else range(as_count(seeds, "seeds"))
    checked = [as_count(seed, "a seed", least=0) for seed in islice(listed, MOST_RUNS + 1)]
    if not checked:
        raise ValueError("there are no seeds")
    return list(dict.fromkeys(checked))
