"""Hand jobs to supervisors, through joblib here or through a Dask scheduler."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
import uuid
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from cvxmetric.validation.sweeps.rows import Job, Row, environment
from cvxmetric.validation.sweeps.supervisor import after_death

THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "NUMBA", "NUMEXPR", "RAYON")

Finished = Generator[tuple[Job, Row], None, None]


class Supervisors:
    """One supervisor for each thread that asks. A dead one is replaced."""

    def __init__(self) -> None:
        self.running: dict[int, tuple[subprocess.Popen[bytes], Connection]] = {}
        self.lock, self.closed = threading.Lock(), False

    def run(self, job: Job) -> Row:
        row = self._attempt(job)
        if row.status == "killed":
            # A sweep that is being killed may see its runs die first. That is no result.
            row = self._attempt(job)
        if changed := job.changed_source():
            row = job.row.ended("stale", f"{changed} is missing or changed since the sweep began")
        return replace(row, environment=environment())

    def _attempt(self, job: Job) -> Row:
        process, line = self._mine(job.row.threads)
        try:
            line.send(job)
            row: Row = line.recv()
        except (EOFError, OSError):
            return after_death(job.row, "its supervising process", process.wait())
        return row

    def close(self) -> None:
        with self.lock:
            self.closed = True
            for process, _ in self.running.values():
                process.terminate()
                process.wait()

    def _mine(self, threads: int) -> tuple[subprocess.Popen[bytes], Connection]:
        with self.lock:
            if self.closed:
                raise RuntimeError("the sweep has ended")
            me = threading.get_ident()
            if me not in self.running or self.running[me][0].poll() is not None:
                self.running[me] = _start(threads)
            return self.running[me]


def _start(threads: int) -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = multiprocessing.Pipe()
    pinned = [f"{name}_NUM_THREADS" for name in THREAD_VARIABLES] + ["VECLIB_MAXIMUM_THREADS"]
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.supervisor", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=2,  # what a solver prints must not reach a --json document
            pass_fds=[theirs.fileno()],
            env=os.environ | dict.fromkeys(pinned, str(threads)),
            start_new_session=True,  # so that it outlives a killed sweep long enough to clean up
        )
    return process, ours


def on_this_machine(jobs: Sequence[Job], n_jobs: int) -> Finished:
    from joblib import Parallel, delayed

    with closing(Supervisors()) as supervisors:
        # The threads only wait; the work is done in the supervisors' processes.
        parallel = Parallel(
            n_jobs, backend="threading", batch_size=1, return_as="generator_unordered"
        )
        yield from parallel(delayed(lambda job: (job, supervisors.run(job)))(job) for job in jobs)


def on_dask(jobs: Sequence[Job], address: str) -> Finished:
    """Dask runs a lost worker's jobs again on the others."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise ValueError("a scheduler needs Dask: pip install 'dask[distributed]'") from None

    sweep_id = uuid.uuid4().hex
    waiting = iter(jobs)
    sent = dict[Any, Job]()
    with Client(address, set_as_default=False) as client:
        futures = as_completed(loop=client.loop)
        try:
            while True:
                # Each job carries its instance, so only a few wait at the scheduler.
                vacancies = 2 * sum(client.nthreads().values()) + 2 - len(sent)
                for job in itertools.islice(waiting, max(vacancies, 0)):
                    future = client.submit(_on_worker, sweep_id, job, key=f"run-{uuid.uuid4()}")
                    sent[future.key] = job
                    futures.add(future)
                if not sent:
                    return
                future = next(futures)
                job = sent.pop(future.key)
                try:
                    yield job, future.result()
                except KilledWorker:
                    yield job, job.row.ended("killed", "several Dask workers died running it")
                except Exception as error:
                    raise OSError(f"the cluster at {address} failed: {error!r}") from error
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.run(_close_on_worker, sweep_id, on_error="ignore")


_WORKER_SUPERVISORS: dict[str, Supervisors] = {}


def _on_worker(sweep_id: str, job: Job) -> Row:
    return _WORKER_SUPERVISORS.setdefault(sweep_id, Supervisors()).run(job)


def _close_on_worker(sweep_id: str) -> None:
    _WORKER_SUPERVISORS.pop(sweep_id, Supervisors()).close()
