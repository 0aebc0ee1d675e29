"""A slice of the tests, with every dependency at the oldest version that pyproject.toml allows."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
# Between them these use every dependency, and each conic backend's proof of infeasibility.
SLICE = [
    "tests/api/test_bench_command.py",
    "tests/api/test_exchange_commands.py",
    "tests/datasets",
    "tests/estimators/test_mtsrml.py",
    "tests/formulations/test_method_problems.py",
    "tests/release",
    "tests/solvers/hinge/test_step_solvers.py",
    "tests/solvers/test_references.py",
    "tests/validation/accuracy/test_unusual_data.py",
    "tests/validation/sweeps/test_report.py",
]


def pinned():
    return [line.replace(">=", "==") for line in PROJECT["project"]["dependencies"]]


def test_every_dependency_has_a_floor():
    assert all(re.match(r"[\w-]+==\d", line) for line in pinned())


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest versions have no wheels for it")
def test_a_slice_passes_at_the_floors(tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def python(*arguments):
        command = [tmp_path / "env" / "bin" / "python", "-m", *arguments]
        ended = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stdout[-6000:] + ended.stderr[-2000:]

    # A build in the checkout would disturb its editable install.
    source = tmp_path / "source"
    for folder in PROJECT["tool"]["setuptools"]["package-dir"].values():
        shutil.copytree(ROOT / folder, source / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    venv.create(tmp_path / "env", with_pip=True)
    try:
        python("pip", "install", "--no-compile", source, "pytest", "hypothesis", *pinned())
        python("pytest", "-q", "-m", "not slow", "-p", "no:cacheprovider", *SLICE)
    finally:
        shutil.rmtree(tmp_path / "env")  # pytest would keep its half a gigabyte
