"""Putting views on one scale, which matters more than most settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.estimators.inputs import Matrix, dense, warn
from cvxmetric.formulations.checks import Array

SPARSE_SHARE = 0.5  # a view with more zeros than this holds counts or links
UNEVEN = 1e4  # a ratio of columns' ranges that strains the solvers
ROUNDING = 1e-13  # of a column's size: what some hundreds of float64 operations can leave
SINGLE_ROUNDING = 4 * float(np.finfo(np.float32).eps)  # and a few in float32


@dataclass(frozen=True, eq=False)
class ViewScaling:
    """Standardise a dense view, or give a sparse view's rows unit length (standardising would
    blow up its rare columns); then make the mean squared distance between two samples 1.
    """

    unit_rows: bool
    centre: Array
    scale: Array

    @classmethod
    def fit(cls, view: Matrix, how: bool | str = True) -> ViewScaling:
        """`how` is a value of the estimators' `scale`. False only centres the view."""
        unit_rows = how == "rows" or (how is True and density(view) < 1 - SPARSE_SHARE)
        values = _unit_rows(view) if unit_rows else view
        low, high = _ranges(values)
        # Summing many rows can round a constant column's mean off its one value.
        centre = np.clip(values.mean(axis=0), low, high)
        if not how:
            return cls(False, centre, np.ones(len(centre)))
        peaks = _peaks(low, high)
        spread = _relative_spread(values, centre, peaks)
        varies = (spread > ROUNDING) & ~_within_single_rounding(low, high, peaks)
        spread *= peaks
        scale = np.divide(1.0, 1.0 if unit_rows else spread, np.zeros(len(spread)), where=varies)
        mean_squared_distance = 2 * np.sum((spread * scale) ** 2)
        return cls(unit_rows, centre, scale / np.sqrt(mean_squared_distance or 1.0))

    def apply(self, view: Matrix) -> Array:
        """The scaled view, dense."""
        scaled = (_unit_rows(dense(view)) if self.unit_rows else dense(view)) - self.centre
        scaled *= self.scale
        return scaled

    def implicit(self, view: Matrix) -> tuple[Matrix, Array]:
        """The scaled view as a matrix, sparse if the view is, minus an offset for each column."""
        if not sparse.issparse(view):
            return self.apply(view), np.zeros(view.shape[1])
        rows, (n, width) = _unit_rows(view) if self.unit_rows else view, view.shape
        # A full column may have a mean that dwarfs its spread, so it is centred before any product.
        full = np.bincount(rows.indices, minlength=width) > n / 2
        if full.any():
            rows = rows - sparse.csr_array(np.ones((n, 1))) @ sparse.csr_array([self.centre * full])
        scaled = _with_values(rows, rows.data * self.scale[rows.indices])
        return scaled, self.centre * self.scale * ~full

    def product(self, view: Matrix, matrix: Array) -> Array:
        """`apply(view) @ matrix`, without making a sparse view dense."""
        scaled, offset = self.implicit(view)
        return scaled @ matrix - offset @ matrix


def scale_by_view(scale: Any, names: list[str]) -> list[bool | str]:
    """The estimators' `scale` as one value per view."""
    if isinstance(scale, Mapping):
        named = {str(name): how for name, how in scale.items()}
        if unknown := [name for name in named if name not in names]:
            raise ValueError(f"scale names the view {unknown[0]!r}, but the views are {names}")
        choices = [named.get(name, True) for name in names]
    else:
        choices = list(scale) if np.ndim(np.asarray(scale, dtype=object)) else [scale] * len(names)
    if len(choices) != len(names):
        raise ValueError(f"scale has {len(choices)} values, but there are {len(names)} views")
    for how in choices:
        if not isinstance(how, bool | np.bool_) and str(how) not in ("columns", "rows"):
            raise ValueError(f"scale must be True or False, 'columns' or 'rows', not {how!r}")
    return [str(how) if isinstance(how, str) else bool(how) for how in choices]


def density(view: Matrix) -> float:
    """The share of entries that are not zero."""
    filled = view.count_nonzero() if sparse.issparse(view) else np.count_nonzero(view)
    return float(filled / (view.shape[0] * view.shape[1]))


def warn_of_uneven_scales(views: Sequence[Matrix]) -> None:
    """Name the likely cause when a fit on unscaled views has not converged."""
    ranges = np.concatenate([high - low for low, high in map(_ranges, views)])
    ratio = ranges.max() / ranges.min(where=ranges > 0, initial=np.inf)
    if ratio > UNEVEN:
        warn(
            f"the columns' ranges differ by a factor of {ratio:.0e}, which may be why the solver "
            "did not converge: use scale=True"
        )


def _ranges(view: Matrix, axis: int = 0) -> tuple[Array, Array]:
    return dense(view.min(axis=axis)).ravel(), dense(view.max(axis=axis)).ravel()


def _peaks(low: Array, high: Array) -> Array:
    peaks = np.maximum(high, -low)
    return np.where(peaks > 0, peaks, 1.0)


def _relative_spread(view: Matrix, centre: Array, peaks: Array) -> Array:
    """Standard deviations in units of `peaks`, in which squares neither overflow nor vanish."""
    n, width = view.shape
    if not sparse.issparse(view):
        relative = view - centre
        relative /= peaks
        return np.sqrt(np.einsum("ij,ij->j", relative, relative) / n)
    columns = view.indices
    stored = np.bincount(columns, ((view.data - centre[columns]) / peaks[columns]) ** 2, width)
    zeros = n - np.bincount(columns, minlength=width)
    return np.sqrt((stored + zeros * (centre / peaks) ** 2) / n)


def _within_single_rounding(low: Array, high: Array, peaks: Array) -> Array:
    """Columns that were computed in float32, and differ only in its last bits."""
    ends = np.array([low, high])
    with np.errstate(over="ignore"):
        single = (ends.astype(np.float32) == ends).all(axis=0)
    whole = (np.rint(ends) == ends).all(axis=0)  # large counts are exact
    return single & ~whole & (high / peaks - low / peaks <= SINGLE_ROUNDING)


def _unit_rows(view: Matrix) -> Matrix:
    peaks = _peaks(*_ranges(view, axis=1))
    if not sparse.issparse(view):
        rows = view / peaks[:, None]
        rows /= np.sqrt(np.maximum(np.vecdot(rows, rows), 1.0))[:, None]  # only 0 is below 1
        return rows
    owner = np.repeat(np.arange(len(peaks)), np.diff(view.indptr))
    values = view.data / peaks[owner]
    values /= np.sqrt(np.bincount(owner, values**2))[owner]
    return _with_values(view, values)


def _with_values(view: Matrix, values: Array) -> Matrix:
    return sparse.csr_array((values, view.indices.copy(), view.indptr), shape=view.shape)
