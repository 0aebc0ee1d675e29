"""A sweep's settings in a TOML file."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

LISTING = (str, list, dict), "a list of strings, or a table of them"
NUMBER, WHOLE, TEXT = ((int, float), "a number"), ((int,), "a whole number"), ((str,), "a string")
KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    "instances": LISTING,
    "solvers": LISTING,
    "seeds": ((int, list), "a count or a list"),
    "tol": NUMBER,
    "max_iter": WHOLE,
    "max_time": NUMBER,
    "out": TEXT,
    "figures": TEXT,
    "rates": ((list,), "a list of numbers"),
    "every": WHOLE,
    "clock": TEXT,
    "jobs": WHOLE,
    "threads": WHOLE,
    "scheduler": TEXT,
    "retry_failed": ((bool,), "true or false"),
}


def read_settings(path: Path) -> dict[str, Any]:
    """The arguments of `sweep`, `figures` and `rates`. A key may be spelled as its flag is."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not a TOML file in UTF-8: {error}") from None
    settings = {}
    for written, value in document.items():
        key = written.replace("-", "_")
        if key not in KEYS or key in settings:
            known = ", ".join(KEYS)
            raise ValueError(f"{path}: unknown or repeated key {written!r}; the keys are {known}")
        types, description = KEYS[key]
        if type(value) not in types:
            raise ValueError(f"{path}: {written} must be {description}, not {value!r}")
        if KEYS[key] is LISTING:
            _require_strings(value, f"{path}: {written}")
        settings[key] = value
    if "out" in settings:
        settings["out"] = path.parent / Path(settings["out"]).expanduser()
    return settings


def _require_strings(listing: Any, where: str) -> None:
    for label, item in listing.items() if isinstance(listing, dict) else enumerate(listing):
        if not isinstance(item, str):
            hint = "; settings go above the first [table]" if label in KEYS else ""
            raise ValueError(f"{where}[{label!r}] must be a string, not {item!r}{hint}")
