import cmath
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial, update_wrapper
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.estimators.posing import small_problem
from cvxmetric.validation.sweeps import supervisor
from cvxmetric.validation.sweeps.entries import instance_entries, solver_entries
from cvxmetric.validation.sweeps.plan import Plan
from cvxmetric.validation.sweeps.rows import Row

SMALL = "planted-lasso(doublets=8)"


def keys(instances=SMALL, solvers="newton", seed=0, **settings):
    row = Row("", "", 0, **{"tol": 1e-6, "max_time": 60.0} | settings)
    plan = Plan(instance_entries(instances), solver_entries(solvers), [seed], row)
    return [job.key for job in plan.jobs]


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """A working folder whose modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    yield tmp_path
    for path in tmp_path.rglob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.slow
def test_each_broken_solver_is_one_row_and_the_sweep_goes_on():
    def exits_later(lasso):
        yield np.zeros(lasso.shape)
        os._exit(3)

    solvers = {
        "raises": lambda lasso: 1 / 0,
        "exits": exits_later,
        "aborts": lambda lasso: os.kill(os.getpid(), signal.SIGUSR1),
        "is killed": lambda lasso: os.kill(os.getpid(), signal.SIGKILL),
        "misshapen": lambda lasso: np.zeros(3),
        "wrong": lambda lasso: np.ones(lasso.shape),
        "sound": "newton",
    }
    results = cm.sweep(SMALL, solvers)
    raises, exits, *_, wrong, sound = results.rows
    statuses = ["error", "crashed", "crashed", "killed", "error", "stalled", "optimal"]
    assert [row.status for row in results.rows] == statuses
    assert len(results.failures) == 5
    assert "ZeroDivisionError" in raises.message
    assert "status 3" in exits.message
    assert exits.gap == exits.history[-1].gap > 0
    assert wrong.gap == pytest.approx(1 - wrong.optimum / wrong.objective, abs=1e-7)
    assert "optimality condition" in wrong.message
    assert sound.objective == pytest.approx(sound.optimum, rel=1e-6)


@pytest.mark.slow
def test_the_time_limit_ends_a_hang_and_an_endless_generator():
    def endless(lasso):
        while True:
            yield np.zeros(lasso.shape)

    hung, slow = cm.sweep(SMALL, [lambda lasso: time.sleep(3600), endless], max_time=0.1).rows
    assert (hung.status, hung.failed) == ("hung", True)
    assert (slow.status, slow.failed, slow.solved) == ("time_limit", False, False)


@pytest.mark.slow
def test_threads_are_pinned_whatever_the_environment_says(monkeypatch):
    def tells(lasso):
        from threadpoolctl import threadpool_info

        raise ValueError({pool["num_threads"] for pool in threadpool_info()})

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    assert cm.sweep(SMALL, tells).rows[0].message.endswith("{1}")


@pytest.mark.slow
def test_a_point_that_needed_repair_is_not_solved():
    planted = cm.planted_step(3, 24, rank=1)
    ignored = np.linalg.eigh(planted.x)[1][:, 0]
    (row,) = cm.sweep(planted, lambda step: planted.x - np.outer(ignored, ignored)).rows
    assert (row.status, row.solved) == ("repaired", False)


@pytest.mark.slow
def test_any_problem_of_the_package_can_be_swept():
    data = cm.load("handwritten")
    problems = {name: small_problem(name, data.views[:2], data.y) for name in ("ITML", "GMML")}
    step = cm.planted_step(2, 10).problem
    problems["eq. 5"] = cm.HierarchicalMetric(step.views, step.pairs, step.labels, n_components=2)
    results = cm.sweep(problems, ["auto"], tol=1e-3, jobs=2)
    assert [row.solved for row in results.rows] == [True] * 3, results
    assert [row.problem for row in results.rows] == [type(p).__name__ for p in problems.values()]
    assert len(results.figures()) >= 3


def test_resuming_runs_only_what_is_missing_or_edited(users_folder):
    (users_folder / "knobs.py").write_text("FACTOR = 0.0\n")
    (users_folder / "scaled.py").write_text(
        "import cvxmetric, knobs\n"
        "def solve(lasso): return knobs.FACTOR * cvxmetric.solve(lasso, tol=1e-9).x\n"
    )
    sweep = partial(cm.sweep, SMALL, ["newton", "scaled:solve"], out="out")
    first = sweep()
    assert [row.solved for row in first.rows] == [True, False]
    again = sweep()
    assert again.reused == 2
    assert again.to_csv() == first.to_csv()

    (users_folder / "knobs.py").write_text("FACTOR = 1.0\n")
    edited = sweep(seeds=2)
    assert edited.reused == 1
    assert [row.solved for row in edited.rows] == [True] * 4
    with pytest.warns(UserWarning, match="1 older rows"):
        assert cm.load_sweep("out").to_csv() == edited.to_csv()
    assert len(cm.load_sweep("out", superseded=True).rows) == 5

    (users_folder / "knobs.py").write_text("FACTOR = 0.0\n")
    assert sweep().reused == 2
    with pytest.warns(UserWarning, match="1 older rows"):
        assert [row.solved for row in cm.load_sweep("out").rows] == [True, True, False, True]


@pytest.mark.slow
def test_failures_are_kept_until_retried_and_stale_rows_are_not(users_folder):
    (users_folder / "moody.py").write_text(
        "import pathlib\n"
        "def reads(lasso): raise ValueError(pathlib.Path('mood').read_text())\n"
        "def edits(lasso): open(__file__, 'a').write('#')\n"
    )
    sweep = partial(cm.sweep, SMALL, out="out")
    assert "FileNotFoundError" in sweep("moody:reads").rows[0].message
    (users_folder / "mood").write_text("calm")
    assert sweep("moody:reads").reused == 1
    assert "calm" in sweep("moody:reads", retry_failed=True).rows[0].message
    assert sweep("moody:edits").rows[0].status == "stale"
    assert len(list(users_folder.glob("out/rows/*.json"))) == 1


@pytest.mark.slow
def test_every_setting_is_part_of_the_key():
    def closure(factor):
        return lambda lasso: factor

    def tagged(step):
        def solver(lasso):
            return solver.step

        solver.step = step
        return solver

    def as_tuple(factor):
        class Settings(NamedTuple):
            step: int = 1

            def __call__(self, lasso):
                return factor * self.step

        return Settings()

    class Scaled:
        def __init__(self, function, factor):
            self.factor = factor
            update_wrapper(self, function)

        def __call__(self, lasso):
            return self.factor * self.__wrapped__(lasso)

    lasso = cm.planted_lasso(8).problem
    variants = [
        {},
        {"seed": 1},
        {"tol": 1e-5},
        {"max_iter": 9},
        {"max_time": 9.0},
        {"threads": 2},
        {"every": 2},
        {"clock": "cpu"},
        *(
            {"instances": {"a": item}}
            for item in (SMALL, "planted-lasso", lasso, lasso.at(1 + 1e-9))
        ),
        *(
            {"solvers": {"a": solver}}
            for solver in (
                cm.solvers.APG(),
                cm.solvers.APG(restart=False),
                closure(1),
                closure(2),
                closure(np.zeros(5000)),
                closure(np.eye(1, 5000, 2500)[0]),
                lambda lasso: lasso.lam + 1,
                lambda lasso: lasso.lam + 2,
                lambda lasso, step=1: step,
                lambda lasso, step=2: step,
                partial(closure, factor=1),
                partial(closure, factor=2),
                *(make(k) for make in (tagged, as_tuple, partial(Scaled, len)) for k in (1, 2)),
                *(closure(np.ma.array([1, 2], mask=[k, 0])) for k in (0, 1)),
                *(closure(MappingProxyType({"step": k})) for k in (1, 2)),
                *(closure(dict.fromkeys(order)) for order in ("ab", "ba")),
                *map(closure, (math.sin, cmath.sin, "1", b"1", (1,), [1], {1})),
            )
        ),
    ]
    found = [keys(**variant)[0] for variant in variants]
    assert len(set(found)) == len(variants)
    cm.solve(lasso)  # fills its caches, which are no setting
    assert found == [keys(**variant)[0] for variant in variants]


SCRIPT = """
import dataclasses, enum, functools, threading
import numpy as np
from cvxmetric.validation.sweeps.fingerprint import Fingerprint

class Rule(enum.Enum):
    FIXED = 1

@dataclasses.dataclass
class Solver:
    rule: Rule = Rule.FIXED
    lock = threading.Lock()

    @functools.cached_property
    def step(self):
        return depth(3)

    def __call__(self, lasso):
        return self.step * np.linalg.norm(START) * (lasso in {"a", "b", "c", "d"})

@functools.cache
def depth(n):
    return n and 1 + depth(n - 1)

START = np.arange(6.0).reshape(2, 3).T
print(Fingerprint(Solver()).digest)
"""


def test_a_script_has_the_same_key_in_every_process_and_at_every_line():
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", "\n" * k + SCRIPT], env=os.environ | {"PYTHONHASHSEED": str(k)}
        )
        for k in (1, 2)
    }
    assert len(digests) == 1


def test_a_spawned_run_imports_cvxpy_before_its_clock_starts(monkeypatch):
    def tells(lasso):
        raise ValueError(sorted({"cvxpy", "scs"} & sys.modules.keys()))

    settings = Row("", "", 0, tol=1e-6, max_time=60.0)
    conic, own = Plan(instance_entries(SMALL), solver_entries(["scs", tells]), [0], settings).jobs
    monkeypatch.setattr(supervisor, "CONTEXT", multiprocessing.get_context("spawn"))
    line, _other_end = multiprocessing.Pipe()
    row = supervisor._supervised(replace(own, imports=conic.imports), line)
    assert row.message.endswith("['cvxpy', 'scs']")


def test_a_reinstalled_solver_of_the_same_version_has_a_new_key(users_folder):
    installed = users_folder / "site-packages" / "bought.py"
    installed.parent.mkdir()
    installed.write_text("def solve(lasso): return 1\n")
    before = keys(solvers="site-packages/bought.py:solve")
    installed.write_text("def solve(lasso): return 2\n")
    assert keys(solvers="site-packages/bought.py:solve") != before


def test_lists_expand_and_labels_never_collide():
    grid = instance_entries(["planted-step(d=[2, 3], C=[1, inf])", "planted-step(d=2, C=1)"])
    assert [tuple(entry.spec.arguments.values()) for entry in grid] == [
        (d, C) for d in (2, 3) for C in (1, math.inf)
    ]
    twins = solver_entries([cm.solvers.APG(), cm.solvers.APG(restart=False), "apg"])
    assert [entry.label for entry in twins] == ["apg", "apg (2)", "apg (3)"]


def test_a_named_solver_runs_only_where_it_applies():
    assert len(keys([SMALL, "planted-step(d=2, pairs=9)"], ["newton", "pdhg", "scs"])) == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"instances": "step-XL"}, "unknown instance 'step-XL'"),
        ({"instances": "planted-step(d=2"}, "bracket is not closed"),
        ({"instances": "planted-step(d=print(1))"}, "not a plain value"),
        ({"instances": "planted-step(size=2)"}, "cannot build .*size"),
        ({"instances": []}, "no instances"),
        ({"solvers": ["newton", "nwton"]}, "unknown solver 'nwton'"),
        ({"solvers": "no_such_module:solve"}, "cannot load no_such_module:solve"),
        ({"solvers": "missing.py:solve"}, "there is no file"),
        ({"solvers": "apg(restart=False)"}, "name its settings class"),
        ({"seeds": 10**12}, "at most 100,000 runs"),
        ({"seeds": [-1]}, "a seed must be"),
        ({"max_time": 0}, "max_time must be positive"),
        ({"out": __file__}, "must be a folder"),
    ],
)
def test_a_bad_request_is_refused_before_anything_runs(arguments, cause, users_folder):
    with pytest.raises(ValueError, match=cause):
        cm.sweep(**{"instances": SMALL, "solvers": "newton", "out": "out"} | arguments)
    assert not list(users_folder.iterdir())
