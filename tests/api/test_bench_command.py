import json
import sys

import pytest

from cvxmetric.cli import main

SETTINGS = """\
instances = ["planted-lasso(doublets=6)"]
seeds = [4, 7]
max-time = 300
out = "results"

[solvers]
"größe" = "newton"
"noisy" = "noisy_solver:solve"
"""


@pytest.fixture
def bench(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(["bench", *arguments])
        return ending.value.code, *capfd.readouterr()

    return run


@pytest.mark.slow
def test_a_file_as_windows_saves_it_with_flags_on_top(bench, tmp_path):
    study = tmp_path / "study"
    study.mkdir()
    (study / "race.toml").write_text(SETTINGS, encoding="utf-8-sig", newline="\r\n")
    (study / "noisy_solver.py").write_text("print('hello')\ndef solve(p): print('bye'); 1 / 0\n")

    status, output, _ = bench("study/race.toml", "--json", "--tol", "1e-4", "--figures", "svg")
    rows = [(r["solver"], r["seed"], r["tol"], r["status"]) for r in json.loads(output)["rows"]]
    assert status == 1
    assert rows == [
        (solver, seed, 1e-4, ending)
        for solver, ending in (("größe", "optimal"), ("noisy", "error"))
        for seed in (4, 7)
    ]
    written = {path.name for path in (study / "results").iterdir()}
    assert written == {"rows", "results.csv", "verdicts.tex", "report.html", "figures"}


@pytest.mark.parametrize(
    ("settings", "flags", "cause"),
    [
        ("", ["--seeds", "many"], "--seeds takes a count"),
        ("", ["--figures", "jpg"], "figures must be pdf, svg or png"),
        ("", ["--instances", "planted-step(d=2, pairs=[5, 6]),nope"], "unknown instance 'nope'"),
        ("", ["--jobs", "2", "--scheduler", "unused"], "jobs or scheduler, not both"),
        ("solver = 'apg'", [], "unknown or repeated key 'solver'"),
        ("tol = '1e-6'", [], "tol must be a number"),
        ("[solvers]\na = 'apg'\nseeds = 3", [], "settings go above the first"),
        ("seeds = ", [], "not a TOML file"),
    ],
)
def test_bad_input_is_one_line_and_status_2(settings, flags, cause, bench, tmp_path):
    (tmp_path / "race.toml").write_text(settings)
    status, output, errors = bench("race.toml", *flags)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert cause in errors
