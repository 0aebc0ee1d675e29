"""Redraw docs/images/ by running the examples that the pictures stand beside: `make pictures`.

Give page names, such as `tutorial.md`, to redraw only theirs. The README's picture is drawn here.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

import cvxmetric as cm
from cvxmetric.validation.instances.from_data import lasso_from_data, step_from_data

DOCS = Path(__file__).parents[1]
BLOCK_OR_PICTURE = re.compile(
    r"^```(sh|python)\n(.*?)^```|^!\[[^]]*\]\(images/([^)]+)\)", re.MULTILINE | re.DOTALL
)


def examples(text):
    """For each picture, the command above it, or the page's Python up to there."""
    python, command = "", None
    for language, code, picture in BLOCK_OR_PICTURE.findall(text):
        if language == "python":
            python += code
            command = (sys.executable, "-c", python)
        elif language:
            command = ("sh", "-ec", code)
        else:
            yield picture, command


def redraw(page):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        last = None
        for picture, command in examples(page.read_text(encoding="utf-8")):
            if command is None:
                continue  # no example above it: it is another page's picture
            if command != last:
                subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, check=True)
                last = command
            if not (drawn := list(Path(folder).rglob(picture))):
                sys.exit(f"{page.name}: the example above {picture} writes no file of that name")
            shutil.copyfile(drawn[0], DOCS / "images" / picture)


def draw_panel(axes, title, problem, solver, name):
    """One paper's method against the optimum that SCS and Clarabel find."""
    report = cm.cross_check(problem, ["scs", "clarabel", solver])
    if not report.passed:
        sys.exit(str(report))
    *references, row = report.rows
    optimum = min(reference.objective for reference in references)
    iterates = {point.iteration + 1: point.objective for point in row.solution.trace}
    axes.axhline(optimum, color="#0072b2", ls="--", label=f"SCS and Clarabel: {optimum:.8g}")
    label = f"{name}: {row.objective:.8g}"
    axes.plot(
        iterates.keys(), iterates.values(), "o-", color="#d55e00", markevery=[-1], label=label
    )
    axes.set(title=title, xscale="log", xlabel="iterate", ylabel="objective")
    axes.xaxis.set_major_formatter("{x:g}")
    if max(iterates.values()) > 10 * optimum:
        axes.set(yscale="log", ylim=(0.8 * optimum, 2.5 * max(iterates.values())))
        axes.yaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right", handlelength=1.2, borderaxespad=0)


def draw_for_readme():
    """The two problems of `cvxmetric check`. No time is shown, so any machine draws the same."""
    data = cm.load("handwritten")
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    step = step_from_data(data, 10, 1000, 0, C=1.0)
    draw_panel(left, "HM3L's M-step", step, "subgradient", "subgradient method")
    lasso = lasso_from_data(data, 300, 0.1, 0)
    draw_panel(right, "MT-SRML's group lasso", lasso, "apg", "APG")
    figure.savefig(DOCS / "images" / "agreement.png", dpi=130)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["README.md", *sorted(page.name for page in DOCS.glob("*.md"))]:
        if name == "README.md":
            draw_for_readme()
        else:
            redraw(DOCS / name)
