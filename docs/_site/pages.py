"""The pages are plain Markdown. Their ordinary links become the site's menus and listings."""

import re

# The menu's entries are the links that begin a row of one of the index's tables.
ENTRY = re.compile(r"^\| \[([^]]+)\]\(([\w-]+)\.md\)", re.MULTILINE)
SECTION = re.compile(r"^(?=##+ )", re.MULTILINE)
SOURCE_LINK = re.compile(r"^\[`(.+\.py)`\]\((.+\.py)\)$", re.MULTILINE)

MENU = """
```{{toctree}}
:hidden:
{caption}

{entries}
```
"""
BESIDE = """{heading}

<div class="beside"><div>

{formula}

</div><div>

```{{literalinclude}} {path}
:language: python
:pyobject: declare
:caption: {name}
```

</div></div>

{rest}"""


def with_menu(section):
    if not (entries := ENTRY.findall(section)):
        return section
    caption = ":caption: " + section.splitlines()[0].lstrip("# ")
    lines = "\n".join(f"{title} <{page}>" for title, page in entries)
    return section + MENU.format(caption=caption, entries=lines)


def with_declaration(section):
    """A link to a declaration, alone on its line, becomes its source beside the text above it."""
    if not (link := SOURCE_LINK.search(section)):
        return section
    heading, formula = section[: link.start()].split("\n", 1)
    rest = section[link.end() :]
    return BESIDE.format(heading=heading, formula=formula, name=link[1], path=link[2], rest=rest)


def rewrite(app, page, source):
    sections = SECTION.split(source[0])
    if page == "index":
        source[0] = "".join(map(with_menu, sections))
    elif SOURCE_LINK.search(source[0]):
        source[0] = "---\nhide-toc: true\n---\n" + "".join(map(with_declaration, sections))


def setup(app):
    app.connect("source-read", rewrite)
