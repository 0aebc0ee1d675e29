"""`help` tells all that an estimator takes and leaves."""

import inspect
import re

import pytest

import cvxmetric as cm


def entries(documented, section):
    """Name -> type line, for a numpydoc section."""
    text = inspect.getdoc(documented).partition(f"{section}\n{'-' * len(section)}\n")[2]
    found = re.findall(r"^(\w+) : (.*)\n    \S", re.split(r"\n\w+\n-{3,}", text)[0], re.MULTILINE)
    assert len(found) == len(dict(found))
    return dict(found)


def test_every_parameter_is_described_with_its_default(method):
    described, defaults = entries(method, "Parameters"), method().get_params()
    assert described.keys() == defaults.keys()
    for name, default in defaults.items():
        assert described[name].endswith(f", default={default!r}")


def test_the_attributes_are_those_of_a_fit(learner, method, X, y):
    model = learner().fit(X, y)
    described = entries(method, "Attributes").keys()
    assert {name for name in vars(model) if re.fullmatch("[a-z].*_", name)} <= described
    absent = {name for name in described if not hasattr(model, name)}
    assert absent <= {"triplets_"} | ({"components_"} if method is cm.MKE else set())


def test_the_pair_classifier_describes_itself():
    assert entries(cm.PairClassifier, "Parameters").keys() == {"estimator"}


@pytest.mark.parametrize("kind", [cm.HM3L, cm.MTSRML, cm.LMNN, cm.PairClassifier])
def test_every_method_of_ours_names_its_arguments(kind):
    for name, function in inspect.getmembers(kind, inspect.isroutine):
        if not name.startswith("_") and function.__module__.startswith("cvxmetric"):
            for argument in inspect.signature(function).parameters.keys() - {"self"}:
                assert re.search(rf"^\**(\w+, )*{argument}\b", inspect.getdoc(function), re.M), name
