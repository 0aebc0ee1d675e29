"""Writing files so that a failure never leaves half of one."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]


def require_writable(path: PathLike) -> Path:
    """Refuse a hopeless destination before any work is spent on its content."""
    target = Path(path)
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {target}: there is no folder {target.parent}")
    if target.is_dir():
        raise ValueError(f"cannot write {target}: it is a folder")
    return target


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Give a scratch path with the same name; move it into place if the block succeeds.

    A file that is replaced keeps its mode, so one that was private stays private.
    """
    target = require_writable(path).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as folder:
        scratch = Path(folder, target.name)
        yield scratch
        with suppress(FileNotFoundError):
            shutil.copymode(target, scratch)
        scratch.replace(target)
