import json

import numpy as np
import pytest

ACCOUNT = """\
data: 12 samples, 3 classes, views X1 (2), X2 (3)
  labels: 'y'
  views: 'X1', 'X2'
  left out: 'fold' has a value per sample; if it holds the labels, pass labels='fold' \
(--labels fold)
"""
X = np.random.default_rng(0).normal(size=(12, 5))


@pytest.fixture
def save(run):
    def write(**changed):
        variables = {"X1": X[:, :2], "X2": X[:, 2:], "y": np.arange(12) % 3}
        np.savez("data.npz", **variables | {"fold": np.arange(12) // 6} | changed)

    write()
    return write


@pytest.mark.filterwarnings("error")
def test_describe_prints_only_the_account(run, save):
    assert run("describe data.npz") == (0, ACCOUNT, "")


def test_json_and_missing_views(run, save):
    save(X1=np.where(np.arange(12)[:, None] < 2, np.nan, X[:, :2]))
    status, out, err = run("describe data.npz --json")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "--missing-views" in err
    document = json.loads(run("describe data.npz --json --missing-views")[1])
    assert document["views"][0] == {"name": "X1", "width": 2, "sparse": False, "missing": 2}
    assert document["classes"][2] == {"label": 2, "samples": 4}
    assert document["read_as"] == {"y": "labels", "X1": "views", "X2": "views"}
    assert list(document["left_out"]) == ["fold"]


@pytest.mark.parametrize(
    "line",
    [
        "check data.npz --problem lasso --doublets 6 --solver newton --json",
        "export data.npz p.npz --problem step --d 2 --pairs 6 --json",
    ],
)
def test_other_commands_give_the_account_first(run, save, line):
    status, out, err = run(line)
    assert status == 0
    assert json.loads(out)
    assert err.startswith(ACCOUNT)
    assert err.count("'fold' has") == 1


def test_an_option_refused_after_the_reading_gives_one_line(run, save):
    status, out, err = run("export data.npz p.npz --problem step --alpha 2")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "alpha" in err


def test_a_long_account_is_cut_short_before_a_run(run, save):
    save(**{f"n{k}": k for k in range(30)})
    assert "'n29'" in run("describe data.npz")[1]
    err = run("export data.npz p.npz --problem step --d 2 --pairs 6")[2]
    assert "'n6', and 23 more is neither" in err
    assert "'fold'" in err
    assert "cvxmetric describe" in err
