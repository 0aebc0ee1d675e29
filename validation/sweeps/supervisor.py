"""The program that gives each job a process of its own and ends it at its limit.

It imports no user code, so it can fork a clean process for each job with the slow imports
already made. It ends, and takes its job with it, when the sweep that started it does.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection, wait
from typing import Any

from cvxmetric.solvers.registry import REFERENCES
from cvxmetric.solvers.solution import Record
from cvxmetric.validation.sweeps.measure import Alarm, measure
from cvxmetric.validation.sweeps.rows import Job, Row

# macOS's system libraries do not survive a fork.
CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
POLL_SECONDS = 0.1  # how late a hung run may be stopped: little beside its grace of 2 s or more


def serve(sweep: Connection) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with suppress(EOFError, ConnectionError):
        while True:
            sweep.send(_supervised(sweep.recv(), sweep))


def after_death(row: Row, who: str, exit_code: int) -> Row:
    if exit_code >= 0:
        return row.ended("crashed", f"{who} exited with status {exit_code}")
    status = "killed" if -exit_code in (signal.SIGKILL, signal.SIGTERM) else "crashed"
    return row.ended(status, f"{who} got signal {-exit_code} ({signal.strsignal(-exit_code)})")


def _supervised(job: Job, sweep: Connection) -> Row:
    if CONTEXT.get_start_method() == "fork":
        _import_ahead(job.imports)  # once for all runs
    alarm = Alarm(CONTEXT.RawValue("d"), job.row.max_time)
    alarm.on_turn(None)
    news, sender = CONTEXT.Pipe(duplex=False)
    process = CONTEXT.Process(target=_work, args=(job, alarm, sender, sweep))
    process.start()
    sender.close()
    try:
        row, history = _follow(job.row, process, news, sweep, alarm)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # with whatever the solver started
        process.kill()
        process.join()
        news.close()
    if row.status == "crashed":
        row = after_death(row, "its process", process.exitcode)
    if row.failed and history:
        iterations, _, objective, bound, gap = history[-1]
        row = replace(row, iterations=iterations, objective=objective, lower_bound=bound, gap=gap)
        return replace(row, history=tuple(history))
    return row


@cache
def _import_ahead(modules: tuple[str, ...]) -> None:
    """Before any clock starts. CVXPY loads more on its first compilation, so it makes one."""
    for name in modules:
        import_module(name)
    if "cvxpy" in modules:
        import cvxpy as cp

        for backend in REFERENCES:
            import_module(backend)
        x = cp.Variable(2)
        cp.Problem(cp.Minimize(cp.norm(x) + cp.sum_squares(x))).get_problem_data("SCS")


def _follow(
    row: Row, process: Any, news: Connection, sweep: Connection, alarm: Alarm
) -> tuple[Row, list[Record]]:
    history: list[Record] = []
    while row.status == "pending":
        ready = wait([news, sweep], timeout=POLL_SECONDS)
        if sweep in ready:  # a sweep says nothing during a job, unless it has gone
            raise EOFError
        if news in ready:
            try:
                message = news.recv()
            except (EOFError, OSError):
                process.join(1)
                return row.ended("crashed", ""), history
            if isinstance(message, Record):
                history.append(message)
            else:
                row = message
        elif not process.is_alive() and not news.poll():
            row = row.ended("crashed", "")
        elif alarm.ringing:
            row = row.ended("hung", f"it was stopped, well past its limit of {row.max_time:g} s")
    return row, history


def _work(job: Job, alarm: Alarm, news: Connection, sweep: Connection) -> None:
    sweep.close()
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_die_with_supervisor, daemon=True).start()
    _import_ahead(job.imports)  # a spawned process starts with nothing
    row = measure(job, alarm, news.send)
    sys.stdout.flush()
    news.send(row)


def _die_with_supervisor() -> None:
    supervisor = multiprocessing.parent_process()
    if supervisor is not None:
        supervisor.join()
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
