"""A fit's checkpoint: what its optimisers have done so far.

A resumed fit runs again from its start, with the same seed. Each costly piece of work finds its entry and
skips ahead, so every later draw and decision is the one that an unbroken fit would make.
"""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bayeskern import saving

LEAST_PAUSE, PAUSE_RATIO = 1.0, 20  # between writes: the least seconds, and a multiple of the last's duration


class Checkpoint:
    """A file of entries, one for each costly piece of work. With no path it keeps nothing."""

    def __init__(self, path: Path | None = None, seed: int = 0) -> None:
        self.path, self._position, self._due = path, 0, time.monotonic() + LEAST_PAUSE
        self.skipped = 0.0  # the seconds that the replayed work took at first; they count towards `max_time`
        self._has_warned = False
        self._content: dict[str, Any] = {"seed": seed, "entries": []}
        if path is not None and not path.parent.is_dir():
            raise ValueError(f"checkpoint={str(path)!r} is in a folder that does not exist. Create it.")
        if path is not None and path.exists():
            self._content = saving.load(path)
            if not isinstance(self._content, dict):
                raise ValueError(
                    f"{path} holds a saved model, not a checkpoint. Give checkpoint another path."
                )
        self.seed = self._content["seed"]

    def belongs_to(self, problem: dict[str, Any]) -> None:
        """Refuse a file that another fit wrote. The keys of `problem` are the words that the error uses."""
        then = self._content.setdefault("problem", problem)
        if changed := [name for name, value in problem.items() if then.get(name) != value]:
            raise ValueError(
                f"The checkpoint {self.path} is from another fit: {changed[0]} differs. Restore that, "
                "give checkpoint another path, or delete the file to start afresh."
            )

    def entry(self, key: Any) -> dict[str, Any]:
        """The next piece of work's record, which its owner updates. It is empty unless the key matches."""
        if self.path is None:
            return {}
        entries, self._position = self._content["entries"], self._position + 1
        if len(entries) < self._position or entries[self._position - 1][0] != key:
            entries[self._position - 1 :] = [(key, {})]
        record = entries[self._position - 1][1]
        self.skipped += record.get("seconds", 0.0)
        return record

    def write_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self._write()

    def suspend(self) -> None:
        """Leave the file for a later fit."""
        self._write()
        self.path = None

    def finish(self) -> None:
        if self.path is not None:
            with self._warning_of_failure("deleted", "Delete it yourself, or the next fit resumes from it."):
                self.path.unlink(missing_ok=True)

    def _write(self) -> None:
        if self.path is not None:
            now = time.monotonic()
            cure = "The fit goes on, and will try again. Make room there, or give checkpoint another path."
            with self._warning_of_failure("written", cure):
                saving.dump(self._content, self.path)
            self._due = time.monotonic() + max(LEAST_PAUSE, PAUSE_RATIO * (time.monotonic() - now))

    @contextmanager
    def _warning_of_failure(self, action: str, cure: str) -> Iterator[None]:
        """A checkpoint is there to protect a fit, so a full disk must not end one."""
        try:
            yield
        except OSError as error:
            if not self._has_warned:
                cause = error.strerror or error
                warnings.warn(
                    f"The checkpoint {self.path} could not be {action}: {cause}. {cure}", stacklevel=1
                )
            self._has_warned = True
