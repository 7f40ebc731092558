"""MkDocs hooks: the README, the notebooks, the registry and the docstrings become typeset pages."""

import re
from pathlib import Path

from mkdocs.structure.files import File

import catalogues
import formulas
import notebooks
import reference

ROOT = Path(__file__).parents[2]


def on_files(files, config):
    contents = {"index.md": (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")}
    contents |= catalogues.pictures()
    for path in ROOT.glob("tutorials/*.ipynb"):
        contents |= notebooks.page_and_pictures(path)
    for place, content in contents.items():
        files.append(File.generated(config, place, content=content))


def on_page_markdown(markdown, **_):
    def generated(match):
        return reference.page() if match[1] == "reference" else catalogues.page(match[1])

    markdown = re.sub(r"\]\((?:\.\./)?((?:\.\./)*tutorials/[\w-]+)\.ipynb\)", r"](\1.md)", markdown)
    return re.sub(r"\*`make docs` fills this page with the (\w+)\..*\*", generated, markdown)


def on_page_content(html, **_):
    return formulas.typeset(html)
