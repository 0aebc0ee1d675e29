"""Redraw docs/images/ by running the examples that the pictures stand beside: `make pictures`.

Give page names, such as `paths.md`, to redraw only theirs.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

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


if __name__ == "__main__":
    for page in [DOCS / name for name in sys.argv[1:]] or sorted(DOCS.glob("*.md")):
        redraw(page)
