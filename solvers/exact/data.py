"""Which rationals a problem's numbers stand for."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.proof import rational

READINGS: dict[str, Callable[[float], Any]] = {
    "float": rational.number,
    "written": rational.as_written,
}


def require_reading(constants: object) -> None:
    if not (isinstance(constants, str) and constants in READINGS):
        raise ValueError(f'constants must be "float" or "written", not {constants!r}')


def given(problem: Any, name: str, constants: str) -> Any:
    """An attribute as rationals, or as floats if it is exactly those. A tuple gives a list."""
    value, kept = getattr(problem, name), problem._fractions.get(name)
    if not isinstance(value, tuple):
        return _read(value, kept, constants)
    parts = dict(enumerate(kept or ()))
    return [_read(part, parts.get(k), constants) for k, part in enumerate(value)]


def _read(value: Any, kept: Any, constants: str) -> Any:
    """The constructor's Fractions count only while the attribute still holds their floats."""
    floats = np.asarray(value, dtype=np.float64)
    fractions = dict(_placed(kept, ()))
    if not all(_holds(floats, place, fraction) for place, fraction in fractions.items()):
        fractions = {}
    if constants == "float" and not fractions:
        return floats[()]
    distinct, places = np.unique(floats, return_inverse=True)
    read = [READINGS[constants](v) if np.isfinite(v) else v for v in distinct.tolist()]
    numbers = np.array(read, dtype=object)[places.ravel()].reshape(floats.shape)
    for place, fraction in fractions.items():
        numbers[place] = rational.number(fraction)
    return numbers[()]


def _placed(kept: Any, place: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Fraction]]:
    if isinstance(kept, list):
        for k, part in enumerate(kept):
            yield from _placed(part, (*place, k))
    elif kept is not None:
        yield place, kept


def _holds(floats: Array, place: tuple[int, ...], fraction: Fraction) -> bool:
    fits = len(place) == floats.ndim and all(map(operator.lt, place, floats.shape))
    return fits and floats[place] == float(fraction)
