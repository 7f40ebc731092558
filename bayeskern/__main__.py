"""`python -m bayeskern` is the `bayeskern` command."""

from bayeskern.cli import main

main()
