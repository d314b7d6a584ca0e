"""Lets the pages and docstrings stay as they read best in the repository."""

import re
from pathlib import Path

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml


def link_to_site(app, name, source):
    """A link to an example's script leads to its page, with the output and the pictures."""
    source[0] = re.sub(r"\]\(\.\./examples/(\w+)\.py\)", r"](examples/\1.rst)", source[0])
    source[0] = source[0].replace("](../examples)", "](examples/index.rst)")
    source[0] = source[0].replace("](../CHANGELOG.md", "](changelog.md")


def add_navigation(app, name, source):
    """The sidebar's contents would be noise on the first page as plain Markdown."""
    if name == "index":
        source[0] += Path(__file__).with_name("navigation.md").read_text("utf-8")


def read_dollars(app, kind, name, thing, options, lines):
    """Docstrings write mathematics between dollars, as the pages do."""
    text = re.sub(r"^( *)\$\$(.+?)\$\$", r"\1.. math:: \2", "\n".join(lines), flags=re.M)
    lines[:] = re.sub(r"(?<![\w$])\$([^\s$][^$\n]*)\$(?![\w$])", r":math:`\1`", text).split("\n")


def write_mathml(translator, node):
    """Browsers draw MathML themselves, so the site needs no script from elsewhere."""
    formula = tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block))
    translator.body.append(formula)
    raise nodes.SkipNode


def setup(app):
    app.connect("source-read", link_to_site)
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", read_dollars)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    return {"parallel_read_safe": True}
