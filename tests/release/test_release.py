"""Programs and files of release c71c7f6 keep working. Never edit or remake the samples."""

import json
import pickle
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import release_record
from numpy.testing import assert_allclose
from sklearn.base import clone

SAMPLES = Path(__file__).parent / "samples"
RELEASED = json.loads((SAMPLES / "surface.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def broken_calls(old, new):
    """How a call written for the `old` parameters would act differently on the `new`."""
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        if name not in now:
            yield f"{name} is gone"
        elif kind in POSITIONAL and now[name][:2] != (place, kind):
            yield f"{name} has moved"
        elif default is not None and now[name][2] != default:
            yield f"{name} has another default"
    for name, kind, default in new:
        if default is None and "VAR" not in kind and name not in [p[0] for p in old]:
            yield f"{name} is newly required"


def test_the_comparison_notices_each_kind_of_break():
    a, b = ["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]
    assert not list(broken_calls([a], [a, b]))
    for new in ([a], [b, a], [a, [*b[:2], "2"]], [a, b, ["c", "KEYWORD_ONLY", None]]):
        assert list(broken_calls([a, b], new))


@pytest.fixture(scope="module")
def names():
    return release_record.names()


@pytest.mark.parametrize("name", RELEASED["names"])
def test_every_name_parameter_and_default_remains(names, name):
    old, new = RELEASED["names"][name], names[name]
    assert not list(broken_calls(old.get("parameters", []), new.get("parameters", [])))
    for member, parameters in old.get("members", {}).items():
        assert not list(broken_calls(parameters, new["members"][member])), member


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_and_its_default_remains(command):
    old, new = RELEASED["flags"][command], release_record.flags()[command]
    assert new["arguments"][: len(old["arguments"])] == old["arguments"]
    assert old["options"].items() <= new["options"].items()


@pytest.mark.slow
def test_every_json_key_and_exit_status_remains():
    outcomes = release_record.outcomes()
    assert {old["status"] for old in RELEASED["outcomes"].values()} == {0, 1, 2}
    for command, old in RELEASED["outcomes"].items():
        assert outcomes[command]["status"] == old["status"], command
        assert set(old["keys"]) <= set(outcomes[command]["keys"]), command


@pytest.mark.parametrize("method", RELEASED["fitted"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:.*too few samples")
def test_a_pickled_estimator_opens_whole_and_transforms_as_it_did(method):
    model = pickle.loads((SAMPLES / f"{method}.pickle").read_bytes())
    (X, y), stored = release_record.samples(), np.load(SAMPLES / "transformed.npz")
    assert_allclose(model.transform(X), stored[method], rtol=1e-12, atol=1e-13)
    objective = model.problem_.objective(model.solution_.x)
    assert objective == pytest.approx(stored[f"{method} objective"], rel=1e-9)
    assert len(model.metrics_) == len(model.factors_)
    assert_allclose(pickle.loads(pickle.dumps(model)).transform(X), model.transform(X))
    for fitted in (model, clone(model).fit(X[:12], y[:12])):
        assert [name for name in RELEASED["fitted"][method] if not hasattr(fitted, name)] == []


@pytest.mark.parametrize("module", (SAMPLES / "modules.txt").read_text().split())
def test_the_modules_of_problems_and_estimators_still_import(module):
    assert import_module(module).__name__ == module
