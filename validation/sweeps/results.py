"""What a sweep returns: its rows, and the tables, figures and report made from them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cvxmetric.validation import plots, tables
from cvxmetric.validation.files import PathLike, require_writable
from cvxmetric.validation.sweeps.entries import unused
from cvxmetric.validation.sweeps.figures import Plot, plots_of
from cvxmetric.validation.sweeps.report import html_report
from cvxmetric.validation.sweeps.rows import Row
from cvxmetric.validation.sweeps.summary import HEADER, conditions, summaries

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

NESTED = ("parameters", "environment", "history", "trace")


@dataclass(frozen=True, eq=False)
class Results:
    """What `sweep` and `load_sweep` return. It prints as a table.

    Each method that gives text also writes it, if it is given a path.

    Attributes
    ----------
    rows : tuple of Row
        One a run, in the order of instances, solvers and seeds.
    reused : int
        How many of them an earlier call had stored.
    """

    rows: tuple[Row, ...]
    reused: int = 0

    @property
    def failures(self) -> list[Row]:
        """The runs that broke. A run that only fell short of the tolerance is not among them."""
        return [row for row in self.rows if row.failed]

    def to_frame(self) -> pd.DataFrame:
        """One line a run, with its settings, versions and hardware."""
        import pandas as pd

        return pd.DataFrame(self._records())

    def to_dict(self) -> dict[str, Any]:
        """The same as plain values; a number that is not finite becomes None."""
        rows = tables.json_ready(self._records())
        return {"passed": not self.failures, "reused": self.reused, "rows": rows}

    def to_csv(self, path: PathLike | None = None) -> str:
        """The lines of `to_frame`, with every digit."""
        records = self._records()
        text = tables.csv_text(list(records[0]), (list(record.values()) for record in records))
        return tables.write_text(path, text)

    def to_latex(self, path: PathLike | None = None) -> str:
        """The verdicts as a `tabular`, under comments that record the conditions."""
        notes = (" ".join(f"% {k}: {v}".split()) for k, v in conditions(self.rows).items())
        text = "\n".join([*notes, tables.latex_text(HEADER, self._verdicts())])
        return tables.write_text(path, text)

    def to_html(self, path: PathLike | None = None, *, rates: Sequence[float] = ()) -> str:
        """The report, as one page that works offline. `rates` is as in `figures`."""
        if path is not None:
            require_writable(path)
        return tables.write_text(path, html_report(self.rows, self._headline(), rates))

    def figures(self, *, raw: bool = True, rates: Sequence[float] = ()) -> dict[str, Figure]:
        """The report's figures.

        Parameters
        ----------
        raw : bool
            In the gap plots, draw the judged iterates faintly, behind the best so far.
        rates : sequence of float
            For each p, draw a line there that falls as 1 / k**p.

        Returns
        -------
        dict of matplotlib.figure.Figure
            By names that start with "profile", "growth" or "gaps".
        """
        return {name: plot.draw() for name, plot in self._plots(raw, rates).items()}

    def save(
        self, folder: PathLike, figures: str | None = None, *, rates: Sequence[float] = ()
    ) -> None:
        """Write results.csv, verdicts.tex and report.html.

        Parameters
        ----------
        folder : str or path
            It is made if need be.
        figures : {"pdf", "svg", "png"}, optional
            Also write each figure in this format.
        rates : sequence of float
            As in `figures`.
        """
        require_figure_format(figures)
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.to_csv(Path(folder, "results.csv"))
        self.to_latex(Path(folder, "verdicts.tex"))
        self.to_html(Path(folder, "report.html"), rates=rates)
        if figures is not None:
            Path(folder, "figures").mkdir(exist_ok=True)
            for name, plot in self._plots(True, rates).items():
                plots.save_figure(plot.draw(), Path(folder, "figures", f"{name}.{figures}"))

    def _plots(self, raw: bool, rates: Sequence[float]) -> dict[str, Plot]:
        named, taken = {}, set[str]()
        for plot in plots_of(self.rows, raw, rates):
            words = re.findall("[a-z0-9]+", f"{plot.kind} {plot.title}".lower())
            named[unused("-".join(words)[:100], taken, "{}_{}")] = plot
        return named

    def _records(self) -> list[dict[str, Any]]:
        names = [field.name for field in fields(Row) if field.name not in NESTED]
        # A run that took its Dask workers with it has no machine.
        blank = dict.fromkeys((name for row in self.rows for name in row.environment), "")
        return [
            {name: getattr(row, name) for name in names} | blank | row.environment
            for row in self.rows
        ]

    def _verdicts(self) -> list[list[tables.Cell]]:
        return [summary.cells() for summary in summaries(self.rows).values()]

    def _headline(self) -> str:
        solved, failed = sum(row.solved for row in self.rows), len(self.failures)
        skipped = sum(row.status == "skipped" for row in self.rows)
        short = len(self.rows) - solved - failed - skipped
        others = ((short, "fell short"), (failed, "failed"), (skipped, "skipped as too large"))
        tols = " or ".join(dict.fromkeys(f"{row.tol:g}" for row in self.rows))
        return f"{solved} of {len(self.rows)} runs solved to {tols}" + "".join(
            f", {count} {what}" for count, what in others if count
        )

    def _causes(self) -> list[str]:
        return list(dict.fromkeys(f"{r.solver}: {r.status}: {r.message}" for r in self.failures))

    def __repr__(self) -> str:
        table = tables.plain_text(HEADER, self._verdicts())
        return "\n".join([table, *self._causes(), self._headline()])

    def _repr_html_(self) -> str:
        return tables.html_text(HEADER, self._verdicts(), self._headline(), self._causes())


def require_figure_format(figures: str | None) -> None:
    if figures is not None and f".{figures}" not in plots.FORMATS:
        raise ValueError(f"figures must be pdf, svg or png, not {figures!r}")
