"""A run of a sweep, before and after: the job and its row."""

from __future__ import annotations

import hashlib
import math
import os
import platform
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cvxmetric.solvers.solution import Record, TracePoint

FAILURES = ("error", "crashed", "killed", "hung", "stale")
KEY_LENGTH = 32  # hex digits: 128 bits, so that no two runs share a key by chance
LONGEST_MESSAGE = 1000  # an exception may quote a whole array
LIBRARIES = ("cvxmetric", "numpy", "scipy", "scikit-learn", "cvxpy", "scs", "clarabel")


@dataclass(frozen=True)
class Row:
    """One solver on one instance with one seed. Numbers are NaN where the run gave none.

    Attributes
    ----------
    instance, solver : str
        Their labels.
    seed : int
        Given to the instance's function, and to Python's and NumPy's global generators.
    status : str
        A `Status`, "nearly-feasible", "repaired" or "skipped", or a failure: "error", "crashed",
        "killed", "hung" or "stale".
    solved : bool
        Whether the judge passed the answer at `tol`.
    gap, iterations, objective, violation, build_seconds, floor
        As in `Solution`. The gap is that of the solver's point against `lower_bound`.
    lower_bound, upper_bound : float
        The best that are proved, by us or by the solver. Rows before version 3 have no upper one.
    seconds : float
        The solver's own time, with its set-up. Before version 3, ours included judging.
    optimum : float
        Known for planted instances only.
    message : str
        Why the run was not solved, where that is known.
    problem : str
        The name of the instance's class.
    unknowns : int
        The numbers in a point and its dual.
    family : str
        The instance's name without its parameters.
    parameters : dict
        Those parameters, as text.
    tol, max_iter, max_time, threads, every, clock
        The sweep's settings.
    environment : dict
        The versions and the hardware.
    history : tuple of Record
        The best objective and bound so far, thinned to a few hundred moments.
    trace : tuple of TracePoint
        The judged iterates themselves, at most 1,000 of them. Rows of version 1 have none.
    judging_seconds : float
        Spent on judging. It includes our own solve for the bounds.
    gap_floor : float
        The problem's unit for an optimum of zero.
    """

    instance: str
    solver: str
    seed: int
    status: str = "pending"
    solved: bool = False
    gap: float = math.nan
    seconds: float = math.nan
    iterations: int = 0
    objective: float = math.nan
    lower_bound: float = math.nan
    optimum: float = math.nan
    violation: float = math.nan
    build_seconds: float = math.nan
    message: str = ""
    problem: str = ""
    unknowns: int = 0
    family: str = ""
    parameters: dict[str, str] = field(default_factory=dict)
    tol: float = math.nan
    max_iter: int | None = None
    max_time: float = math.nan
    threads: int = 1
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    history: tuple[Record, ...] = field(default=(), repr=False)
    trace: tuple[TracePoint, ...] = field(default=(), repr=False)
    judging_seconds: float = math.nan
    gap_floor: float = 0.0
    every: int | None = None
    clock: str = "wall"
    upper_bound: float = math.nan
    floor: float = 0.0

    @property
    def failed(self) -> bool:
        """Whether the run broke, as opposed to falling short of the tolerance."""
        return self.status in FAILURES

    def ended(self, status: str, message: str, **values: Any) -> Row:
        """A copy with this status, the message on one line, and these other fields."""
        text = (
            " ".join(message.split())[:LONGEST_MESSAGE].encode(errors="backslashreplace").decode()
        )
        return replace(self, status=status, message=text, **values)


@dataclass(frozen=True)
class Job:
    """Everything a process needs to fill in a row."""

    key: str  # a digest of all that the row depends on
    row: Row
    instance: bytes  # pickles, opened only by the process that runs them
    solver: bytes
    imports: tuple[str, ...]  # loaded before the clock starts
    search_path: tuple[str, ...]
    sources: dict[Path, str]  # digests of the user's files, as the key saw them

    def changed_source(self) -> Path | None:
        """A file that is now, on this machine, not the one that the key stands for."""
        for path, digest in self.sources.items():
            if not path.is_file() or file_digest(path) != digest:
                return path
        return None


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


@cache
def environment() -> dict[str, str]:
    """This machine's versions and hardware."""
    import scipy.linalg  # noqa: F401  (loads the BLAS libraries)
    from threadpoolctl import threadpool_info

    pools = (pool for pool in threadpool_info() if pool["user_api"] == "blas")
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return versions() | {
        "blas": ", ".join(sorted({pool["internal_api"] for pool in pools})),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": next(models, platform.processor()),
        "cores": str(os.cpu_count()),
    }
