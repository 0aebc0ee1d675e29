"""A sweep's rows, summed up over their seeds and arranged in series of sizes."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from cvxmetric.validation.sweeps.rows import Row
from cvxmetric.validation.tables import Cell, Number

Key = TypeVar("Key", bound=Hashable)

HEADER = ("instance", "solver", "solved", "verdict", "seconds", "iterations", "worst gap")
MEANINGS = {
    "seconds": "Median seconds to a proved answer (a dash: not solved, or not run)",
    "iterations": "Median iterations, whether solved or not",
    "worst gap": "The worst gap over the seeds",
}


def grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    """Groups in the order of their first rows."""
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


@dataclass(frozen=True)
class Summary:
    """One solver on one instance, over all seeds."""

    rows: Sequence[Row]

    @property
    def solved(self) -> int:
        return sum(row.solved for row in self.rows)

    @property
    def grade(self) -> str:
        if any(row.failed for row in self.rows):
            return "failed"
        if all(row.status == "skipped" for row in self.rows):
            return "skipped"
        return "solved" if self.solved == len(self.rows) else "short"

    @property
    def status(self) -> str:
        counts = Counter(row.status.replace("_", " ") for row in self.rows)
        if len(counts) == 1:
            return next(iter(counts))
        return ", ".join(f"{count} {status}" for status, count in counts.items())

    @property
    def seconds(self) -> float:
        """The median time to a proved answer. A run that proved none counts as endless."""
        return statistics.median(row.seconds if row.solved else math.inf for row in self.rows)

    @property
    def gap(self) -> float:
        """The worst one. It is NaN if no run has a gap, as on infeasible instances."""
        return max((abs(r.gap) for r in self.rows if math.isfinite(r.gap)), default=math.nan)

    def cells(self) -> list[Cell]:
        first = self.rows[0]
        timed = math.isfinite(self.seconds)
        steps = statistics.median_high(row.iterations for row in self.rows)
        best: Literal["lowest"] | None = "lowest" if self.grade == "solved" else None
        return [
            first.instance,
            first.solver,
            Number(self.solved, f"{self.solved} of {len(self.rows)}"),
            self.status,
            Number.of(self.seconds if timed else math.nan, ".3g", best),
            Number.of(steps if steps or timed else math.nan, ".0f", best),
            Number.of(self.gap, ".1e"),
        ]


def summaries(rows: Iterable[Row]) -> dict[tuple[str, str], Summary]:
    """By instance and solver."""
    groups = grouped(rows, lambda row: (row.instance, row.solver))
    return {pair: Summary(group) for pair, group in groups.items()}


def ratios_to_fastest(rows: Sequence[Row]) -> dict[str, list[float]]:
    """Each solver's time over the best time, for every instance and seed (Dolan and More, 2002).

    The ratio is infinite where the solver proved no answer.
    """
    ratios: dict[str, list[float]] = {row.solver: [] for row in rows}
    for race in grouped(rows, lambda row: (row.instance, row.seed)).values():
        times = {row.solver: row.seconds for row in race if row.solved}
        for solver, own in ratios.items():
            own.append(times[solver] / min(times.values()) if solver in times else math.inf)
    return ratios


def conditions(rows: Sequence[Row]) -> dict[str, str]:
    """The settings, versions and hardware of these rows. Machines may differ between them."""
    seen: dict[str, dict[str, None]] = {}
    for row in rows:
        settings = {
            "tolerance": f"{row.tol:g}",
            "time limit": f"{row.max_time:g} s",
            "clock": f"{row.clock} time".replace("cpu", "CPU"),
            "iteration limit": str(row.max_iter or "each solver's own"),
            "seeds": str(row.seed),
            "threads a run": str(row.threads),
        }
        for name, value in (settings | row.environment).items():
            seen.setdefault(name, {})[value] = None
    return {name: ", ".join(values) for name, values in seen.items()}


@dataclass(frozen=True)
class Series:
    title: str
    axis: str
    sizes: dict[float, list[Row]]


def size_series(rows: Sequence[Row]) -> Iterator[Series]:
    """One for each parameter that varies alone; the other instances go by their unknowns."""
    placed = set()
    for name in dict.fromkeys(name for row in rows for name in row.parameters):
        for title, sizes in _along(name, rows).items():
            if len(sizes) > 1:
                placed |= {row.instance for group in sizes.values() for row in group}
                yield Series(title, name, sizes)
    others = [row for row in rows if row.instance not in placed and row.unknowns]
    for problem, group in grouped(others, lambda row: row.problem).items():
        if len({row.instance for row in group}) > 1:
            sizes = grouped(group, lambda row: float(row.unknowns))
            if len(sizes) > 1:
                yield Series(problem, "unknowns, primal and dual", sizes)


def _along(name: str, rows: Sequence[Row]) -> dict[str, dict[float, list[Row]]]:
    def title(row: Row) -> str:
        fixed = ", ".join(f"{k}={value}" for k, value in row.parameters.items() if k != name)
        return f"{row.family}({fixed})" if fixed else row.family

    def size(row: Row) -> float:
        try:
            return float(row.parameters.get(name, "nan"))
        except ValueError:
            return math.nan

    sized = (row for row in rows if 0 < size(row) < math.inf)
    return {key: grouped(group, size) for key, group in grouped(sized, title).items()}
