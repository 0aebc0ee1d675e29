"""An estimator's parameters as JSON. Reading builds only plain values and our own solvers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from cvxmetric import solvers

SPANS = {"slice": slice, "range": range}


def encoded(value: Any) -> Any:
    """A value that `json` can write; TypeError if there is none. Objects have one key, a tag."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, slice | range):
        return {type(value).__name__: encoded([value.start, value.stop, value.step])}
    if isinstance(value, Mapping):
        return {"dict": [[encoded(key), encoded(part)] for key, part in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": encoded(list(value))}
    if isinstance(value, list):
        return [encoded(part) for part in value]
    if hasattr(value, "tolist"):
        return encoded(value.tolist())
    if is_dataclass(value) and _solver_class(type(value).__name__) is type(value):
        settings = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
        return {"solver": [type(value).__name__, encoded(settings)]}
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def decoded(stored: Any) -> Any:
    """The inverse of `encoded`, except that an array comes back as a list."""
    if isinstance(stored, list):
        return [decoded(part) for part in stored]
    if not isinstance(stored, dict):
        return stored
    ((tag, content),) = stored.items()
    parts = decoded(content)
    if tag == "solver":
        return _solver_class(parts[0])(**parts[1])
    return SPANS[tag](*parts) if tag in SPANS else {"dict": dict, "tuple": tuple}[tag](parts)


def _solver_class(name: str) -> Any:
    kind = getattr(solvers, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, solvers.Solver) else None
