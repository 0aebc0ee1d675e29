"""From what a user lists to labelled solvers and instances."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

from cvxmetric.datasets.problem_files import PROBLEM_SUFFIXES, format_suffix
from cvxmetric.formulations.conic.entry import as_problem, from_cvxpy, is_cvxpy
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.solver import Solver
from cvxmetric.validation.exchange.reading import read_problem
from cvxmetric.validation.instances.planted import Planted, planted_lasso, planted_step
from cvxmetric.validation.sweeps.specs import Spec, expand, imported

PLANTERS: dict[str, Any] = {"planted-step": planted_step, "planted-lasso": planted_lasso}


@dataclass(frozen=True, eq=False)
class Entry:
    """A solver; or an instance, which is a problem or a function that builds one."""

    label: str
    value: Any
    spec: Spec = field(default_factory=lambda: Spec("", {}))


def built(instance: Any, seed: int) -> tuple[Problem, float]:
    """The problem for this seed, and its optimum if that is planted (NaN otherwise)."""
    if callable(instance) and not isinstance(instance, Problem):
        fixed = getattr(instance, "keywords", {})
        seeded = "seed" in inspect.signature(instance).parameters and "seed" not in fixed
        instance = instance(seed=seed) if seeded else instance()
    if isinstance(instance, Planted):
        return instance.problem, instance.optimum
    return as_problem(instance), float("nan")


def solver_entries(given: Any, base: Path = Path()) -> list[Entry]:
    return _labelled(given, partial(_solvers, base=base), "solvers")


def instance_entries(given: Any, base: Path = Path()) -> list[Entry]:
    return _labelled(given, partial(_instances, base=base), "instances")


def _labelled(given: Any, read: Callable[[Any], Iterator[Entry]], what: str) -> list[Entry]:
    """Take one item, a list, or a mapping from labels. No two entries share a label."""
    if isinstance(given, Mapping):
        items = [(str(label), item) for label, item in given.items()]
    else:
        several = isinstance(given, Iterable) and not isinstance(given, str)
        items = [("", item) for item in (given if several else [given])]
    entries = []
    taken = set[str]()
    texts = set[str]()
    for label, item in items:
        expanded = [item] if isinstance(item, Entry) else list(read(item))
        for entry in expanded:
            if label:
                spec = Spec(label, entry.spec.arguments)
                entry = Entry(str(spec) if len(expanded) > 1 else label, entry.value, spec)
            elif isinstance(item, str):
                if str(entry.spec) in texts:
                    continue
                texts.add(str(entry.spec))
            name = unused("".join(c if c.isprintable() else " " for c in entry.label), taken)
            entries.append(replace(entry, label=name))
    if not entries:
        raise ValueError(f"there are no {what}")
    return entries


def unused(name: str, taken: set[str], form: str = "{} ({})") -> str:
    """The name, numbered if it is taken already. It is taken afterwards."""
    numbered = (form.format(name, number) for number in count(2))
    free = next(option for option in chain([name], numbered) if option not in taken)
    taken.add(free)
    return free


def _solvers(item: Any, base: Path) -> Iterator[Entry]:
    if not isinstance(item, str):
        solver = item() if isinstance(item, type) and issubclass(item, Solver) else item
        if not (isinstance(solver, Solver) or callable(solver)):
            raise ValueError(f"a solver is a name, a settings object or a function, not {item!r}")
        yield Entry(solver.name if isinstance(solver, Solver) else _name(solver), solver)
        return
    for spec in expand(item):
        if ":" not in spec.name and spec.arguments:
            raise ValueError(
                f"{spec.name} takes no arguments; name its settings class, "
                "as in cvxmetric.solvers:APG(restart=False)"
            )
        solver = imported(spec.name, base) if ":" in spec.name else spec.name
        if isinstance(solver, type) or spec.arguments:
            solver = _with_arguments(solver, spec)
        short = Spec(spec.name.removeprefix("cvxmetric.solvers:"), spec.arguments)
        yield Entry(str(short), solver, spec)


def _with_arguments(solver: Any, spec: Spec) -> Any:
    try:
        if isinstance(solver, type):
            return solver(**spec.arguments)
        inspect.signature(solver).bind(None, **spec.arguments)
    except TypeError as error:
        raise ValueError(f"cannot use the solver {spec}: {error}") from None
    return partial(solver, **spec.arguments)


def names_a_file(text: str, base: Path = Path()) -> bool:
    """Whether it is the name of a problem's file. `models:lp.mps` may be a function instead."""
    is_function = ":" in Path(text).name and not (base / text).exists()
    return format_suffix(text) in PROBLEM_SUFFIXES and not is_function


def _instances(item: Any, base: Path) -> Iterator[Entry]:
    item = from_cvxpy(item) if is_cvxpy(item) else item
    if isinstance(item, os.PathLike) or (isinstance(item, str) and names_a_file(item, base)):
        name = os.fspath(item)
        yield Entry(name, read_problem(base / name), Spec(name, {}))
    elif isinstance(item, str):
        for spec in expand(item):
            yield Entry(str(spec), _instance(spec, base), spec)
    elif isinstance(item, Problem | Planted):
        problem = item.problem if isinstance(item, Planted) else item
        text = repr(problem)  # the default one holds an address, which differs in every run
        plain = " at 0x" not in text and len(text) <= 100
        yield Entry(text if plain else type(problem).__name__, item)
    else:
        yield Entry(_name(item), item)


def _instance(spec: Spec, base: Path) -> Any:
    if ":" in spec.name or spec.name in PLANTERS:
        found = PLANTERS.get(spec.name) or imported(spec.name, base)
        if spec.arguments and not callable(found):
            raise ValueError(f"{spec.name} is not a function, so it takes no arguments")
        return partial(found, **spec.arguments) if spec.arguments else found
    from cvxmetric.validation.instances.named import LASSOS, STEPS, instance

    if spec.name not in STEPS and spec.name not in LASSOS:
        raise ValueError(
            f"unknown instance {spec.name!r}; give module:function, a problem's file, "
            f"or one of {', '.join([*PLANTERS, *STEPS, *LASSOS])}"
        )
    return partial(instance, spec.name, **spec.arguments)


def _name(function: Any) -> str:
    if isinstance(function, partial):
        plain = {k: v for k, v in function.keywords.items() if isinstance(v, int | float | str)}
        return str(Spec(_name(function.func), plain))
    return getattr(function, "__name__", type(function).__name__)
