"""Signatures and docstrings as Markdown."""

import inspect
import re

import bayeskern as bk

MODULES = "plot", "testing", "kernels", "mkl", "geometry", "checks"


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    plain = inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])
    return f"{name}{plain}"


def prose(thing):
    """Its docstring, with the entries under `Args:` and `Attributes:` as lists."""
    text = inspect.cleandoc(thing.__doc__ or "")
    text = re.sub(
        r"^(Args|Attributes):$", lambda m: f"**{m[1].replace('Args', 'Arguments')}**\n", text, flags=re.M
    )
    text = re.sub(r"^    (\w+(?:, \w+)*):", r"- `\1`:", text, flags=re.M)
    # Outside code, formulas use characters that Markdown would read as markup.
    parts = re.split(r"(`[^`]*`|\*\*\w+\*\*)", text)
    return "".join(part if at % 2 else re.sub(r"([_*\[\]])", r"\\\1", part) for at, part in enumerate(parts))


def entry(name, thing, depth=3):
    called = thing.__init__ if inspect.isclass(thing) else thing
    line = signature(name, called) if inspect.isfunction(called) and is_ours(called) else f"{name}()"
    line = name if thing in (bk.Comparison, bk.Problem) else line  # users never build these
    return f"{'#' * depth} {name}\n\n```{{.python .signature}}\n{line}\n```\n\n{prose(thing)}\n"


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("bayeskern")


def methods(cls, is_listed=is_ours):
    """A list of its public methods and properties, from the bases that `is_listed`."""
    lines = []
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        member = getattr(cls, name)
        if (
            name.startswith("_")
            or not is_listed(owner)
            or not inspect.isroutine(member) | isinstance(member, property)
        ):
            continue
        if re.fullmatch("set_.*_request", name):  # scikit-learn adds these
            continue
        call = signature(name, member) if callable(member) else name
        text = prose(member).replace("\n", "\n    ")
        lines.append(f"- `{call}`" + (f"<br>{text}" if text else ""))
    return "\n**Members**\n\n" + "\n\n".join(lines) + "\n" if lines else ""


def page():
    catalogued, sections = {getattr(bk.kernels, name) for name in bk.available("kernels")}, []
    for module in [bk, *(getattr(bk, name) for name in MODULES)]:
        sections.append(f"## {module.__name__}\n\n{prose(module)}\n")
        for name in module.__all__:
            thing = getattr(module, name)
            if (inspect.isclass(thing) or inspect.isfunction(thing)) and thing not in catalogued:
                catalogued.add(thing)
                inherited = [base for base in getattr(thing, "__mro__", [])[1:] if base in catalogued]
                own = {base for base in getattr(thing, "__mro__", []) if is_ours(base)}
                own -= {ancestor for base in inherited for ancestor in base.__mro__}
                sections.append(entry(name, thing) + (methods(thing, own.__contains__) if own else ""))
    return "\n".join(sections)
