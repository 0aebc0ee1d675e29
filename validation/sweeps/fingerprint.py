"""A digest of a solver or an instance that changes when its code or its data does."""

from __future__ import annotations

import ast
import dis
import hashlib
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from cvxmetric.validation.sweeps.rows import file_digest

# A row's key holds the versions of these already.
VERSIONED = ("cvxmetric", "numpy", "scipy", "sklearn", "cvxpy", "scs", "clarabel")


class Fingerprint(pickle.Pickler):
    """Follows values, the functions and classes that they use, and the user's source files.

    pickle walks the values. Its own output would not do, nor would `joblib.hash`: they name a
    function without its code, so an edit would go unseen. cloudpickle's does that for what can be
    imported, and otherwise differs from one process to the next.

    An installed package counts by its own files, without those that it imports. What a solver
    reads or starts while it runs, such as a data file or another program, is not seen.
    """

    def __init__(self, value: Any) -> None:
        self.sources: dict[Path, str] = {}
        self.modules: set[str] = set()  # top-level packages
        self.own_modules: set[str] = set()  # those of cvxmetric that define a part of the value
        self._hash = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self._hash.update), protocol=5)
        self.dump(value)
        self.clear_memo()
        self.digest = self._hash.hexdigest()

    def persistent_id(self, value: Any) -> Any:
        """Hide what differs between processes: which constants are shared, and a set's order."""
        if type(value) in (str, bytes):
            return bytearray(repr(value), "utf-8")
        if type(value) in (set, frozenset):
            return [None, *sorted(value, key=repr)]
        return [len(value), *value] if type(value) is tuple else None

    def reducer_override(self, value: Any) -> Any:
        # The parts go in as the state, where pickle lets them refer back to the value.
        return NotImplemented if value is object else (object, (), self._parts(value))

    def _parts(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, CodeType):
            names = value.co_names, value.co_varnames, value.co_freevars
            return value.co_code, value.co_exceptiontable, value.co_consts, names
        if isinstance(value, ModuleType):
            self._add_module(value.__name__)
            return (value.__name__,)
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, type):
            return self._class_parts(value)
        if _is_library(type(value).__module__) and callable(getattr(value, "__wrapped__", None)):
            return type(value), value.__wrapped__  # a cached or compiled function
        recipe = _recipe(value)
        if isinstance(recipe, str):  # a compiled function's name
            self._add_module(home := getattr(value, "__module__", None) or "")
            return type(value), home, recipe
        return type(value), recipe

    def _function_parts(self, function: FunctionType) -> tuple[Any, ...]:
        home = function.__globals__.get("__name__", "")
        self._add_module(home)
        defaults = function.__defaults__, function.__kwdefaults__
        parts = function.__qualname__, defaults, function.__closure__
        if _is_library(home):
            return home, *parts
        used = {}
        for instruction in _instructions(function.__code__):
            name = instruction.argval
            if instruction.opname == "IMPORT_NAME":
                self._add_module(name)
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                used[name] = function.__globals__.get(name)
        return *parts, function.__code__, vars(function), used

    def _class_parts(self, kind: type) -> tuple[Any, ...]:
        self._add_module(kind.__module__)
        if _is_library(kind.__module__):
            return kind.__module__, kind.__qualname__
        members = {
            name: member
            for name, member in vars(kind).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return kind.__qualname__, kind.__bases__, members

    def _add_module(self, name: str) -> None:
        """A user's module counts with its whole package and all of theirs that it imports."""
        top = name.partition(".")[0]
        if top == "cvxmetric" and name in sys.modules:
            self.own_modules.add(name)
        if top in self.modules or top in ("", "__main__"):
            return
        self.modules.add(top)
        self._hash.update(f"{top};".encode())
        if top in VERSIONED or top in sys.stdlib_module_names:
            return
        installed = _is_library(top)
        for path in _source_files(top):
            digest = file_digest(path)
            self._hash.update(digest.encode())
            if not installed:
                self.sources[path] = digest
                for imported in _imported_names(path.read_bytes()):
                    self._add_module(imported)


def find_module(name: str) -> ModuleSpec | None:
    """Where a new process would find this module's top package. Nothing is imported."""
    specs = (finder.find_spec(name.partition(".")[0], None) for finder in sys.meta_path)
    return next(filter(None, specs), None)


def _is_library(name: str) -> bool:
    top = name.partition(".")[0]
    if top in ("", "__main__"):
        return False
    if top == "cvxmetric":
        return True
    spec = getattr(sys.modules.get(top), "__spec__", None) or find_module(top)
    if spec is None:
        return False
    if spec.origin in ("built-in", "frozen"):
        return True
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    installed = {"site-packages", "dist-packages"} & set(place.parts)
    return bool(installed) or place.is_relative_to(sysconfig.get_path("stdlib"))


def _source_files(name: str) -> list[Path]:
    spec = find_module(name)
    folders = getattr(spec, "submodule_search_locations", None) or ()
    inside = (path for folder in folders for path in sorted(Path(folder).rglob("*")))
    files = [path for path in inside if path.suffix in (".py", ".so")]
    if spec is not None and spec.has_location and not folders:
        files = [Path(spec.origin or "")]
    return [path for path in files if path.is_file()]


@lru_cache(maxsize=1024)  # every solver and instance of a package has all of its files parsed
def _imported_names(source: bytes) -> tuple[str, ...]:
    names: list[str] = []
    with suppress(SyntaxError, ValueError):  # a compiled module, or a draft that nothing imports
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return tuple(names)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _recipe(value: Any) -> str | list[Any]:
    """What cloudpickle would keep of an object, less the results of its cached properties."""
    try:
        reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
        recipe = reducer(value) if reducer else value.__reduce_ex__(5)
    except Exception:  # a lock or an open file: it holds no setting
        return []
    if isinstance(recipe, str):
        return recipe
    parts = [*recipe[:3], *(list(items or ()) for items in recipe[3:5])]
    if len(parts) > 2 and isinstance(parts[2], dict):
        parts[2] = {
            name: part
            for name, part in parts[2].items()
            if not isinstance(getattr(type(value), str(name), None), cached_property)
        }
    return parts
