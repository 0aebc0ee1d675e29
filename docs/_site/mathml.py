"""Formulas as MathML, which browsers draw without a script."""

from docutils import nodes
from latex2mathml import converter


def convert(latex, display="inline"):
    """Only a norm's left bar would grow with a sum beside it, and PSD's sign would get no space."""
    return (
        converter.convert(latex, display=display)
        .replace("<mo>&#x02016;", '<mo fence="false" stretchy="false">&#x02016;')
        .replace("<mi>&#x02AB0;</mi>", "<mo>&#x02AB0;</mo>")
    )


def visit_inline(writer, node):
    writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def visit_block(writer, node):
    writer.body.append(f'<div class="formula">{convert(node.astext(), display="block")}</div>')
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (visit_inline, None), (visit_block, None))
