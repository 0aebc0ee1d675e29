"""Docstrings are written for `help()`: their maths is plain text, and a formula is indented."""

import re

CODE_OR_MARKUP = re.compile(r"(``.+?``|`.+?`)|([|*]|(?<=\S)_(?!\w))")
NAMES_AN_ARGUMENT = re.compile(r"\*{1,2}\w+( :|$)")


def indent(line):
    return len(line) - len(line.lstrip())


def as_restructured_text(lines):
    """Make each indented formula a literal block, and keep bars and stars from being markup."""
    above, after_blank, verbatim_from = "", False, None
    for line in lines:
        if line.strip():
            if verbatim_from is not None and indent(line) < verbatim_from:
                verbatim_from = None
            if verbatim_from is None and after_blank and indent(line) > indent(above):
                verbatim_from = indent(above) + 1
                if not above.endswith("::") and not above.lstrip().startswith(".. "):
                    yield from (" " * indent(above) + "::", "")
            is_prose = not (
                line.lstrip().startswith((">>>", "...")) or NAMES_AN_ARGUMENT.match(line)
            )
            if verbatim_from is None and is_prose:
                line = CODE_OR_MARKUP.sub(lambda found: found[1] or "\\" + found[2], line)
            above = line
        after_blank = not line.strip()
        yield line


def rewrite(app, what, name, thing, options, lines):
    lines[:] = list(as_restructured_text(lines))


def setup(app):
    app.connect("autodoc-process-docstring", rewrite, priority=400)  # before numpydoc
