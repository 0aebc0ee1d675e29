"""A sweep as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from cvxmetric.validation.sweeps.figures import Plot, plots_of
from cvxmetric.validation.sweeps.rows import Row
from cvxmetric.validation.sweeps.summary import conditions, grouped, summaries
from cvxmetric.validation.tables import number

MOST_FIGURES = 24  # of each kind; a page with more is slow to make and to read


def html_report(rows: Sequence[Row], headline: str, rates: Sequence[float] = ()) -> str:
    from jinja2 import Environment, StrictUndefined

    jinja = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    jinja.filters.update(number=number, image=_image)
    source = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    plots = list(plots_of(rows, rates=rates))
    return jinja.from_string(source).render(
        rows=rows,
        headline=headline,
        tables=[_table(group) for group in grouped(rows, lambda row: row.problem).values()],
        troubles=grouped(
            (row for row in rows if row.message),
            lambda row: (row.solver, row.status.replace("_", " "), row.message),
        ),
        plots={k: [p for p in plots if p.kind == k] for k in ("profile", "growth", "gaps")},
        most_figures=MOST_FIGURES,
        conditions=conditions(rows),
    )


def _table(rows: Sequence[Row]) -> dict[str, Any]:
    """Instances by solvers, for one kind of problem."""
    cells = summaries(rows)
    solvers = list(grouped(rows, lambda row: row.solver))
    lines = []
    for instance in grouped(rows, lambda row: row.instance):
        line = [cells.get((instance, solver)) for solver in solvers]
        times = (cell.seconds for cell in line if cell and cell.grade == "solved")
        lines.append((instance, line, min(times, default=None)))
    return {"problem": rows[0].problem, "solvers": solvers, "lines": lines}


def _image(plot: Plot) -> str:
    """An SVG in a data address. The browser draws its text, in any script that it has fonts for."""
    from matplotlib import rc_context

    svg = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plot.draw().savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
