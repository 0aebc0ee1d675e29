"""A model's own variables, as the first columns of its conic form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, as_floats
from cvxmetric.formulations.conic.form import as_indices
from cvxmetric.formulations.problem import Point
from cvxmetric.formulations.repairs import nearest_psd


@dataclass(frozen=True, eq=False)
class Variables:
    """A point is an array, or a dict of arrays by name if there are several variables."""

    columns: dict[str, Indices]  # in each variable's shape; -1 for an entry that is always zero
    definite: dict[str, int]  # +1 for those with the attribute PSD, -1 for NSD
    lower: Array  # by column, from attributes such as `nonneg` and `bounds`
    upper: Array

    def __len__(self) -> int:
        return len(self.lower)

    def point(self, entries: Array) -> Point:
        padded = np.append(entries[: len(self)], 0.0)
        values = {name: np.array(padded[columns]) for name, columns in self.columns.items()}
        return values if len(values) > 1 else values.popitem()[1]

    def entries(self, x: Point) -> Array:
        """Checks the point. Where a column stands for several entries, it takes their mean."""
        names = list(self.columns)
        if not isinstance(x, Mapping) and len(names) > 1:
            raise ValueError(f"x must be a dict with a value for each of {', '.join(names)}")
        given = {str(k): v for k, v in x.items()} if isinstance(x, Mapping) else {names[0]: x}
        if given.keys() != set(names):
            raise ValueError(f"x must have the keys {', '.join(names)}, not {', '.join(given)}")
        columns = np.concatenate([self.columns[name].ravel() for name in names]) + 1
        values = np.concatenate([self._checked(name, given[name]) for name in names])
        shares = values / np.bincount(columns)[columns]
        return np.bincount(columns, shares, len(self) + 1)[1:]

    def _checked(self, name: str, value: Any) -> Array:
        shape = self.columns[name].shape
        is_scalar = not shape and np.shape(value) == (1,)
        return as_floats(value, name, None if is_scalar else shape).ravel()

    def projected(self, entries: Array) -> Array:
        entries = np.append(np.clip(entries, self.lower, self.upper), 0.0)
        for name, sign in self.definite.items():
            columns = self.columns[name]
            for matrix in columns.reshape(-1, *columns.shape[-2:]):
                entries[matrix] = sign * nearest_psd(sign * entries[matrix])
        return entries[:-1]

    def arguments(self) -> dict[str, Any]:
        """Names are stored as text, since not all can name a variable of a file."""
        return {
            "names": list(self.columns),
            "columns": [columns.astype(np.float64) for columns in self.columns.values()],
            "definite": [self.definite.get(name, 0) for name in self.columns],
            "lower": self.lower,
            "upper": self.upper,
        }

    @classmethod
    def from_arguments(
        cls, names: Any, columns: Any, definite: Any, lower: Array, upper: Array
    ) -> Variables:
        if not (np.ndim(lower) == 1 and np.shape(lower) == np.shape(upper) and all(lower <= upper)):
            raise ValueError("the variables' bounds do not match")
        places = (as_indices(c, "columns", len(lower), -1).reshape(np.shape(c)) for c in columns)
        signs = {name: int(np.sign(s)) for name, s in zip(names, definite, strict=True) if s}
        return cls(dict(zip(names, places, strict=True)), signs, lower, upper)
