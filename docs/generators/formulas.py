"""LaTeX as MathML, which browsers typeset with no script and no network."""

import html
import re

from latex2mathml.converter import convert

# How `pymdownx.arithmatex` marks a formula: a span within a line, or a div on a line of its own.
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
DISPLAY = {"span": "inline", "div": "block"}


def typeset(page):
    return FORMULA.sub(lambda found: convert(html.unescape(found[2]), display=DISPLAY[found[1]]), page)
