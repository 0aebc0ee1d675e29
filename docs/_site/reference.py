"""The reference: a page for each public name and each command, found by asking the package."""

import inspect
import shutil
from collections import defaultdict
from pathlib import Path

import typer
from docutils import nodes
from sphinx import addnodes

import cvxmetric
from cvxmetric.cli import app as commands
from cvxmetric.formulations.verified_problem import VerifiedProblem

GROUPS = {  # by the folder that defines a name
    "formulations": "Problems",
    "solvers": "Solving and proving",
    "estimators": "Estimators",
    "datasets": "Data",
    "validation": "Checking, comparing and storing",
}


def public_names(module):
    for name in module.__all__:
        if inspect.ismodule(thing := getattr(module, name)):
            yield from public_names(thing)
        elif module is cvxmetric or getattr(cvxmetric, name, None) is not thing:
            yield module.__name__, name, thing


def group_of(module, thing):
    if module != "cvxmetric":
        return module.replace("cvxmetric", "cm")
    return GROUPS.get(thing.__module__.split(".")[1], GROUPS["solvers"])


def own_members(kind):
    """Ours only: scikit-learn and Python document what they hand down."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("cvxmetric")]
    if issubclass(kind, cvxmetric.Problem | cvxmetric.Solver) and not inspect.isabstract(kind):
        # The interface stands once, on the page of its abstract class.
        shared = cvxmetric.Problem, VerifiedProblem, cvxmetric.Solver
        ours = [base for base in ours if base not in shared]
        interface = {name for base in shared for name in vars(base)} - {"to_cvxpy"}
    else:
        interface = set()
    return sorted(
        {
            name
            for base in ours
            for name, member in vars(base).items()
            if not name.startswith(("_", "set_")) and name not in interface
            if hasattr(member, "__get__") and member.__doc__
        }
    )


def page_of(module, name, thing):
    page = f"{name}\n{'=' * len(name)}\n\n.. currentmodule:: {module}\n\n"
    if not inspect.isclass(thing):
        return page + f".. autofunction:: {name}\n"
    members = ", ".join(own_members(thing))
    return page + f".. autoclass:: {name}\n" + (f"   :members: {members}\n" if members else "")


def command_page():
    lines = ["# Flags", "", "This is what `--help` prints for each [command](../command-line.md)."]
    for name, command in typer.main.get_command(commands).commands.items():
        lines += ["", f"## {name}", "", inspect.cleandoc(command.help), ""]
        lines += ["| Argument | Default | Meaning |", "| --- | --- | --- |"]
        for flag in command.params:
            if not getattr(flag, "hidden", False):
                names = "<br>".join(f"`{word}`" for word in (*flag.opts, *flag.secondary_opts))
                default = (
                    "" if flag.default is None or flag.default is False else f"`{flag.default}`"
                )
                meaning = (flag.help or "").replace("|", r"\|").replace("\\[", "[")
                lines.append(f"| {names} | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


def write_pages(app, config):
    folder = Path(app.srcdir, "reference")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    groups = defaultdict(list, {title: [] for title in GROUPS.values()})
    for module, name, thing in public_names(cvxmetric):
        # Where file names ignore case, a class must not take its function's page.
        stem = f"{module}.{name}" + ("-class" if inspect.isclass(thing) else "")
        (folder / f"{stem}.rst").write_text(page_of(module, name, thing), encoding="utf-8")
        groups[group_of(module, thing)].append((f"{module}.{name}", stem))
    menu = []
    for title, members in groups.items():
        table = "".join(f"   ~{name}\n" for name, _ in members)
        entries = "".join(f"   {stem}\n" for _, stem in members)
        menu.append(stem := title.lower().replace(",", "").replace(" ", "-"))
        (folder / f"{stem}.rst").write_text(
            f"{title}\n{'=' * len(title)}\n\n.. autosummary::\n   :nosignatures:\n\n{table}\n"
            f".. toctree::\n   :hidden:\n\n{entries}",
            encoding="utf-8",
        )
    (folder / "flags.md").write_text(command_page(), encoding="utf-8")
    app.reference_pages = [*menu, "flags"]


def list_pages(app, page, source):
    if page == "api":
        entries = "\n".join(f"reference/{stem}" for stem in app.reference_pages)
        source[0] += f"\n```{{toctree}}\n:maxdepth: 2\n\n{entries}\n```\n"


def link_names(app, tree):
    """`cm.solve` in a page leads to its entry."""
    for code in list(tree.findall(nodes.literal)):
        text = code.astext()
        if text.startswith("cm.") and not isinstance(
            code.parent, addnodes.pending_xref | nodes.reference
        ):
            target = "cvxmetric" + text.removeprefix("cm").split("(")[0]
            link = addnodes.pending_xref("", refdomain="py", reftype="obj", reftarget=target)
            code.replace_self(link)
            link += code


def setup(app):
    app.connect("config-inited", write_pages)
    app.connect("source-read", list_pages)
    app.connect("doctree-read", link_names)
