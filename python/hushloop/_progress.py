"""Showing the progress of a call: on standard error, in a notebook's cell, or to the caller's function."""

import html
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from hushloop._errors import UsageError

Kind = Literal["note", "progress", "text", "end"]

#: A stage shows nothing until it has lasted this many seconds, so that quick ones stay quiet.
_PATIENCE = 0.5


@dataclass(frozen=True)
class Event:
    """News from a call in progress.

    A "note" has a line for a log, such as the job's cost. "progress" has the name of a stage as its `text`,
    and the `share` of it that is done. "text" has what the answer has grown by, and "end" is the last event.
    """

    kind: Kind
    text: str
    share: float | None


class _Cell:
    """A bar in a notebook. It is plain HTML, so it needs no widgets."""

    def __init__(self) -> None:
        self.handle: Any = None
        self.stage, self.next_update = "", 0.0

    def __call__(self, kind: Kind, text: str, share: float | None) -> None:
        now = time.monotonic()
        if kind == "note":
            print(text, file=sys.stderr)
        elif kind == "end" and self.handle:
            self.draw("")
        elif share is not None and text != self.stage:
            self.stage, self.next_update = text, now + _PATIENCE
        elif share is not None and now >= self.next_update:
            self.next_update = now + _PATIENCE
            self.draw(f'<progress value="{share:.3f}"></progress> {html.escape(text)}: {share:.0%}')

    def draw(self, markup: str) -> None:
        content = {"text/html": markup, "text/plain": ""}
        if self.handle:
            self.handle.update(content, raw=True)
        else:
            self.handle = sys.modules["IPython.display"].display(content, raw=True, display_id=True)


def _is_in_notebook() -> bool:
    return "IPython.display" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def watcher(progress: object) -> bool | Callable[[Kind, str, float | None], object]:
    """Whether to use standard error, or else the function that takes each event's fields."""
    if callable(progress):
        return lambda kind, text, share: progress(Event(kind, text, share))
    if progress is not None and not isinstance(progress, bool):
        raise UsageError("the option progress must be True, False or a function")
    return progress is not False and (_Cell() if _is_in_notebook() else True)
