"""A proof as the JSON document that `solvers/exact/checker.py` reads."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.proof import checker
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.enclosure import Enclosure

VERSION = 1


def document_text(problem: MetricStep | GroupLasso, enclosure: Enclosure) -> str:
    """One line for each top-level key, with the claim first, so that `head` shows it."""
    point = enclosure.upper.witness
    document = {
        "format": "cvxmetric-proof",
        "version": VERSION,
        "lower": _number(enclosure.lower.value),
        "upper": _number(enclosure.upper.value),
        "problem": _step(problem) if isinstance(problem, MetricStep) else _lasso(problem),
        "point": point and {name: _numbers(part) for name, part in point._asdict().items()},
        "dual": _numbers(enclosure.lower.witness),
    }
    lines = (f'"{key}":{json.dumps(v, separators=(",", ":"))}' for key, v in document.items())
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if len(text) > checker.MOST_BYTES or sum(map(text.count, ",[{")) > checker.MOST_VALUES:
        raise ValueError(
            f"the proof of {problem!r} is past the limit of a proof file: "
            f"{checker.MOST_BYTES:,} bytes or {checker.MOST_VALUES:,} values"
        )
    return text


def _number(value: Any) -> str:
    """FLINT prints integers of any length, which Python does not."""
    return "inf" if isinstance(value, float) and math.isinf(value) else str(exact.rational(value))


def _numbers(values: Any) -> Any:
    return np.frompyfunc(_number, 1, 1)(values).tolist()


def _samples(views: Any, pairs: Any) -> dict[str, Any]:
    """Only the rows that some pair uses, in their order."""
    used, ends = np.unique(pairs, return_inverse=True)
    return {"views": [_numbers(X[used]) for X in views], "pairs": ends.reshape(-1, 2).tolist()}


def _step(step: MetricStep) -> dict[str, Any]:
    settings = {name: _number(getattr(step, name)) for name in ("mu", "beta", "C", "alpha")}
    data = _samples(step.views, step.pairs) | {"labels": step.labels.astype(int).tolist()}
    return {"kind": "MetricStep", **settings, **data}


def _lasso(lasso: GroupLasso) -> dict[str, Any]:
    if lasso.kernels is None:
        data = _samples(lasso.views, lasso.pairs)
    else:
        data = {"kernels": [_numbers(K) for K in lasso.kernels]}
    return {"kind": "GroupLasso", "lam": _number(lasso.lam), "z": _numbers(lasso.z), **data}
