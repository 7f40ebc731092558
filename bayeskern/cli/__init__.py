"""The `bayeskern` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

from bayeskern.cli.listing import listing
from bayeskern.cli.new_plugin import new_plugin


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("bayeskern", description="Write and inspect bayeskern's plugins.")
    parser.add_argument("--version", action="version", version=version("bayeskern"))
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("plugins", help="list what is installed, and what failed to load")
    new = commands.add_parser("new-plugin", help="write a plugin package, with sample classes and tests")
    new.add_argument("name", metavar="NAME", help="the package and its new folder, such as my-kernels")
    options = parser.parse_args(arguments)
    try:
        print(listing() if options.command == "plugins" else new_plugin(options.name))
    except (ValueError, OSError) as error:
        sys.exit(f"bayeskern: {error}")
