"""Every public class lists its parameters and attributes in numpydoc form, and has an example that runs."""

import doctest
import inspect
import re
import subprocess
import sys
import types

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from sklearn.base import BaseEstimator, is_classifier

import bayeskern as bk
from bayeskern.glossary import documented

RETURNED = bk.Comparison, bk.Problem  # users never build these
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def public():
    """Each public class and function once, under its first name. A catalogue's `dir` has its plugins."""
    things = {name: getattr(bk, name) for name in bk.__all__}
    for place, module in list(things.items()):
        if inspect.ismodule(module):
            names = dir(module) if "__dir__" in vars(module) else module.__all__
            things |= {f"{place}.{name}": getattr(module, name) for name in names}
    names = {}
    for name, thing in things.items():
        if (inspect.isclass(thing) or inspect.isfunction(thing)) and thing.__module__.startswith("bayeskern"):
            names.setdefault(thing, name)
    return names


def each(condition):
    cases = [pytest.param(thing, id=name) for thing, name in public().items() if condition(thing)]
    return pytest.mark.parametrize("thing", cases)


def section(thing, title):
    parts = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(thing.__doc__ or ""))
    return dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")


def described(thing, title):
    """The names in a section that have both a type and a description."""
    headings = re.findall(r"^([\w, *]+) : .+\n +\S", section(thing, title), flags=re.MULTILINE)
    return {name for heading in headings for name in re.findall(r"\w+", heading)}


@each(lambda thing: thing not in RETURNED)
def test_every_parameter_is_described(thing):
    parameters = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters.values()
    starred = {p.name for p in parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    assert described(thing, "Parameters") - starred == {p.name for p in parameters} - starred - {"self"}


@each(lambda thing: inspect.isclass(thing) and issubclass(thing, BaseEstimator) and hasattr(thing, "fit"))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_fitted_attribute_is_described(thing, rng):
    X, model = pd.DataFrame(rng.uniform(size=(20, 2)), columns=["a", "b"]), thing()
    model.set_params(**{name: 2 for name in ("max_steps", "n_inducing") if name in model.get_params()})
    model.fit(X, X.a > 0.5 if is_classifier(model) else X.a)
    fitted = {name for name in dir(model) if re.fullmatch(r"[a-z]\w*_", name) and hasattr(model, name)}
    assert fitted <= described(thing, "Attributes")


@each(lambda thing: inspect.isclass(thing) and issubclass(thing, bk.Kernel))
def test_every_value_that_a_kernel_learns_is_listed(thing):
    kernel = thing([[1.0]]) if thing is bk.kernels.Precomputed else thing()
    held = {name for name, part in kernel.named_children() if isinstance(part, bk.Parameter)}
    headings = re.findall(r"^([\w, ]+) : ", section(thing, "Attributes"), flags=re.MULTILINE)
    assert held <= set(", ".join(headings).split(", "))


@each(lambda thing: inspect.isclass(thing) or section(thing, "Examples"))
def test_the_example_runs(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ">>> " in section(thing, "Examples")
    namespace = types.ModuleType("example")  # a module, so that an example's classes can be pickled
    monkeypatch.setitem(sys.modules, "example", namespace)
    vars(namespace).update(bk=bk, np=np, pyro=pyro, torch=torch)
    test = doctest.DocTestParser().get_doctest(thing.__doc__, {}, thing.__name__, None, 0)
    test.globs = vars(namespace)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=FLAGS), []
    assert not runner.run(test, out=report.append).failed, "".join(report)


def test_an_entry_comes_from_the_class_or_else_its_base_or_else_the_glossary():
    class Base:
        """A base.

        Parameters
        ----------
        max_steps : int
            From the base.
        size : int
            Overruled.
        """

    @documented
    class Model(Base):
        """A model.

        Parameters
        ----------
        size : int
            From the class.

        Attributes
        ----------
        kernel_, classes_
        size_ : int
            The size.

        Examples
        --------
        >>> Model(3)
        """

        def __init__(self, size, device="cpu", max_steps=None): ...

    assert re.findall(r"^(\w+) : ", Model.__doc__, flags=re.MULTILINE) == [
        *("size", "device", "max_steps"),
        *("kernel_", "classes_", "size_"),
    ]
    assert "size : int\n    From the class.\ndevice : str or torch.device, default='cpu'\n" in Model.__doc__
    assert "max_steps : int, default=None\n    From the base.\n" in Model.__doc__
    assert section(Model, "Examples") == ">>> Model(3)"


def test_the_glossary_works_where_python_drops_docstrings():
    code = f"import runpy; runpy.run_path({inspect.getfile(documented)!r})['documented'](type('A', (), {{}}))"
    subprocess.run([sys.executable, "-OO", "-c", code], check=True)
