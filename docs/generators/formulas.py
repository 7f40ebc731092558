"""LaTeX as MathML, which browsers typeset with no script and no network."""

import html
import re

from latex2mathml.converter import convert

# How `pymdownx.arithmatex` marks a formula: a span within a line, or a div on a line of its own.
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
DISPLAY = {"span": "inline", "div": "block"}
# The converter marks these as variables, which get no space around them.
FUNCTION = re.compile(r"<mi>(log|ln|exp|sin|cos|arccos)</mi>")
SPACED_FUNCTION = r'<mo lspace="0.17em" rspace="0.17em">\1</mo>'
TILDE, DISTRIBUTED_AS = "<mi>&#x0007E;</mi>", "<mo>&sim;</mo>"


def typeset(page):
    return FORMULA.sub(lambda found: mathml(html.unescape(found[2]), DISPLAY[found[1]]), page)


def mathml(latex, display):
    return FUNCTION.sub(SPACED_FUNCTION, convert(latex, display=display)).replace(TILDE, DISTRIBUTED_AS)
