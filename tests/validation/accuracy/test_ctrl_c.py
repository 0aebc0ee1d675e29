import csv
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import cvxmetric as cm


@pytest.fixture
def interrupted_in_gmml(monkeypatch):
    def fit(self, X, y):
        raise KeyboardInterrupt

    monkeypatch.setattr(cm.GMML, "fit", fit)


def test_the_exception_carries_the_finished_rows(X, y, interrupted_in_gmml):
    with pytest.raises(KeyboardInterrupt) as caught:
        cm.evaluate([X], ["LDA", "GMML", "NCA"], y=y, splits=2, rivals=False)
    result = caught.value.evaluation
    assert [(row.method, len(row.scores())) for row in result.rows] == [("LDA", 2)]
    assert result.unfinished == (("GMML", None), ("NCA", None))
    assert "Interrupted: 1 of 3 rows had finished" in caught.value.__notes__[0]


@pytest.mark.slow
def test_the_command_prints_and_saves_them(command, tmp_path, interrupted_in_gmml):
    outputs = "--json --csv a.csv --latex a.tex --plots . --no-each-view --no-rivals --splits 2"
    code, out, _ = command("--method", "LDA,GMML", "--baseline", "GMML", *outputs.split())
    assert code == 130
    assert json.loads(out)["unfinished"] == [{"method": "GMML", "view": None}]
    assert "Interrupted" in (tmp_path / "a.tex").read_text()
    saved = (tmp_path / "a.csv").read_text()
    assert [line["method"] for line in csv.DictReader(saved.splitlines())] == ["LDA"]
    assert command("--method", "GMML", *outputs.split())[0] == 130
    assert (tmp_path / "a.csv").read_text() == saved  # nothing had finished


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="signals a process group")
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_real_ctrl_c(jobs):
    arguments = ["evaluate", "--method", "Euclidean,all", "--no-rivals", "--json", "--jobs", jobs]
    with subprocess.Popen(
        [sys.executable, "-c", "from cvxmetric.cli import main; main()", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.startswith("[1/"))
        os.killpg(process.pid, signal.SIGINT)
        out, _ = process.communicate(timeout=60)
    assert process.returncode == 130
    assert np.mean(json.loads(out)["rows"][0]["accuracy"]["1-NN"]["splits"]) > 0.95
