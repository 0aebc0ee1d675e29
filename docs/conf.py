"""The manual's site: `make docs`. It loads nothing from the network."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "_site"))

project = html_title = "cvxmetric"
release = metadata.version("cvxmetric")
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.viewcode",
    # Ours, in _site/
    "docstrings",
    "mathml",
    "pages",
    "reference",
]
exclude_patterns = ["_site"]

myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 4
myst_dmath_allow_space = False
smartquotes = False  # a prime is a transpose, and two hyphens begin a flag

highlight_language = "none"  # a docstring's indented block is a formula
default_role = "py:obj"
autosummary_generate = False
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"
viewcode_follow_imported_members = True

html_theme = "furo"
html_math_renderer = "mathml"
html_static_path = ["_site/static"]
html_css_files = ["manual.css"]
html_show_copyright = False
html_copy_source = False
