"""Signatures and docstrings as Markdown."""

import inspect
import re

import bayeskern as bk

MODULES = "plot", "testing", "kernels", "likelihoods", "engines", "mkl", "geometry", "linalg", "checks"
KINDS = "kernels", "strategies", "hyperkernels"  # docs/catalogue lists these, so the reference does not
LISTS = "Parameters", "Attributes", "Returns", "Yields", "Raises", "See Also"  # sections of a docstring


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    plain = inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"])
    return f"{name}{plain}"


def prose(thing, notes=()):
    """Its numpydoc docstring as Markdown."""
    summary, *parts = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(thing.__doc__ or ""))
    sections = [
        f"**{title}**\n\n{(entries if title in LISTS else paragraphs)(text)}"
        for title, text in zip(parts[::2], parts[1::2], strict=True)
    ]
    return "\n\n".join([paragraphs(summary), *notes, *sections])


def entries(text):
    """A list with an item for each `name : type` and the indented description below it."""
    items = []
    for heading, description in re.findall(r"^(\S.*)((?:\n+ .*)*)", text, flags=re.M):
        name, _, kind = heading.partition(" : ")
        label = f"`{name}`" + (f" ({escaped(kind)})" if kind else "")
        items.append(f"- {label}" + (f": {escaped(' '.join(description.split()))}" if description else ""))
    return "\n".join(items)


def paragraphs(text):
    """Sentences, and a block of code for each example."""
    parts = re.split(r"^(>>> .*(?:\n.+)*)", text, flags=re.M)
    return "".join(f"\n```pycon\n{part}\n```" if at % 2 else escaped(part) for at, part in enumerate(parts))


def escaped(text):
    """Outside code, formulas use characters that Markdown would read as markup."""
    parts = re.split(r"(`[^`]*`)", text)
    return "".join(part if at % 2 else re.sub(r"([_*\[\]])", r"\\\1", part) for at, part in enumerate(parts))


def entry(name, thing, depth=3, notes=()):
    """A heading, the signature and the docstring, with any `notes` after its opening paragraphs."""
    called = thing.__init__ if inspect.isclass(thing) else thing
    line = signature(name, called) if inspect.isfunction(called) and is_ours(called) else f"{name}()"
    line = name if thing in (bk.Comparison, bk.Problem) else line  # users never build these
    return f"{'#' * depth} {name}\n\n```{{.python .signature}}\n{line}\n```\n\n{prose(thing, notes)}\n"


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
        if callable(member) and not is_ours(member):  # scikit-learn adds it, or documents it
            continue
        call = signature(name, member) if callable(member) else name
        text = prose(member).replace("\n", "\n    ")
        lines.append(f"- `{call}`" + (f"<br>{text}" if text else ""))
    return "\n**Members**\n\n" + "\n\n".join(lines) + "\n" if lines else ""


def registered(kind):
    """The classes of one kind that bayeskern's own package registers, by name."""
    classes = {name: getattr(getattr(bk, kind), name) for name in bk.available(kind)}
    return {name: cls for name, cls in classes.items() if is_ours(cls)}


def page():
    catalogued, sections = {cls for kind in KINDS for cls in registered(kind).values()}, []
    for module in [bk, *(getattr(bk, name) for name in MODULES)]:
        sections.append(f"## {module.__name__}\n\n{prose(module)}\n")
        is_open = module in (bk.likelihoods, bk.engines)  # plugins add to them
        for name in dir(module) if is_open else module.__all__:
            thing = getattr(module, name)
            if (inspect.isclass(thing) or inspect.isfunction(thing)) and thing not in catalogued:
                catalogued.add(thing)
                inherited = [base for base in getattr(thing, "__mro__", [])[1:] if base in catalogued]
                own = {base for base in getattr(thing, "__mro__", []) if is_ours(base)}
                own -= {ancestor for base in inherited for ancestor in base.__mro__}
                sections.append(entry(name, thing) + (methods(thing, own.__contains__) if own else ""))
    return "\n".join(sections)
