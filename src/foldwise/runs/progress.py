"""What the user sees while waiting. All of it goes to stderr."""

import sys
import threading
from types import TracebackType
from typing import Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from foldwise.runs.tally import Tally

_PLAIN_EVERY = 15
"""Seconds between lines when stderr is no terminal."""


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.1f} days"


class Progress:
    """One line that updates on a terminal, and plain lines in a pipe, a log or a notebook."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, force_jupyter=False)
        self._stage: tuple[str, Tally, str] | None = None
        self._over = threading.Event()
        self._painter = threading.Thread(target=self._paint, daemon=True)

    def say(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)

    def follow(self, title: str, tally: Tally, unit: str = "fits") -> None:
        self._stage = title, tally, unit

    def rest(self) -> None:
        self._stage = None

    def __enter__(self) -> Self:
        self._painter.start()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._over.set()
        self._painter.join()

    def _paint(self) -> None:
        if self._console.is_terminal and sys.stderr.isatty():
            with Live(console=self._console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
                while not self._over.wait(0.25):
                    live.update(self._row(), refresh=True)
        else:
            shown = ""
            while not self._over.wait(_PLAIN_EVERY):
                if (stage := self._stage) and (line := f"{stage[0]}: {_status(*stage[1:])}") != shown:
                    self.say(shown := line)

    def _row(self) -> RenderableType:
        if not (stage := self._stage):
            return Text()
        title, tally, unit = stage
        row = Table.grid(padding=(0, 1))
        row.add_row(Text(title), ProgressBar(max(1, tally.planned), tally.done, width=12), Text(_status(tally, unit)))
        return row


def _status(tally: Tally, unit: str) -> str:
    parts = [f"{tally.done:,}/{max(tally.planned, tally.done):,} {unit}"]
    if tally.done:
        parts.append(f"{duration(tally.seconds_left())} left")
    if tally.best:
        parts.append(f"best: trial {tally.best[0]}, {tally.best[1]:.3f} (optimistic)")
    return ", ".join(parts)
