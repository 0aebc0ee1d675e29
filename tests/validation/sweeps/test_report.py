import base64
import io
import json
import math
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest

from cvxmetric.solvers.solution import Record
from cvxmetric.validation.sweeps.results import Results
from cvxmetric.validation.sweeps.rows import Row, environment
from cvxmetric.validation.sweeps.summary import Summary, ratios_to_fastest, size_series

AWKWARD = r"_<script>$\frac{$&100%"


def row(solver, n=10, seconds=1.0, seed=0, status="optimal", **changes):
    solved = status == "optimal"
    gap = 1e-7 if solved else 0.1
    values = {
        "solved": solved,
        "gap": gap,
        "seconds": seconds,
        "history": (Record(0, seconds / 9, 2, 0, 1), Record(9, seconds, 1, 1 - gap, gap)),
        "problem": "P",
        "family": "f",
        "parameters": {"n": str(n)},
        "tol": 1e-6,
        "environment": environment(),
    }
    return Row(f"f(n={n})", solver, seed, status, **values | changes)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def results():
    broken = Row("f(n=20)", "=1+1", 0, "error", message="<img src=x>", problem="P")
    return Results((row(AWKWARD), row(AWKWARD, 20, 4.0), row("=1+1", 10, 3.0), broken))


def test_profile_ratios_by_hand():
    rows = [row("a", 10, 1), row("b", 10, 4), row("a", 20, 1, status="stalled"), row("b", 20, 8)]
    rows.append(row("a", 30, status="time_limit"))
    assert ratios_to_fastest(rows) == {"a": [1, math.inf, math.inf], "b": [4, 1, math.inf]}


def test_a_quick_failure_does_not_lower_the_median_time():
    runs = [row("a", seconds=2), row("a", seconds=5), row("a", seconds=0.1, status="stalled")]
    verdict = Summary(runs)
    assert (verdict.seconds, verdict.gap, verdict.grade) == (5, 0.1, "short")
    assert verdict.status == "2 optimal, 1 stalled"


def test_growth_follows_a_parameter_or_else_the_unknowns():
    grid = [row("a", n, parameters={"n": str(n), "d": str(d)}) for n in (1, 2) for d in (3, 4)]
    found = [(series.title, series.axis, list(series.sizes)) for series in size_series(grid)]
    assert found[:2] == [("f(d=3)", "n", [1, 2]), ("f(d=4)", "n", [1, 2])]
    (series,) = size_series([row("a", n, parameters={}, unknowns=n * n) for n in (3, 5)])
    assert list(series.sizes) == [9, 25]


def test_the_report_is_self_contained_and_names_stay_text(results):
    page = Page(results.to_html())
    assert not page.tags & {"script", "link", "iframe"}
    assert {AWKWARD, "<img src=x>", environment()["numpy"]} <= set(page.texts)
    images = [address for address in page.addresses if not address.startswith("#")]
    assert len(images) == 4  # a profile, a growth and two instances
    for image in images:
        kind, _, content = image.partition(",")
        assert kind == "data:image/svg+xml;base64"
        drawing = ElementTree.fromstring(base64.b64decode(content))
        assert AWKWARD in {text.strip() for text in drawing.itertext()}


def test_tables_keep_names_as_text_and_record_the_conditions(results):
    table = pd.read_csv(io.StringIO(results.to_csv()))
    assert table["solver"].tolist() == [AWKWARD, AWKWARD, "'=1+1", "'=1+1"]
    assert {"seed", "cpu", "numpy", "cvxmetric"} <= set(table) == set(results.to_frame())
    latex = results.to_latex()
    assert r"\_\textless{}script\textgreater{}\$\textbackslash{}frac\{\$\&100\%" in latex
    assert f"% numpy: {environment()['numpy']}\n" in latex
    assert json.loads(json.dumps(results.to_dict(), allow_nan=False))["rows"][3]["gap"] is None


def test_a_sweep_in_which_nothing_worked_still_has_a_report(tmp_path):
    sizes = [{"family": "f", "parameters": {"n": n}, "problem": "../P"} for n in "12"]
    Results(tuple(Row(str(size), "a", 0, "hung", **size) for size in sizes)).save(tmp_path, "pdf")
    figures = {path.name: path.read_bytes()[:5] for path in (tmp_path / "figures").iterdir()}
    assert figures == {"profile-p.pdf": b"%PDF-", "growth-f-by-n.pdf": b"%PDF-"}
    assert "0 of 2 runs solved" in (tmp_path / "report.html").read_text(encoding="utf-8")
