"""The text form of solvers and instances: `name`, `module:name`, and either with arguments."""

from __future__ import annotations

import ast
import itertools
import math
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

MOST_RUNS = 100_000  # the plan, and every row, is held in memory
WORDS = {"inf": math.inf, "true": True, "false": False}


@dataclass(frozen=True)
class Spec:
    name: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.name}({listed})" if listed else self.name


def expand(text: str) -> Iterator[Spec]:
    """`f(a=1, b=[2, 3])` stands for `f(a=1, b=2)` and `f(a=1, b=3)`."""
    call = re.fullmatch(r"\s*([^(]*?)\s*(\(.*\))?\s*", text, re.DOTALL)
    try:
        if call is None:
            raise ValueError("a bracket is not closed")
        node = ast.parse("f" + (call[2] or "()"), mode="eval").body
        if not isinstance(node, ast.Call) or node.args or not isinstance(node.func, ast.Name):
            raise ValueError("every argument needs a name")
        choices = {str(keyword.arg): _choices(keyword.value) for keyword in node.keywords}
        if len(choices) < len(node.keywords) or not all(choices.values()):
            raise ValueError("an argument is repeated or its list is empty")
    except (SyntaxError, ValueError, TypeError) as error:
        cause = getattr(error, "msg", error)
        raise ValueError(f"cannot read {text!r} as name(a=1, b=[2, 3]): {cause}") from None
    if math.prod(map(len, choices.values())) > MOST_RUNS:
        raise ValueError(f"{call[1]} has more than {MOST_RUNS:,} combinations of arguments")
    for values in itertools.product(*choices.values()):
        yield Spec(call[1], dict(zip(choices, values, strict=True)))


def imported(target: str, base: Path) -> Any:
    """The object at `module:name` or `path/file.py:name`, looked for from `base` too."""
    where, _, name = target.rpartition(":")
    folder, module = base, where
    if where.endswith(".py"):
        folder, module = (base / where).parent, Path(where).stem
        if not (base / where).is_file():
            raise ValueError(f"cannot load {target}: there is no file {base / where}")
    if os.path.abspath(folder) not in sys.path:
        sys.path.insert(0, os.path.abspath(folder))
    invalidate_caches()
    try:
        home = import_module(module)
        found = reduce(getattr, name.split("."), home)
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot load {target}: {type(error).__name__}: {error}") from None
    if where.endswith(".py") and not (base / where).samefile(home.__file__ or base):
        raise ValueError(f"cannot load {target}: another module is named {module}; rename the file")
    return found


def _choices(node: ast.expr) -> list[Any]:
    return [_value(item) for item in (node.elts if isinstance(node, ast.List) else [node])]


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):  # a bare word spares a layer of shell quotes
        return WORDS.get(node.id, node.id)
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(f"{ast.unparse(node)} is not a plain value") from None
