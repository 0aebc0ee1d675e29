"""What all of our own problems share: fixed data, caches that are never copied, and storage."""

from __future__ import annotations

import copy
import inspect
from functools import cached_property
from typing import Any, Self

import numpy as np

from cvxmetric.formulations.problem import Problem


class FrozenProblem(Problem):
    """Attributes are set once, and arrays stay read-only after pickling."""

    def _set(self, **values: Any) -> None:
        self.__dict__.update(values)

    def _with(self, **changes: Any) -> Self:
        """A copy of the same class, whatever its constructor takes. The changes are not checked."""
        twin = copy.copy(self)
        twin._set(**changes)
        return twin

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable: build a new one")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable: build a new one")

    def __getstate__(self) -> dict[str, Any]:
        return self._without_caches(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**self._without_caches(state))  # an older release pickled its own
        for value in vars(self).values():
            for part in value if isinstance(value, tuple) else (value,):
                if isinstance(part, np.ndarray):
                    part.flags.writeable = False

    @classmethod
    def _without_caches(cls, state: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in state.items()
            if not isinstance(getattr(cls, name, None), cached_property)
        }

    def arguments(self) -> dict[str, Any]:
        if not type(self).__module__.startswith("cvxmetric."):
            return super().arguments()  # a subclass may hold more than its constructor shows
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
