"""Nested values as flat variables, and the layout from which they are put together again.

A layout is JSON. It is null for None, "str", "float", "complex", "int" or "bool", a type and a
number of axes such as "float64:2" for an array, or an object whose "type" is "dict", "list" or
"tuple". That has the layouts of its "parts", or one for "each" of them if they are numbers or
arrays of one sort.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxmetric.datasets.limits import DEEPEST_NESTING

SCALARS = {"bool": "bool", "int": "int64", "float": "float64", "complex": "complex128"}
ARRAY_SORT = r"(bool|u?int(?:8|16|32|64)|float(?:16|32|64)|complex128|str):(\d\d?)"
SEQUENCES = {"list": list, "tuple": tuple}
HEADER = ("format", "version", "kind", "cvxmetric_version", "cvxmetric_layout", "cvxmetric_module")
RESERVED = (*HEADER, "file", "allow_pickle")  # the last two are keywords of `numpy.savez`


@dataclass(frozen=True)
class Variables:
    """The variables of one file. MATLAB's are doubles with two axes, and count rows from 1."""

    matlab: bool
    stored: dict[str, Any] = field(default_factory=dict)

    def put(self, name: str, value: Any, depth: int = 0) -> Any:
        """Store a value under this name and names that extend it. Return its layout."""
        if depth > DEEPEST_NESTING:
            raise ValueError(f"{name} nests more than {DEEPEST_NESTING} deep")
        if value is None:
            return None
        if isinstance(value, Mapping):
            if not all(isinstance(key, str) for key in value):
                raise ValueError(f"the keys of {name} must be text")
            parts = {key: self.put(_part(name, key), value[key], depth + 1) for key in value}
            return {"type": "dict", "parts": parts}
        if not isinstance(value, list | tuple):
            sort = _sort(name, value)
            self._add(name, self._converted(name, value))
            return sort
        form = "list" if isinstance(value, list) else "tuple"
        nests = any(
            part is None or isinstance(part, Mapping | list | tuple | str) for part in value
        )
        sorts = set() if nests else {_sort(f"{name}_{k}", part) for k, part in enumerate(value)}
        each = sorts.pop() if len(sorts) == 1 else None
        if each in SCALARS:
            self.put(name, np.array(value))
        elif each and self.matlab:
            self._add(name, np.fromiter((self._converted(name, v) for v in value), dtype=object))
        else:
            self.put(f"n_{name}", len(value))
            listed = [self.put(f"{name}_{k}", part, depth + 1) for k, part in enumerate(value)]
        return {"type": form, "each": each} if each else {"type": form, "parts": listed}

    def take(self, name: str, layout: Any) -> Any:
        """The inverse of `put`."""
        match layout:
            case None:
                return None
            case "str":
                return str(self._single(name, "U", "text"))
            case str() if layout in SCALARS:
                number = np.asarray(self._single(name, "biufc", "one number"))
                return self._restored(name, number, f"{SCALARS[layout]}:0").item()
            case str():
                return self._restored(name, self._get(name), layout)
            case {"type": "dict", "parts": dict(parts)}:
                return {key: self.take(_part(name, key), part) for key, part in parts.items()}
            case {"type": "list" | "tuple" as form, "parts": list(parts)}:
                return SEQUENCES[form](self.take(f"{name}_{k}", p) for k, p in enumerate(parts))
            case {"type": "list" | "tuple" as form, "each": str(each)} if each in SCALARS:
                return SEQUENCES[form](self.take(name, f"{SCALARS[each]}:1").tolist())
            case {"type": "list" | "tuple" as form, "each": str(each)}:
                cell = self.stored.get(self._spelt(name))
                if isinstance(cell, list):
                    return SEQUENCES[form](self._restored(name, part, each) for part in cell)
                count = self.take(f"n_{name}", "int")
                return SEQUENCES[form](self.take(f"{name}_{k}", each) for k in range(count))
        raise ValueError(f"damaged: the layout of {name!r} makes no sense")

    def _spelt(self, name: str) -> str:
        if self.matlab:  # its names are ASCII letters, digits and underscores, a letter first
            name = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", name, flags=re.ASCII))
        return f"{name}_" if name in RESERVED else name

    def _add(self, name: str, value: Any) -> None:
        if (spelt := self._spelt(name)) in self.stored:
            raise ValueError(f"two values would both be stored as {spelt!r}: rename one")
        self.stored[spelt] = value

    def _get(self, name: str) -> Any:
        if self._spelt(name) not in self.stored:
            raise ValueError(f"damaged: {name!r} is missing")
        return self.stored[self._spelt(name)]

    def _single(self, name: str, kinds: str, what: str) -> Any:
        return single(self._get(name), name, kinds, what)

    def _converted(self, name: str, value: Any) -> Any:
        if not self.matlab:
            return str(value) if isinstance(value, str) else value
        if isinstance(value, str) and value == value.rstrip():
            return str(value)
        array = np.asarray(value)
        if array.dtype.kind in "Uc" or (array.dtype.kind in "iu" and (abs(array) >= 2**53).any()):
            raise ValueError(f"a .mat file cannot hold {name} exactly: use .npz")
        # MATLAB's integer types round every result that they touch.
        return array.astype(np.float64) + 1 if _holds_rows(array) else array.astype(np.float64)

    def _restored(self, name: str, value: Any, sort: str) -> NDArray[Any]:
        found = re.fullmatch(ARRAY_SORT, sort)
        kinds = {"str": "U", "com": "biufc"}.get(sort[:3], "biuf")
        if not (found and isinstance(value, np.ndarray) and value.dtype.kind in kinds):
            raise ValueError(f"damaged: {name!r} is not an array of {sort.partition(':')[0]}")
        like = np.empty((0,) * int(found[2]), dtype=found[1])
        if self.matlab:
            if like.ndim < 2:
                value = value.reshape((-1,) * like.ndim)
            value = value.reshape(value.shape + (1,) * (like.ndim - value.ndim))
            value = value - 1.0 if _holds_rows(like) else value
        with np.errstate(invalid="ignore"):
            restored = value.astype(found[1], order="C", copy=False)
        if like.dtype.kind in "biu" and (restored != value).any():
            raise ValueError(f"damaged: {name!r} is not a whole number, or holds one that is not")
        return restored


def single(value: Any, name: str, kinds: str, what: str) -> Any:
    """The one number or text in a variable, which must be of one of NumPy's `kinds`."""
    if isinstance(value, str | np.ndarray):
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in kinds:
            return array.item()
    raise ValueError(f"damaged: {name!r} is not {what}")


def _part(name: str, key: str) -> str:
    return f"{name}_{key}" if name else key


def _holds_rows(array: NDArray[Any]) -> bool:
    return array.ndim == 2 and array.dtype.kind in "iu"


def _sort(name: str, value: Any) -> str:
    if isinstance(value, str):
        return "str"
    array = np.asarray(value)
    is_real = array.dtype.kind in "biuf" and array.itemsize <= 8
    if not (is_real or array.dtype == np.complex128 or array.dtype.kind == "U"):
        held = f"an array of {array.dtype}" if array is value else f"a {type(value).__name__}"
        raise ValueError(
            f"{name} is {held}: only numbers, text, dense arrays, and lists, tuples and "
            "dicts of them can be stored"
        )
    if isinstance(value, np.ndarray) or array.ndim:
        return f"{'str' if array.dtype.kind == 'U' else array.dtype.name}:{array.ndim}"
    return {"b": "bool", "f": "float", "c": "complex"}.get(array.dtype.kind, "int")
