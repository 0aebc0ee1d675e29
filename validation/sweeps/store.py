"""The row store: a folder with one checksummed JSON file a row, named by the row's key."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from cvxmetric.solvers.solution import Record, TracePoint
from cvxmetric.validation.files import atomic
from cvxmetric.validation.sweeps.rows import KEY_LENGTH, Row
from cvxmetric.validation.tables import json_ready, write_text

FORMAT = "cvxmetric-sweep-row"
# Version 2 added trace, judging_seconds, gap_floor and every; 3 added clock, upper_bound and floor.
VERSION = 3
ORDER_FILE, ORDER_HEADER = "order.txt", "cvxmetric-sweep-order 1"
FLOATS = [field.name for field in fields(Row) if field.type == "float"]


def read_rows(folder: Path) -> dict[str, Row]:
    """Every stored row by its key, the latest sweep's first. Files of other names are left."""
    paths = folder.glob("[0-9a-f]" * KEY_LENGTH + ".json")
    rows = dict(map(_read, sorted(paths, key=lambda path: (-path.stat().st_mtime, path))))
    return {key: rows[key] for key in read_order(folder) if key in rows} | rows


def read_order(folder: Path) -> list[str]:
    """The keys that sweeps asked for, from the latest back. The first release kept no such list."""
    path = folder / ORDER_FILE
    header, _, keys = (path.read_text("ascii", "replace") if path.is_file() else "").partition("\n")
    return keys.split() if header == ORDER_HEADER else []


def write_order(folder: Path, keys: list[str]) -> None:
    lines = [ORDER_HEADER, *dict.fromkeys([*keys, *read_order(folder)])]
    write_text(folder / ORDER_FILE, "\n".join(lines) + "\n")


def write_row(folder: Path, key: str, row: Row) -> None:
    content = {"key": key, "row": json_ready(asdict(row), not_finite=str)}  # "nan", "inf"
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(content), **content}
    with atomic(folder / f"{key}.json") as scratch, scratch.open("w") as file:
        json.dump(document, file, allow_nan=False)
        file.flush()
        os.fsync(file.fileno())


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _read(path: Path) -> tuple[str, Row]:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT or document["version"] < 1:
            raise ValueError("it is not a row of a sweep")
        if document["version"] <= VERSION:
            return document["key"], _row(document)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged ({cause}): delete it to run that row again") from None
    raise ValueError(
        f"{path} is a version {document['version']} row, and this cvxmetric reads up to version "
        f"{VERSION}: upgrade cvxmetric or use another folder"
    )


def _row(document: dict[str, Any]) -> Row:
    stored = document["row"]
    if _checksum({"key": document["key"], "row": stored}) != document["sha256"]:
        raise ValueError("its checksum does not match")
    values: dict[str, Any] = stored | {
        name: float(stored[name]) for name in FLOATS if name in stored
    }
    for name, line in (("history", Record), ("trace", TracePoint)):
        values[name] = tuple(line(n, *map(float, numbers)) for n, *numbers in stored.get(name, ()))
    row = Row(**values)
    if document["version"] < 3 and abs(row.objective) < row.gap_floor:
        return replace(row, floor=row.gap_floor)
    return row
