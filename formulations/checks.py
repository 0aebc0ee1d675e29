"""Input checks shared by all problems. Each returns a read-only copy or names what is wrong."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cvxmetric.proof.ball import Array as Array
from cvxmetric.proof.ball import Indices as Indices

Mask = NDArray[np.bool_]

LARGEST_FEATURE = 1e60  # kernels hold fourth powers of features
LARGEST_SIDE = 5000  # of a learned matrix: solvers hold about twenty of them


class TooLargeError(ValueError):
    """The problem is past the size that a solver accepts."""


def refuse_wide(side: int, what: str, remedy: str) -> None:
    """Stop a matrix that would not fit, before it takes any memory."""
    if side > LARGEST_SIDE:
        raise TooLargeError(f"{what} = {side} is past the limit of {LARGEST_SIDE}: {remedy}")


def as_floats(
    values: Any,
    name: str,
    shape: tuple[int, ...] | None = None,
    copy: bool = True,
    largest: float | None = None,
    infinite: bool = False,
) -> Array:
    """A read-only float64 array of this shape, finite unless `infinite`. It may be a view."""
    try:
        given = np.asarray(values.toarray() if sparse.issparse(values) else values)
        if values is None or np.iscomplexobj(given):
            raise TypeError(f"got {'None' if values is None else 'complex numbers'}")
        array = np.array(given, dtype=np.float64, order="C", copy=copy or None).view()
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    array.flags.writeable = False
    # One pass clears ordinary data of both faults.
    if largest is not None and np.einsum("i,i->", array.ravel(), array.ravel()) < largest**2:
        return array
    is_unfit = np.isnan(array) if infinite else ~np.isfinite(array)
    if is_unfit.any():
        position = tuple(np.argwhere(is_unfit)[0].tolist())
        kind = "NaN" if np.isnan(array[position]) else "infinity"
        raise ValueError(f"{name} contains {kind} at index {position}")
    if largest is not None and max(array.max(), -array.min()) > largest:
        raise ValueError(f"{name} has values beyond {largest:g}: rescale it")
    return array


def fractions_in(given: Any) -> Any:
    """The Fractions in nested lists and arrays, as nested lists. Any part without one is None."""
    if isinstance(given, np.ndarray):
        given = given.tolist() if given.dtype == object else None
    if not isinstance(given, list | tuple):
        return given if isinstance(given, Fraction) else None
    if not any(
        issubclass(kind, list | tuple | np.ndarray | Fraction) for kind in {*map(type, given)}
    ):
        return None
    parts = [fractions_in(part) for part in given]
    return parts if any(part is not None for part in parts) else None


def as_blocks(x: Any, name: str, sides: Sequence[int], listed: bool) -> list[Array]:
    """The square matrices of a point, which is one matrix or, if `listed`, a list of them."""
    if not listed:
        return [as_floats(x, name, shape=(sides[0], sides[0]), copy=False)]
    if not isinstance(x, list | tuple | np.ndarray) or len(x) != len(sides):
        raise ValueError(f"{name} must be a list of {len(sides)} matrices, one per view")
    return [as_floats(x[k], f"{name}[{k}]", (n, n), copy=False) for k, n in enumerate(sides)]


def as_views(views: Iterable[Any]) -> tuple[Array, ...]:
    """One or more samples-by-features arrays with the same number of rows."""
    if getattr(views, "ndim", None) == 2 or not isinstance(views, Iterable):
        raise ValueError("views must be a list of arrays, one per view; for a single view pass [X]")
    arrays = tuple(
        as_floats(view, f"view {k}", largest=LARGEST_FEATURE) for k, view in enumerate(views)
    )
    if not arrays:
        raise ValueError("there are no views")
    for k, view in enumerate(arrays):
        if view.ndim != 2 or 0 in view.shape:
            raise ValueError(f"view {k} must be samples x features and not empty: {view.shape}")
        if len(view) != len(arrays[0]):
            raise ValueError(
                f"views must have the same number of rows: view 0 has {len(arrays[0])} "
                f"and view {k} has {len(view)}"
            )
    return arrays


def as_pairs(pairs: Any, n_samples: int, name: str = "pairs", width: int = 2) -> Indices:
    """A non-empty array of row numbers with `width` columns."""
    whole = isinstance(pairs, np.ndarray) and pairs.dtype.kind in "iu"  # spares two copies
    numbers = np.asarray(pairs) if whole else as_floats(pairs, name)
    if numbers.size == 0:
        raise ValueError(f"there are no {name}")
    if numbers.ndim != 2 or numbers.shape[1] != width:
        raise ValueError(f"{name} must have shape (count, {width}), not {numbers.shape}")
    if not whole and (numbers != np.rint(numbers)).any():
        raise ValueError(f"{name} must hold whole row numbers")
    if numbers.min() < 0 or numbers.max() >= n_samples:
        row, column = np.argwhere((numbers < 0) | (numbers >= n_samples))[0]
        raise ValueError(
            f"{name}[{row}] has row number {numbers[row, column]:.0f}, "
            f"out of range for {n_samples} samples (0 to {n_samples - 1})"
        )
    rows = numbers.astype(np.intp, order="C")
    rows.flags.writeable = False
    return rows


def as_labels(labels: Any, n_pairs: int) -> Array:
    """One label a pair: +1 for similar, -1 for dissimilar."""
    signs = as_floats(labels, "labels")
    if signs.shape != (n_pairs,):
        raise ValueError(f"there are {n_pairs} pairs, but labels has shape {signs.shape}")
    wrong = np.flatnonzero(np.abs(signs) != 1)
    if wrong.size:
        raise ValueError(
            f"labels must be +1 (similar) or -1 (dissimilar); "
            f"labels[{wrong[0]}] is {signs[wrong[0]]:g}"
        )
    return signs


def as_number(value: Any, name: str, *, positive: bool = False, most: float | None = None) -> float:
    """A number from zero up, finite unless `most` is infinity."""
    if not isinstance(value, Real) or math.isnan(value):
        raise ValueError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if most is not None and math.isfinite(most) and not 0 <= number <= most:
        raise ValueError(f"{name} must lie in [0, {most:g}], not {number:g}")
    if number < 0 or (positive and number == 0):
        wanted = "be positive" if positive else "not be negative"
        raise ValueError(f"{name} must {wanted}: got {number:g}")
    if most is None and math.isinf(number):
        raise ValueError(f"{name} must be finite, not infinity")
    return number


def as_count(value: Any, name: str, least: int = 1) -> int:
    """A whole number, `least` or more."""
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)
