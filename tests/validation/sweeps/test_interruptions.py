"""Sweeps that are disturbed at a known run, so that no test depends on the machine's speed."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pandas as pd
import pytest

psutil = pytest.importorskip("psutil", reason="needs the dask extra")

TIMINGS = ["seconds", "build_seconds", "judging_seconds"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SOLVER = """
import os, pathlib, time
import cvxmetric as cm

def solve(lasso):
    here = pathlib.Path.cwd()
    with open(here / "calls", "a") as calls:
        calls.write("x")
    if len(lasso.z) == 10 and (here / "hold").exists():
        (here / "hold").write_text(str(os.getpid()))
        (here / "hold").rename(here / "held")
        time.sleep(3600)
    return cm.solve(lasso, tol=1e-9).x
"""


@contextmanager
def running(folder, *arguments):
    with subprocess.Popen([sys.executable, *arguments], cwd=folder) as process:
        try:
            yield process
        finally:
            process.kill()


def bench(folder, *flags):
    instances = "planted-lasso(doublets=[6, 8, 10, 12, 14])"
    return running(
        folder, "-c", "from cvxmetric.cli import main; main()", "bench", "--max-time", "600",
        "--instances", instances, "--solvers", "apg,held:solve", *flags,
    )  # fmt: skip


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def held_run(folder, sweep):
    wait_until(lambda: (folder / "held").exists() or sweep.poll() is not None)
    return psutil.Process(int((folder / "held").read_text()))


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def outcome(folder):
    stored = sorted(path.name for path in folder.glob("bench-results/rows/*.json"))
    return stored, pd.read_csv(folder / "bench-results/results.csv").drop(columns=TIMINGS).to_csv()


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    (folder / "held.py").write_text(SOLVER)
    with bench(folder) as sweep:
        assert sweep.wait(300) == 0
    assert outcome(folder)[1].count("optimal") == 10
    return outcome(folder)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "held.py").write_text(SOLVER)
    (tmp_path / "hold").touch()
    return tmp_path


@pytest.mark.slow
def test_a_sweep_killed_half_way_resumes_to_the_same_rows(folder, undisturbed):
    def stored():
        return {path: path.read_bytes() for path in folder.glob("bench-results/rows/*.json")}

    with bench(folder) as sweep:
        run = held_run(folder, sweep)
        orphans = [run, run.parent()]
        wait_until(lambda: len(stored()) == 5)
        sweep.kill()
    wait_until(lambda: all(map(gone, orphans)))
    before = stored()

    with bench(folder, "--jobs", "2") as sweep:
        assert sweep.wait(300) == 0
    assert outcome(folder) == undisturbed
    assert before.items() < stored().items()
    assert len((folder / "calls").read_text()) == 5 + 1  # only the held run began twice


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_ends_with_the_same_rows(folder, undisturbed):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    card = folder / "scheduler.json"
    dask = [*LOOPBACK, "--scheduler-file", str(card)]
    with ExitStack() as stack:
        start = stack.enter_context
        scheduler = start(running(folder, "-m", "dask", "scheduler", "--port", "0", *dask))
        worker = ["-m", "dask", "worker", "--no-nanny", "--nthreads", "1", *dask]
        workers = [start(running(folder, *worker, "--local-directory", ".")) for _ in range(2)]
        wait_until(lambda: card.exists() and card.read_text().endswith("}"))
        address = json.loads(card.read_text())["address"]
        with distributed.Client(address, timeout=300) as client:
            client.wait_for_workers(2, timeout=300)
        for process in (scheduler, *workers):
            sockets = psutil.Process(process.pid).net_connections()
            assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}

        sweep = start(bench(folder, "--scheduler", address))
        run = held_run(folder, sweep)
        (victim,) = (worker for worker in workers if worker.pid == run.parent().ppid())
        victim.kill()
        assert sweep.wait(300) == 0
        wait_until(lambda: gone(run))
    assert outcome(folder) == undisturbed
