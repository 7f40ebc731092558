"""Run the code of pages of the manual, and store the pictures that it draws in `docs/figures`."""

import contextlib
import re
import runpy
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import torch

ROOT = Path(__file__).parents[2]
STYLE = {"savefig.dpi": 110, "savefig.bbox": "tight"}


def code_of(page):
    """The page's Python blocks, as one script."""
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def pictures_of(page):
    """The names of the files in `docs/figures` that the page shows."""
    return set(re.findall(r"!\[[^]]*]\([\w./]*figures/([\w.-]+)\)", page.read_text("utf-8")))


def run(page, folder):
    """Run the page's code in `folder`. A warning that a reader would see is an error."""
    script = folder / "page.py"
    script.write_text(code_of(page), "utf-8")
    torch.set_num_threads(1)
    plt.switch_backend("agg")
    with contextlib.chdir(folder), plt.rc_context(STYLE), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        runpy.run_path(str(script), run_name="__main__")
    plt.close("all")


def redraw(page):
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        run(page, Path(folder))
        for name in pictures_of(page):
            shutil.copy(Path(folder, name), ROOT / "docs" / "figures")
    print(f"{page}: {time.process_time() - start:.0f} CPU seconds")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        redraw(Path(name))
