"""Programs and files of each release keep working. Never edit or remake the samples."""

import json
import pickle
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import release_record
from numpy.testing import assert_allclose
from sklearn.base import clone

import cvxmetric as cm
from cvxmetric.cli import main

SAMPLES = Path(__file__).parent / "samples"
RELEASES = {
    commit: json.loads((SAMPLES / commit / "surface.json").read_text())
    for commit in ("c71c7f6", "68b6794")
}
FILES = SAMPLES / "68b6794" / "files"
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def each(part):
    return [(commit, name) for commit, surface in RELEASES.items() for name in surface[part]]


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


@pytest.mark.parametrize(("commit", "name"), each("names"))
def test_every_name_parameter_and_default_remains(names, commit, name):
    old, new = RELEASES[commit]["names"][name], names[name]
    assert not list(broken_calls(old.get("parameters", []), new.get("parameters", [])))
    for member, parameters in old.get("members", {}).items():
        assert not list(broken_calls(parameters, new["members"][member])), member


@pytest.mark.parametrize(("commit", "command"), each("flags"))
def test_every_flag_and_its_default_remains(commit, command):
    old, new = RELEASES[commit]["flags"][command], release_record.flags()[command]
    assert new["arguments"][: len(old["arguments"])] == old["arguments"]
    assert old["options"].items() <= new["options"].items()


@pytest.mark.slow
def test_every_json_key_and_exit_status_remains():
    outcomes = release_record.outcomes()
    assert {outcome["status"] for outcome in outcomes.values()} == {0, 1, 2}
    for commit, command in each("outcomes"):
        old = RELEASES[commit]["outcomes"][command]
        assert outcomes[command]["status"] == old["status"], command
        assert set(old["keys"]) <= set(outcomes[command]["keys"]), command


@pytest.mark.parametrize(("commit", "method"), each("fitted"))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:.*too few samples")
def test_a_pickled_estimator_opens_whole_and_transforms_as_it_did(commit, method):
    model = pickle.loads((SAMPLES / commit / f"{method}.pickle").read_bytes())
    (X, y), stored = release_record.samples(), np.load(SAMPLES / commit / "transformed.npz")
    assert_allclose(model.transform(X), stored[method], rtol=1e-12, atol=1e-13)
    objective = model.problem_.objective(model.solution_.x)
    assert objective == pytest.approx(stored[f"{method} objective"], rel=1e-9)
    assert len(model.metrics_) == len(model.factors_)
    assert_allclose(pickle.loads(pickle.dumps(model)).transform(X), model.transform(X))
    for fitted in (model, clone(model).fit(X[:12], y[:12])):
        assert [
            name for name in RELEASES[commit]["fitted"][method] if not hasattr(fitted, name)
        ] == []


@pytest.mark.parametrize("module", (SAMPLES / "c71c7f6/modules.txt").read_text().split())
def test_the_modules_of_problems_and_estimators_still_import(module):
    assert import_module(module).__name__ == module


@pytest.mark.parametrize("suffix", ["npz", "mat"])
@pytest.mark.parametrize("name", sorted(path.stem for path in FILES.glob("*.mat")))
def test_a_stored_problem_still_certifies_its_stored_solution(name, suffix):
    problem = cm.load_problem(FILES / f"{name}.{suffix}")
    solution = cm.load_solution(FILES / f"{name}-solution.npz")
    certificate = cm.certify(problem, solution.x, solution.dual)
    assert solution.status == "optimal"
    assert certificate.within(1e-6)
    assert certificate.value == pytest.approx(solution.value, rel=1e-10)


@pytest.mark.parametrize("name", release_record.conic_models())
def test_a_stored_solution_is_still_an_answer_to_its_cvxpy_model(name):
    solution = cm.load_solution(FILES / f"{name}-solution.npz")
    assert cm.certify(release_record.conic_models()[name], solution.x, solution.dual).within(1e-6)


@pytest.mark.parametrize("method", RELEASES["68b6794"]["fitted"])
def test_a_saved_model_transforms_as_it_did(method):
    model = cm.load_model(FILES / f"{method}-model.npz")
    stored = np.load(SAMPLES / "68b6794" / "transformed.npz")[method]
    assert_allclose(model.transform(release_record.samples()[0]), stored, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("name", ["step", "lasso"])
def test_a_proof_file_still_passes(name, capsys):
    with pytest.raises(SystemExit) as end:
        main(["verify", str(FILES / f"{name}-proof.json"), "--json"])
    assert not end.value.code
    assert json.loads(capsys.readouterr().out)["passed"]


def test_a_sweep_still_opens():
    rows = cm.load_sweep(FILES / "sweep").rows
    assert [(row.solver, row.solved) for row in rows] == [("newton", True), ("apg", True)]
