"""What losses and penalties share: their settings, and how those are stored."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from cvxmetric.proof import terms

DEFINING = {"value", "prox", "conjugate", "expression"}
LARGE_STEP = 2.0**100  # a prox this long gives the projection on the conjugate's domain
PROBING_STEPS = (2.0**-20, 1.0, 2.0**20, 2.0**40)  # one of them suits any unit that data has
CONTRADICTION = 1e-7  # of the numbers compared: more than a tolerance in a user's own formula


class Term(terms.Term):
    """A closed convex function, given by its value, prox, conjugate and CVXPY expression."""

    def __init_subclass__(cls) -> None:
        """A user's subclass that changes the mathematics of our term inherits no shortcut."""
        ours = [kind for kind in cls.__mro__ if kind.__module__.startswith("cvxmetric.")]
        own = {name for kind in cls.__mro__ if kind not in ours for name in vars(kind)}
        if cls in ours or not own & DEFINING:
            return
        base = next(kind for kind in ours if Term in kind.__bases__)  # `Loss` or `Penalty`
        shortcuts = {name for kind in ours if kind not in base.__mro__ for name in vars(kind)}
        for name in shortcuts - own - DEFINING - {"shape", "symmetric"}:
            if hasattr(base, name) and not name.startswith("_"):
                setattr(cls, name, inspect.getattr_static(base, name))

    @property
    def name(self) -> str:
        return type(self).__name__

    def arguments(self) -> dict[str, Any]:
        """What the constructor needs. By default, the attributes named as its parameters."""
        names = inspect.signature(type(self)).parameters
        if missing := [name for name in names if not hasattr(self, name)]:
            raise ValueError(
                f"cannot save {self.name}: keep `{missing[0]}` as an attribute, or define "
                "`arguments`"
            )
        return {name: getattr(self, name) for name in names}

    def stored(self) -> dict[str, Any]:
        module = {} if self.is_ours else {"module": type(self).__module__}
        return {"kind": self.name, **module, "arguments": self.arguments()}

    @classmethod
    def restored(cls, stored: Any) -> Self:
        """The inverse of `stored`, among the classes defined by now: nothing is imported."""
        if not (isinstance(stored, dict) and {"kind", "arguments"} <= stored.keys()):
            raise ValueError(f"damaged: {stored!r} describes no {cls.__name__.lower()}")
        name = stored["kind"]
        module = stored.get("module")
        found = [
            kind
            for kind in _descendants(cls)
            if kind.__name__ == name and _is_from(kind.__module__, module)
        ]
        # A notebook keeps the classes that a cell defined before it was run again.
        current = [k for k in found if getattr(sys.modules.get(k.__module__), name, None) is k]
        if len(set(current or found)) != 1:
            state = "several classes have that name" if found else "it is not defined here"
            raise ValueError(
                f"it holds the term {name!r} of the module {module or 'cvxmetric'!r}, and "
                f"{state}: define or import it first"
            )
        kind: Any = (current or found)[0]
        return kind(**stored["arguments"])

    def __repr__(self) -> str:
        settings = (
            f"{name}={_brief(getattr(self, name))}"
            for name in inspect.signature(type(self)).parameters
            if getattr(self, name, None) is not None
        )
        return f"{self.name}({', '.join(settings)})"

    def _refuse_contradiction(self, product: Any, value: Any, conjugate: Any) -> None:
        """A bound rests on h(x) + h*(z) >= <z, x>, so a user's term is held to it at each use."""
        allowed = CONTRADICTION * (np.abs(product) + np.abs(value) + np.abs(conjugate))
        if np.any(product - value - conjugate > allowed + self._noise(value)):
            raise ValueError(
                f"the conjugate of {self.name} is too small for its value, so it proves no "
                "bound: see cvxmetric.check_term"
            )

    @staticmethod
    def _noise(value: Any) -> float:
        """Formulas such as log(cosh r) lose small values to terms of size one that cancel."""
        return 1e-14 * (1 + np.max(np.abs(value), where=np.isfinite(value), initial=0.0))


def _is_from(defined: str, stored: str | None) -> bool:
    if stored is None or defined.startswith("cvxmetric."):
        return stored is None and defined.startswith("cvxmetric.")
    # A script is __main__ when it runs, and has its own name when it is imported.
    return defined == stored or "__main__" in (defined, stored)


def _descendants(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"<{' x '.join(map(str, value.shape))}>"
    return f"{value:g}" if isinstance(value, float) else repr(value)
