"""What a sweep returns: its rows, and the tables, figures and report made from them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cvxmetric.validation import plots, tables
from cvxmetric.validation.files import PathLike, require_writable
from cvxmetric.validation.sweeps.entries import unused
from cvxmetric.validation.sweeps.figures import Plot, plots_of
from cvxmetric.validation.sweeps.report import html_report
from cvxmetric.validation.sweeps.rows import Row
from cvxmetric.validation.sweeps.summary import HEADER, MEANINGS, conditions, summaries
from cvxmetric.validation.tables import Records, Table, Tabular

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NESTED = ("parameters", "environment", "history", "trace")


@dataclass(frozen=True, eq=False, repr=False)
class Results(Tabular):
    """What `sweep` and `load_sweep` return. It prints as its `summary`.

    `to_frame` and `to_csv` have one line per run, with its settings, versions and hardware.
    `to_latex` gives the summary, under comments that record those conditions.

    Attributes
    ----------
    rows : tuple of Row
        One per run, in the order of instances, solvers and seeds.
    reused : int
        How many of them an earlier call had stored.
    """

    rows: tuple[Row, ...]
    reused: int = 0

    @property
    def failures(self) -> list[Row]:
        """The runs that broke. A run that only fell short of the tolerance is not among them."""
        return [row for row in self.rows if row.failed]

    def summary(self) -> Table:
        """One line for each instance and solver, over the seeds.

        Returns
        -------
        Table
            It prints, and has `to_frame`, `to_csv` and `to_latex`.
        """
        return Table(
            HEADER,
            [summary.cells() for summary in summaries(self.rows).values()],
            names=("solver",),
            contest=("instance",),
            notes=[*self._causes(), self._headline()],
            comments=[f"{name}: {value}" for name, value in conditions(self.rows).items()],
        )

    def to_dict(self) -> dict[str, Any]:
        """The lines of `to_frame` as plain values; a number that is not finite becomes None."""
        rows = tables.json_ready(self._runs())
        return {"passed": not self.failures, "reused": self.reused, "rows": rows}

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

    def plot(
        self,
        name: str,
        path: PathLike | None = None,
        *,
        against: str = "seconds",
        ax: Axes | None = None,
        raw: bool = True,
        rates: Sequence[float] = (),
    ) -> Figure:
        """One of the `figures` as a single panel, at the width of one column of a paper.

        Parameters
        ----------
        name : str
            Its name in `figures`, or a beginning that only one name has, such as "profile".
        path : str or path, optional
            Where to save it, as .png, .pdf or .svg.
        against : {"seconds", "iterations", "passes"}
            Which panel of a gap plot to draw.
        ax : matplotlib.axes.Axes, optional
            Draw it here.
        raw, rates
            As in `figures`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        known = self._plots(raw, rates)
        matches = [name] if name in known else [key for key in known if key.startswith(name)]
        if len(matches) != 1:
            raise ValueError(f"name one of the figures {', '.join(matches or known)}, not {name!r}")
        with plots.panel(ax, path) as axes:
            known[matches[0]].draw_panel(axes, against)
        return plots.figure_of(axes)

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
        plots.require_figure_format(figures)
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

    def _records(self) -> Records:
        runs = self._runs()
        header = list(runs[0]) if runs else []
        return header, ([run[name] for name in header] for run in runs)

    def _runs(self) -> list[dict[str, Any]]:
        names = [field.name for field in fields(Row) if field.name not in NESTED]
        # A run that took its Dask workers with it has no machine.
        blank = dict.fromkeys((name for row in self.rows for name in row.environment), "")
        return [
            {name: getattr(row, name) for name in names} | blank | row.environment
            for row in self.rows
        ]

    def _table(self) -> Table:
        return self.summary()

    def _compared(self, column: str | None) -> Table:
        column = column or "seconds"
        table = self._chosen([column])
        settings = conditions(self.rows)
        title = (
            f"{MEANINGS.get(column, column)}, with the tolerance {settings['tolerance']} and a "
            f"time limit of {settings['time limit']}, in {settings['clock']}"
        )
        return replace(table, title=title)

    def _headline(self) -> str:
        solved = sum(row.solved for row in self.rows)
        failed = len(self.failures)
        skipped = sum(row.status == "skipped" for row in self.rows)
        short = len(self.rows) - solved - failed - skipped
        others = ((short, "fell short"), (failed, "failed"), (skipped, "skipped as too large"))
        tols = " or ".join(dict.fromkeys(f"{row.tol:g}" for row in self.rows))
        return f"{solved} of {len(self.rows)} runs solved to {tols}" + "".join(
            f", {count} {what}" for count, what in others if count
        )

    def _causes(self) -> list[str]:
        return list(dict.fromkeys(f"{r.solver}: {r.status}: {r.message}" for r in self.failures))
