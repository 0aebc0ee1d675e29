"""The row store: a folder with one checksummed JSON file a row, named by the row's key."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from cvxmetric.solvers.solution import Record
from cvxmetric.validation.files import atomic
from cvxmetric.validation.sweeps.rows import KEY_LENGTH, Row
from cvxmetric.validation.tables import json_ready

FORMAT = "cvxmetric-sweep-row"
VERSION = 1
FLOATS = [field.name for field in fields(Row) if field.type == "float"]


def read_rows(folder: Path) -> dict[str, Row]:
    """Every stored row by its key. Files of other names, such as a file manager's, are left."""
    return dict(_read(path) for path in sorted(folder.glob("[0-9a-f]" * KEY_LENGTH + ".json")))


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
    history = tuple(Record(n, *map(float, numbers)) for n, *numbers in stored["history"])
    return Row(**stored | {name: float(stored[name]) for name in FLOATS} | {"history": history})
