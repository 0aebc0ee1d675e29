"""Fitted estimators as .npz files, without pickle or training data. See docs/estimators.md."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from cvxmetric import solvers
from cvxmetric.datasets.limits import about, parsing
from cvxmetric.estimators.comparison.mke import KernelFeatures
from cvxmetric.estimators.methods import METHODS, method_class
from cvxmetric.estimators.missing import ViewImputer
from cvxmetric.estimators.pair_classifier import PairClassifier
from cvxmetric.estimators.scaling import ViewScaling
from cvxmetric.estimators.training import Block
from cvxmetric.estimators.views import Layout
from cvxmetric.validation.exchange.archive import Archive, write_archive
from cvxmetric.validation.files import PathLike

KIND = "Model"
SPANS = {"slice": slice, "range": range}
VERSION = 2  # raise it when what is stored changes, and keep reading the older ones
# Plain numbers and arrays, stored under their own names by the methods that have them.
ATTRIBUTES = (
    *("factors_", "n_features_in_", "n_iter_", "view_importances_", "view_weights_"),
    *("bias_", "step_gap_", "_spans_"),
    *("metric_objective_", "shared_metric_", "projections_", "_from_classes_"),  # from version 2
)


def save_model(model: BaseEstimator, path: PathLike) -> None:
    """Write a fitted estimator or `PairClassifier`. A failure leaves `path` as it was."""
    path = Path(path)
    verifier = None
    if path.suffix.lower() != ".npz":
        raise ValueError(f"cannot write {path}: a model is saved as .npz")
    if type(model) is PairClassifier:
        check_is_fitted(model)
        verifier = {
            "threshold": float(model.threshold_),
            "classes": np.array(model.classes_.tolist()),
        }
        model = model.estimator_
        model = model.estimator if isinstance(model, FrozenEstimator) else model
    method = type(model).__name__
    if method not in METHODS or type(model) is not method_class(method):
        raise ValueError(
            f"cannot save a {method}: the models that can be saved are the thirteen estimators "
            "and PairClassifier, without subclasses or pipelines"
        )
    check_is_fitted(model)
    description = {
        "method": method,
        "parameters": _parameters(model),
        "layout": asdict(model._layout_),
        "feature_names": list(getattr(model, "feature_names_in_", ())),
        "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
    }
    imputer = model._imputer_
    values = {
        "model_version": VERSION,
        "description": json.dumps(description),
        "fitted": {
            name.strip("_"): getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)
        },
        "scalings": [vars(scaling) for scaling in model.scalings_],
        "kernels": [block.feature_map and vars(block.feature_map) for block in model._blocks_],
        "imputer": imputer and {"axes": imputer.axes, "precision": imputer.precision},
        "verifier": verifier,
    }
    write_archive(path, KIND, values)


def load_model(path: PathLike) -> Any:
    """Read a model that `save` wrote. Nothing is unpickled, so any file is safe to open.

    Parameters
    ----------
    path : str or path
        An .npz file.

    Returns
    -------
    estimator
        Fitted, with the saved parameters. It has no `problem_`, `solution_` or pairs.
    """
    path = Path(path)
    with about(path):
        archive = Archive.read(path)
        if archive.kind != KIND or archive.module:
            raise ValueError(f"it holds a {archive.kind}, not a model")
        values = archive.values()
        version = values.get("model_version")
        if isinstance(version, int) and version > VERSION:
            raise ValueError(
                f"its model version is {version}, and this cvxmetric reads versions up to "
                f"{VERSION}: upgrade cvxmetric"
            )
        with parsing("a model"):
            if version not in range(1, VERSION + 1):
                raise ValueError(f"there is no model version {version}")
            model = _estimator(values)
            return model if values["verifier"] is None else _verifier(model, **values["verifier"])


def _parameters(model: BaseEstimator) -> dict[str, Any]:
    stored = {}
    for name, value in model.get_params(deep=False).items():
        try:
            stored[name] = _encoded(value)
        except TypeError as error:
            warnings.warn(
                f"{name} is saved as its default, since {error}. Only a new fit will notice",
                stacklevel=4,
            )
    return stored


def _estimator(values: dict[str, Any]) -> Any:
    description = json.loads(values["description"])
    parameters = {name: _decoded(value) for name, value in description["parameters"].items()}
    model: Any = method_class(description["method"])(**parameters)
    for name in ATTRIBUTES:
        if name.strip("_") in values["fitted"]:
            setattr(model, name, values["fitted"][name.strip("_")])
    if description["feature_names"]:
        model.feature_names_in_ = np.array(description["feature_names"], dtype=object)
    model._layout_ = Layout(**description["layout"])
    model.widths_ = list(model._layout_.widths)
    model.scalings_ = scalings = [ViewScaling(**scaling) for scaling in values["scalings"]]
    model._imputer_ = values["imputer"] and ViewImputer(scalings, **values["imputer"])
    model._blocks_ = [
        Block(group, tuple(scalings[k] for k in group), kernel and KernelFeatures(**kernel))
        for group, kernel in zip(model._groups(len(scalings)), values["kernels"], strict=True)
    ]
    _try_out(model)
    if description["output"] not in (None, "default", "pandas", "polars"):
        raise ValueError(f"there is no output {description['output']!r}")
    return model.set_output(transform=description["output"])


def _try_out(model: Any) -> None:
    """Map one sample, so that arrays which do not fit together are noticed now."""
    layout = model._layout_
    width = model.n_features_in_
    views = model._side_by_side(np.broadcast_to(1.0, (1, width))).views
    parts = zip(views, model.scalings_, layout.widths, layout.names, layout.headings, strict=True)
    shapes = ({view[0].shape, s.centre.shape, s.scale.shape, (w,)} for view, s, w, *_ in parts)
    if any(len(shape) > 1 for shape in shapes) or not (
        layout.positions or sum(layout.widths) == width
    ):
        raise ValueError("its scalings do not match its views")
    if model._imputer_:
        views = model._imputer_.completed([np.nan * views[0], *views[1:]])
    point = model._embed(views)
    if not np.isfinite(point).all():
        raise ValueError("it holds NaN or infinity")
    if point.shape != (1, sum(model._output_widths())):
        raise ValueError("its factors are not matrices")
    if hasattr(model, "projections_"):
        M = model.shared_metric_
        for P, factor in zip(model.projections_, model.factors_, strict=True):
            if not np.isclose(np.vdot(P, M @ P), np.vdot(factor, factor)):
                raise ValueError("its projections do not give its metrics")


def _verifier(model: Any, threshold: float, classes: Any) -> PairClassifier:
    if not np.isfinite(threshold):
        raise ValueError("its threshold is not finite")
    verifier = PairClassifier(type(model)(**model.get_params(deep=False)))
    verifier.estimator_ = model
    verifier.n_features_in_ = model.n_features_in_
    verifier.threshold_ = float(threshold)
    verifier.classes_ = classes.reshape(2)
    return verifier


# Parameters as JSON. Reading builds only plain values and our own solvers.


def _encoded(value: Any) -> Any:
    """A value that `json` can write; TypeError if there is none. Objects have one key, a tag."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, slice | range):
        return {type(value).__name__: _encoded([value.start, value.stop, value.step])}
    if isinstance(value, Mapping):
        return {"dict": [[_encoded(key), _encoded(part)] for key, part in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": _encoded(list(value))}
    if isinstance(value, list):
        return [_encoded(part) for part in value]
    if hasattr(value, "tolist"):
        return _encoded(value.tolist())
    if is_dataclass(value) and _solver_class(type(value).__name__) is type(value):
        settings = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
        return {"solver": [type(value).__name__, _encoded(settings)]}
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def _decoded(stored: Any) -> Any:
    """The inverse of `_encoded`, except that an array comes back as a list."""
    if isinstance(stored, list):
        return [_decoded(part) for part in stored]
    if not isinstance(stored, dict):
        return stored
    ((tag, content),) = stored.items()
    parts = _decoded(content)
    if tag == "solver":
        return _solver_class(parts[0])(**parts[1])
    return SPANS[tag](*parts) if tag in SPANS else {"dict": dict, "tuple": tuple}[tag](parts)


def _solver_class(name: str) -> Any:
    kind = getattr(solvers, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, solvers.Solver) else None
