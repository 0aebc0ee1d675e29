"""A proof as the JSON document that `proof/checker.py` reads."""

from __future__ import annotations

import json
import math
from itertools import groupby
from typing import Any

import numpy as np

from cvxmetric.proof import checker
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.data import given
from cvxmetric.solvers.exact.enclosure import Enclosure, Unbounded
from cvxmetric.solvers.exact.model import ExactModel
from cvxmetric.solvers.exact.work import is_plain


def paper_document(problem: Any, constants: str, enclosure: Enclosure) -> dict[str, Any]:
    """Version 1, which holds a plain M-step or group lasso by its own data."""
    point = enclosure.upper.witness
    return {
        "version": 1,
        "lower": _number(enclosure.lower.value),
        "upper": _number(enclosure.upper.value),
        "problem": _paper_problem(problem, constants),
        "point": point and {name: _numbers(part) for name, part in point._asdict().items()},
        "dual": _numbers(enclosure.lower.witness),
    }


def conic_document(model: ExactModel, enclosure: Enclosure) -> dict[str, Any]:
    """Version 2, which holds any conic form."""
    lower, upper = enclosure.lower.value, enclosure.upper.value
    if model.conic.maximised:
        lower, upper = -upper, -lower
    point, ray = enclosure.upper.witness, None
    if isinstance(point, Unbounded):
        point, ray = point
    vectors = {"point": point, "ray": ray, "dual": enclosure.lower.witness}
    return {
        "version": 2,
        "lower": _number(lower),
        "upper": _number(upper),
        "problem": _conic_problem(model),
        **{name: None if v is None else [*map(str, v)] for name, v in vectors.items()},
    }


def is_about(document: dict[str, Any], problem: Any) -> bool:
    """Whether a checked document holds just the data that a proof of this problem would."""
    held = document["problem"]
    if document["version"] == 2:
        return held == _conic_problem(ExactModel(problem, held["constants"]))
    return is_plain(problem) and any(
        held == _paper_problem(problem, constants) for constants in ("float", "written")
    )


def document_text(document: dict[str, Any], name: str) -> str:
    """One line for each top-level key, with the claim first, so that `head` shows it."""
    items = {"format": "cvxmetric-proof", **document}.items()
    lines = (f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in items)
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if len(text) > checker.MOST_BYTES or sum(map(text.count, ",[{")) > checker.MOST_VALUES:
        raise ValueError(
            f"the proof of {name} is past the limit of a proof file: "
            f"{checker.MOST_BYTES:,} bytes or {checker.MOST_VALUES:,} values"
        )
    return text


def _number(value: Any) -> str:
    """FLINT prints integers of any length, which Python does not."""
    is_infinite = isinstance(value, float) and math.isinf(value)
    return str(float(value) if is_infinite else exact.rational(value))


def _numbers(values: Any) -> Any:
    return np.frompyfunc(_number, 1, 1)(values).tolist()


def _paper_problem(problem: Any, constants: str) -> dict[str, Any]:
    def data(name: str) -> Any:
        return given(problem, name, constants)

    if problem.pairs is None:
        held: dict[str, Any] = {"kernels": [_numbers(K) for K in data("kernels")]}
    else:  # only the rows that some pair uses, in their order
        used, ends = np.unique(problem.pairs, return_inverse=True)
        views = [_numbers(X[used]) for X in data("views")]
        held = {"views": views, "pairs": ends.reshape(-1, 2).tolist()}
    if hasattr(problem, "lam"):
        return {"kind": "GroupLasso", "lam": _number(data("lam")), "z": _numbers(data("z")), **held}
    settings = {name: _number(data(name)) for name in ("mu", "beta", "C", "alpha")}
    return {"kind": "MetricStep", **settings, **held, "labels": problem.labels.astype(int).tolist()}


def _conic_problem(model: ExactModel) -> dict[str, Any]:
    form, sign = model.form, -1 if model.conic.maximised else 1
    cones: list[list[Any]] = []
    for cone, alike in groupby(form.cones):
        count = len(list(alike))
        if cone.kind in ("zero", "nonnegative"):
            cones.append([cone.kind, count])
        else:
            exponent = [] if cone.alpha is None else [str(cone.alpha)]
            cones += [[cone.kind, cone.size, *exponent]] * count
    return {
        "kind": "Conic",
        "goal": "maximum" if model.conic.maximised else "minimum",
        "constants": model.constants,
        "cost": [str(sign * entry) for entry in form.cost],
        "offset": str(sign * form.offset),
        "cones": cones,
        "A": [[i, k, str(row[k])] for i, row in enumerate(form.A) for k in sorted(row)],
        "b": [str(entry) for entry in form.b],
    }
