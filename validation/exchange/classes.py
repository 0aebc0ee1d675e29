"""Finding the class of a stored problem. A module that a file names is never imported."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from cvxmetric import formulations, solvers  # noqa: F401  (solvers import what they solve)
from cvxmetric.formulations.problem import Problem


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("cvxmetric.")


def our_problems() -> dict[str, type[Problem]]:
    """Every problem class of the package, by name."""
    for family in pkgutil.iter_modules(formulations.__path__, f"{formulations.__name__}."):
        if family.ispkg:
            import_module(family.name)
    return {kind.__name__: kind for kind in _descendants(Problem) if is_ours(kind)}


def can_be_stored(kind: type[Problem]) -> bool:
    """An inherited `arguments` would lose whatever a subclass has added."""
    owner = next(base for base in kind.__mro__ if "arguments" in vars(base))
    if owner is Problem or is_ours(kind):
        return owner is not Problem
    below = kind.__mro__[: kind.__mro__.index(owner)]
    return not is_ours(owner) and not any("__init__" in vars(base) for base in below)


def stored_class(name: str, module: str) -> type[Problem]:
    """One of ours, or the user's class of this name among those that are defined by now."""
    if not module:
        ours = our_problems()
        if name not in ours:
            raise ValueError(f"it holds an unknown kind of problem, {name!r}")
        return ours[name]
    named = {k for k in _descendants(Problem) if k.__name__ == name and not is_ours(k)}
    # A script is __main__ when it runs, and has its own name when it is imported.
    found = {k for k in named if k.__module__ == module} or {
        k for k in named if "__main__" in (module, k.__module__)
    }
    # A notebook keeps the classes that a cell defined before it was run again.
    found = {k for k in found if getattr(sys.modules.get(k.__module__), name, None) is k} or found
    if len(found) != 1:
        state = "several classes have that name" if found else "that class is not defined here"
        raise ValueError(
            f"it holds a {name!r} of the module {module!r}, and {state}: pass the class as "
            "`kind`, or on the command line as --class module:Class"
        )
    return found.pop()


def _descendants(kind: Any) -> Iterator[type[Problem]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
