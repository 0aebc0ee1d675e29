import json
import math
from pathlib import Path

import pytest

import cvxmetric as cm
from cvxmetric.solvers.solution import Record
from cvxmetric.validation.sweeps.rows import Row
from cvxmetric.validation.sweeps.store import read_rows, write_row

KEY = "0123456789abcdef" * 2
ROW = Row("größe", "s", 3, gap=math.inf, history=(Record(1, 0.1, 1 / 3, -math.inf, math.inf),))


def test_version_1_is_still_read():
    rows = {row.solver: row for row in read_rows(Path(__file__).with_name("rows-v1")).values()}
    solved, crashed = rows["newton"], rows["exits"]
    assert (solved.instance, solved.status) == ("planted-lasso(doublets=8)", "optimal")
    assert solved.objective == solved.history[-1].objective == pytest.approx(solved.optimum)
    assert solved.parameters == {"doublets": "8"}
    assert crashed.failed
    assert math.isnan(crashed.gap)


def test_version_2_is_still_read():
    (row,) = cm.load_sweep(Path(__file__).with_name("rows-v2")).rows
    assert (row.solver, row.every, row.status) == ("apg", 1, "iteration_limit")
    assert [point.iteration for point in row.trace] == list(range(6))
    assert min(point.objective for point in row.trace) == row.objective


def test_a_sweep_of_the_first_release_opens_with_its_report(tmp_path):
    results = cm.load_sweep(Path(__file__).with_name("rows-v1"))
    assert {row.solver for row in results.rows} == {"newton", "exits"}
    assert "1 of 2 runs solved" in results.to_html()
    for folder, cause in ((tmp_path, "holds no rows"), (tmp_path / "absent", "no folder")):
        with pytest.raises(ValueError, match=cause):
            cm.load_sweep(folder)


def test_version_1_of_the_order_says_which_row_is_the_latest(tmp_path):
    keys = [KEY, KEY[::-1]]
    for key in keys:
        write_row(tmp_path, key, ROW)
    for order in (keys, keys[::-1]):
        (tmp_path / "order.txt").write_text("cvxmetric-sweep-order 1\n{}\n{}\n".format(*order))
        assert list(read_rows(tmp_path)) == order


def test_a_row_comes_back_exactly_and_other_files_are_left(tmp_path):
    write_row(tmp_path, KEY, ROW)
    (tmp_path / f"{KEY} copy.json").write_text("a file manager's")
    (stored,) = read_rows(tmp_path).values()
    assert repr(stored) == repr(ROW)
    assert stored.history == ROW.history
    json.loads((tmp_path / f"{KEY}.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[]", "is damaged"),
        (lambda text: text.replace('"seed": 3', '"seed": 4'), "checksum does not match"),
        (lambda text: text.replace('"version": 3', '"version": 4'), "version 4 .* upgrade"),
    ],
)
def test_a_damaged_or_newer_row_is_named(spoil, cause, tmp_path):
    write_row(tmp_path, KEY, ROW)
    path = tmp_path / f"{KEY}.json"
    path.write_text(spoil(path.read_text()))
    with pytest.raises(ValueError, match=f"{KEY}.json.*{cause}"):
        read_rows(tmp_path)
