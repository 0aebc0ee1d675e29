"""A model's own variables, as the first columns of its conic form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices, as_floats
from cvxmetric.formulations.conic.form import as_indices
from cvxmetric.formulations.problem import Point
from cvxmetric.formulations.repairs import nearest_psd
from cvxmetric.proof.ball import TINY
from cvxmetric.proof.conic.tape import Tape


@dataclass(frozen=True, eq=False)
class Variables:
    """A point is an array, or a dict of arrays by name if there are several variables."""

    columns: dict[str, Indices]  # in each variable's shape; -1 for an entry that is always zero
    definite: dict[str, int]  # +1 for those with the attribute PSD, -1 for NSD
    lower: Array  # by column, from attributes such as `nonneg` and `bounds`
    upper: Array
    # Of complex variables: each imaginary part's column, counted from 1 and with its sign; or 0.
    imaginary: dict[str, Indices] = field(default_factory=dict)
    is_logarithmic: bool = False  # the model is a geometric program, in the entries' logarithms

    @classmethod
    def vector(cls, lower: Array, upper: Array) -> Variables:
        """One vector, named x."""
        return cls({"x": np.arange(len(lower))}, {}, lower, upper)

    def __len__(self) -> int:
        return len(self.lower)

    def require_bounds(self, tape: Tape, registers: Indices) -> None:
        has_lower = self.lower > (0 if self.is_logarithmic else -np.inf)
        has_upper = self.upper < np.inf
        lower, upper = tape.constants(self.lower[has_lower]), tape.constants(self.upper[has_upper])
        if self.is_logarithmic:
            lower, upper = tape.elementwise("log", lower), tape.elementwise("log", upper)
        tape.at_least(registers[has_lower], lower)
        tape.at_least(upper, registers[has_upper])

    @property
    def signs(self) -> Array:
        """Those that the bounds give the columns."""
        return (not self.is_logarithmic) * np.where(self.lower >= 0, 1, -1 * (self.upper <= 0))

    def point(self, entries: Array) -> Point:
        padded = np.append(entries[: len(self)], 0 * entries[:1])
        values = {name: np.array(padded[columns]) for name, columns in self.columns.items()}
        for name, signed in self.imaginary.items():
            values[name] = values[name] + 1j * np.sign(signed) * padded[np.abs(signed) - 1]
        return values if len(values) > 1 else values.popitem()[1]

    def at(self, columns: Array) -> Point:
        """The point that a vector of the conic form stands for."""
        return self.point(np.exp(columns[: len(self)]) if self.is_logarithmic else columns)

    def entries(self, x: Point) -> Array:
        """Checks the point. Where a column stands for several entries, it takes their mean."""
        names = list(self.columns)
        if not isinstance(x, Mapping) and len(names) > 1:
            raise ValueError(f"x must be a dict with a value for each of {', '.join(names)}")
        given = {str(k): v for k, v in x.items()} if isinstance(x, Mapping) else {names[0]: x}
        if given.keys() != set(names):
            raise ValueError(f"x must have the keys {', '.join(names)}, not {', '.join(given)}")
        columns, values = [], []
        for name in names:
            value = given[name].toarray() if sparse.issparse(given[name]) else given[name]
            if name in self.imaginary:
                signed = self.imaginary[name].ravel()
                columns.append(np.abs(signed))
                values.append(np.sign(signed) * self._checked(name, np.imag(value)))
                value = np.real(value)
            columns.append(self.columns[name].ravel() + 1)
            values.append(self._checked(name, value))
        places = np.concatenate(columns)
        shares = np.concatenate(values) / np.bincount(places)[places]
        return np.bincount(places, shares, len(self) + 1)[1:]

    def _checked(self, name: str, value: Any) -> Array:
        shape = self.columns[name].shape
        is_scalar = not shape and np.shape(value) == (1,)
        return as_floats(value, name, None if is_scalar else shape).ravel()

    def projected(self, entries: Array) -> Array:
        lower = np.maximum(self.lower, TINY) if self.is_logarithmic else self.lower
        entries = np.append(np.clip(entries, lower, self.upper), 0.0)
        for name in self.definite.keys() - self.imaginary.keys():
            sign, columns = self.definite[name], self.columns[name]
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
            "imaginary": [
                self.imaginary[name].astype(np.float64) if name in self.imaginary else None
                for name in self.columns
            ],
            "is_logarithmic": self.is_logarithmic,
        }

    @classmethod
    def from_arguments(
        cls,
        names: Any,
        columns: Any,
        definite: Any,
        lower: Array,
        upper: Array,
        imaginary: Any = (),
        is_logarithmic: bool = False,
    ) -> Variables:
        if not (np.ndim(lower) == 1 and np.shape(lower) == np.shape(upper)):
            raise ValueError("the variables' bounds do not match")
        count = len(lower)
        places = (as_indices(c, "columns", count, -1).reshape(np.shape(c)) for c in columns)
        signs = {name: int(np.sign(s)) for name, s in zip(names, definite, strict=True) if s}
        complex_parts = {
            name: as_indices(c, "imaginary", count + 1, -count).reshape(np.shape(c))
            for name, c in zip(names, imaginary, strict=False)
            if c is not None
        }
        real_parts = dict(zip(names, places, strict=True))
        return cls(real_parts, signs, lower, upper, complex_parts, bool(is_logarithmic))
