"""What `cvxmetric evaluate` prints and saves, for one data set or for several."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from cvxmetric.validation.accuracy.figures import with_raw_costs
from cvxmetric.validation.accuracy.layout import require_columns
from cvxmetric.validation.accuracy.report import FORMAT, Evaluation
from cvxmetric.validation.files import require_writable
from cvxmetric.validation.plots import require_figure_format
from cvxmetric.validation.tables import Tabular, compare, json_text, write_text

PLOTS = ("confusion", "objective", "embedding")


@dataclass(frozen=True)
class Outputs:
    """What is printed and saved. `several` says whether there is more than one data set."""

    several: bool
    as_json: bool
    csv: Path | None
    latex: Path | None
    columns: list[str] | None
    compare: str | None
    caption: str | None
    plots: Path | None
    figures: str

    def check(self) -> None:
        """Refuse a hopeless request before the fits."""
        require_figure_format(self.figures)
        if self.columns is not None and (self.several or self.compare):
            raise ValueError("a table of several data sets or groups shows one column: --compare")
        require_columns([self.compare] if self.compare else self.columns or [])
        for path in filter(None, (self.csv, self.latex)):
            require_writable(path)
        if self.csv and self.latex and self.csv.resolve() == self.latex.resolve():
            raise ValueError(f"cannot write {self.latex}: it is another output")
        if self.plots and not self.plots.is_dir() and require_writable(self.plots).exists():
            raise ValueError(f"cannot write plots in {self.plots}: it is a file, not a folder")

    def refuse_to_overwrite(self, inputs: list[Path]) -> None:
        for path in filter(None, (self.csv, self.latex)):
            if path.resolve() in [source.resolve() for source in inputs]:
                raise ValueError(f"cannot write {path}: it is the data")

    def write(self, results: list[Evaluation]) -> None:
        shown: Tabular = results[0]
        if self.several or self.compare:
            shown = compare(results, self.compare)
        elif self.columns is not None:
            shown = shown._chosen(self.columns)
        if self.csv:
            first, *others = (result.to_csv() for result in results)
            write_text(self.csv, first + "".join(text.partition("\n")[2] for text in others))
        if self.latex:
            shown.to_latex(self.latex, caption=self.caption)
        documents = [result.to_dict() for result in results]
        document = {"format": FORMAT, "evaluations": documents} if self.several else documents[0]
        # After the files, since Ctrl-C also ends the program at the other end of a pipe.
        print(json_text(document) if self.as_json else shown, flush=True)
        if self.plots:
            self.plots.mkdir(exist_ok=True)
            for result in results:
                self._save_plots(result, self.plots)

    def _save_plots(self, result: Evaluation, folder: Path) -> None:
        prefix = f"{result.name}-" if self.several else ""
        for name in (*PLOTS, "convergence") if with_raw_costs(result) else PLOTS:
            getattr(result, f"plot_{name}")(folder / f"{prefix}{name}.{self.figures}")
