"""Two exact bounds on an optimum, with the points that prove them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple


class Bound(NamedTuple):
    """A point and its objective, or a dual point and its value. A Farkas ray's is infinite."""

    value: Fraction | float  # a float only if infinite
    witness: Any = None


class Unbounded(NamedTuple):
    """The witness of an upper bound of minus infinity."""

    point: Any
    ray: Any


@dataclass(frozen=True, eq=False)
class Enclosure:
    lower: Bound = field(default=Bound(-math.inf))
    upper: Bound = field(default=Bound(math.inf))

    def __or__(self, other: Enclosure) -> Enclosure:
        """The better of each side."""
        return Enclosure(
            other.lower if other.lower.value >= self.lower.value else self.lower,
            other.upper if other.upper.value <= self.upper.value else self.upper,
        )

    @property
    def infeasible(self) -> bool:
        return self.lower.value == math.inf

    def within(self, bits: int) -> bool:
        """Whether the bounds differ by at most 2^-bits of either, or show there is no optimum."""
        lower, upper = self.lower.value, self.upper.value
        if isinstance(lower, float) or isinstance(upper, float):
            return lower == upper
        return (upper - lower) * 2**bits <= min(abs(lower), abs(upper))


class Visit(NamedTuple):
    """An iterate in exact numbers, and what it proves if that was worth working out."""

    point: Any
    proved: Enclosure = Enclosure()
