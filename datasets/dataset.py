"""A labelled data set whose features come in views."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cvxmetric.datasets.limits import Budget
from cvxmetric.datasets.options import option


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """`views` are float64 samples-by-features arrays, and `y` has one label a sample."""

    name: str
    views: list[NDArray[np.float64]]
    view_names: list[str]
    y: NDArray[Any]

    @property
    def X(self) -> NDArray[np.float64]:
        """The views side by side, as a new array."""
        return np.hstack(self.views)

    @property
    def widths(self) -> list[int]:
        return [view.shape[1] for view in self.views]

    def __repr__(self) -> str:
        views = ", ".join(f"{n} ({w})" for n, w in zip(self.view_names, self.widths, strict=True))
        classes = len(np.unique(self.y))
        return f"<Dataset {self.name}: {len(self.y)} samples, {classes} classes, views {views}>"


def assemble(name: str, views: dict[str, Any], y: NDArray[Any], gaps: bool = False) -> Dataset:
    """Check views that are samples by features, dense or sparse, and make them float64."""
    Budget().spend(sum(math.prod(view.shape) for view in views.values()))
    arrays = []
    for view_name, view in views.items():
        if view.dtype.kind not in "biuf":
            raise ValueError(f"view {view_name!r} must hold real numbers, not {view.dtype}")
        if 0 in view.shape:
            raise ValueError(f"view {view_name!r} is empty")
        dense = view.astype(np.float64).toarray(order="C") if sparse.issparse(view) else view
        array = np.ascontiguousarray(dense, dtype=np.float64)
        absent = np.isnan(array).all(axis=1, keepdims=True)
        if absent.any() and not gaps:
            raise ValueError(
                f"sample {absent.argmax() + 1} (counting from 1) is all NaN in view {view_name!r}; "
                f"if samples may lack a view, pass {option('missing_views', True)}"
            )
        if not (sound := np.isfinite(array) | absent).all():
            row, column = np.unravel_index(sound.argmin(), array.shape)
            raise ValueError(
                f"view {view_name!r} has {'NaN' if np.isnan(array[row, column]) else 'infinity'} "
                f"at sample {row + 1}, feature {column + 1} (counting from 1)"
            )
        arrays.append(array)
    return Dataset(name, arrays, list(views), _as_labels(y))


def are_whole(values: NDArray[Any]) -> bool:
    if values.dtype.kind == "f":
        return bool(((values == np.rint(values)) & (np.abs(values) < 2**53)).all())
    return values.dtype.kind in "biu"


def split_by_widths(matrix: NDArray[Any], widths: list[int]) -> dict[str, NDArray[Any]]:
    if min(widths) < 1 or sum(widths) != matrix.shape[1]:
        raise ValueError(
            f"the widths in {option('views', widths)} must be positive and cover the "
            f"{matrix.shape[1]} feature columns; they add up to {sum(widths)}"
        )
    parts = np.split(matrix, np.cumsum(widths)[:-1], axis=1)
    return {f"view{k}": part for k, part in enumerate(parts)}


def _as_labels(y: NDArray[Any]) -> NDArray[Any]:
    if y.dtype.kind in "US":
        y = np.strings.strip(y if y.dtype.kind == "U" else np.strings.decode(y, "utf-8"))
    missing = y == "" if y.dtype.kind == "U" else ~np.isfinite(y)
    if missing.any():
        raise ValueError(f"sample {missing.argmax() + 1} (counting from 1) has no label")
    return y.astype(np.int64) if are_whole(y) else y
