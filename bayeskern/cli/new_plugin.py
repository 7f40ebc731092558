"""`bayeskern new-plugin NAME`."""

import keyword
import os
import re
import sys
from importlib.metadata import packages_distributions
from importlib.resources import files
from pathlib import Path
from string import Template

PLACES = {  # where each file of `template/` goes in the new package
    "README.md": "README.md",
    "pyproject.toml": "pyproject.toml",
    "hooks.py": "src/$module/__init__.py",
    "kernel.py": "src/$module/kernel.py",
    "likelihood.py": "src/$module/likelihood.py",
    "strategy.py": "src/$module/strategy.py",
    "hyperkernel.py": "src/$module/hyperkernel.py",
    "tests.py": "tests/test_$module.py",
}


def new_plugin(name: str) -> str:
    """Write the package into a new folder, and say what to do next."""
    module = name.lower().replace("-", "_")
    _check_name(name, module)
    # Classes start with the package's name, so that two new plugins do not clash.
    stem = re.sub("^bayeskern_(?=[a-z])", "", module).title().replace("_", "")
    names = {"name": name, "module": module, "Stem": stem}
    Path(name).mkdir()
    for source, place in PLACES.items():
        path = Path(name, Template(place).substitute(names))
        path.parent.mkdir(parents=True, exist_ok=True)
        text = files("bayeskern.cli").joinpath(f"template/{source}.in").read_text("utf-8")
        path.write_text(Template(text).substitute(names), "utf-8")
    return (
        f"Wrote {name}/ with {stem}Kernel, {stem}Likelihood, {stem}Strategy and {stem}Hyperkernel.\n"
        f"Each has a file in {name}/src/{module}/, and __init__.py there lists them.\n"
        "Put in your own formulas, and delete the classes that you do not need. Then:\n\n"
        f'    pip install --editable "./{name}[test]"\n    pytest {name}\n    bayeskern plugins'
    )


def _check_name(name: str, module: str) -> None:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise ValueError(
            f"{name!r} cannot name a package. Start with a letter, and join letters and digits with - or _."
        )
    if os.path.lexists(name):
        raise ValueError(f"{name} already exists, so nothing was written. Move it, or choose another name.")
    if keyword.iskeyword(module) or module in {*sys.stdlib_module_names, *packages_distributions()}:
        raise ValueError(f"Python or an installed package already uses the name {module}. Choose another.")
