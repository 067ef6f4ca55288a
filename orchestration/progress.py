"""Shows a step's progress on stderr by following its events, wherever the step runs."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from lmkiln.events import read_segments
from lmkiln.storage import Location

_SECONDS_BETWEEN_LINES = 10  # where there is no terminal to draw a bar on


def say(message: str) -> None:
    print(f"{message}\n", end="", file=sys.stderr, flush=True)  # in one piece, since several steps may speak at once


class _Display:
    """A terminal has room for one live display, so the steps that are running share it."""

    def __init__(self) -> None:
        self.bars: Any = None
        self._turn = threading.Lock()

    @contextmanager
    def bar(self, name: str) -> Iterator[int]:
        from rich import progress as bars
        from rich.console import Console

        with self._turn:
            if not (self.bars and self.bars.task_ids):
                self.bars = bars.Progress(
                    bars.TextColumn("{task.description}", style="bold", markup=False),
                    bars.BarColumn(),
                    bars.TaskProgressColumn(),
                    bars.TimeElapsedColumn(),
                    bars.TextColumn("{task.fields[detail]}", markup=False),
                    console=Console(stderr=True),
                    transient=True,
                    refresh_per_second=2,
                    disable=not sys.stderr.isatty(),
                )
                self.bars.start()
            bar = self.bars.add_task(name, total=None, detail="")
        try:
            yield bar
        finally:
            with self._turn:
                if self.bars.task_ids == [bar]:
                    self.bars.stop()
                self.bars.remove_task(bar)


_display = _Display()


class _Follower:
    def __init__(self, name: str, events: Location, bar: int) -> None:
        self.name, self.events, self.segment = name, events, len(events.children())
        self.bars, self.bar = _display.bars, bar
        self._first: tuple[float, float, float] | None = None
        self._said_at = time.monotonic()

    def read(self) -> None:
        for segment in read_segments(self.events, self.segment):
            self.segment += 1
            for event in segment:
                if event["kind"] == "note":
                    say(f"{self.name}: {event['text']}")
                elif event["kind"] == "progress":
                    self._show(event["done"], event["total"], event["time"], event["detail"])

    def _show(self, done: float, total: float, at: float, detail: str) -> None:
        if not self._first or self._first[1] != total or done <= self._first[0]:
            self._first = done, total, at  # a new phase, or a resume
        else:
            left = (total - done) * (at - self._first[2]) / (done - self._first[0])
            detail = f"{timedelta(seconds=round(left))} left, {detail}"
        self.bars.update(self.bar, completed=done, total=total, detail=detail)
        if self.bars.disable and time.monotonic() - self._said_at >= _SECONDS_BETWEEN_LINES:
            self._said_at = time.monotonic()
            say(f"{self.name}: {done:,.0f}/{total:,.0f}{', ' * bool(detail)}{detail}")


@contextmanager
def following(name: str, events: Location) -> Iterator[None]:
    with _display.bar(name) as bar:
        follower, finished = _Follower(name, events, bar), threading.Event()

        def follow() -> None:
            while not finished.wait(0.25):
                follower.read()
            follower.read()

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
