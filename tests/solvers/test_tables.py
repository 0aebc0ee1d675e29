import json
import math

import numpy as np

from cvxmetric.solvers import tables


def test_columns_align_as_asked_and_missing_values_are_dashes():
    text = tables.plain_text(
        ["name", "n", "note"], [["a", 100, None], ["b\n", math.nan, "x"]], "<>"
    )
    assert text.splitlines() == ["name    n  note", "a     100  -", "b       -  x"]


def test_json_holds_no_nan_at_any_depth():
    document = {"a": [{"b": (np.float64("nan"), -math.inf, 0.1)}], "c": True}
    assert json.loads(tables.json_text(document)) == {"a": [{"b": [None, None, 0.1]}], "c": True}
