"""`bayeskern plugins`."""

import textwrap
import warnings

from bayeskern import registry

LINE_WIDTH = 100


def listing() -> str:
    """Each entry point, with its classes and its faults."""
    with warnings.catch_warnings(action="ignore"):  # faults are listed below
        providers = registry.providers()
    lines = []
    for provider in providers:
        lines.append(f"{provider.name}, from the package {provider.package}")
        facts = [f"{kind}: {', '.join(sorted(names))}" for kind, names in provider.classes.items()]
        for fact in facts + provider.faults:
            lines.append(textwrap.fill(fact, LINE_WIDTH, initial_indent="  ", subsequent_indent="      "))
    return "\n".join(lines)
