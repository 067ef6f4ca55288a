"""The CPU, memory and GPU that a step uses, measured by the process that does its work."""

import sys
import time
from contextlib import suppress
from typing import Any

from lmkiln.events import EventLog
from lmkiln.step import Metrics
from lmkiln.storage import Location


class Gauge:
    def __init__(self) -> None:
        self._since = time.monotonic(), time.process_time()

    def read(self) -> Metrics:
        """This process's memory now, and its CPU since the last reading. One busy core is 100%."""
        import psutil

        (wall, cpu), self._since = self._since, (time.monotonic(), time.process_time())
        usage = {
            "cpu_percent": 100 * (self._since[1] - cpu) / max(self._since[0] - wall, 1e-3),
            "memory_megabytes": psutil.Process().memory_info().rss / 1e6,
        }
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        if cuda and cuda.is_initialized():
            usage["gpu_memory_megabytes"] = cuda.memory_reserved() / 1e6
            with suppress(Exception):  # it needs NVML, which has errors of its own, and not every device tells
                usage["gpu_percent"] = cuda.utilization()
        return {name: round(value, 1) for name, value in usage.items()}


class MeasuredLog(EventLog):
    """Takes a reading now and then as it is written to, so there is no thread, and it goes wherever the record does."""

    def __init__(self, folder: Location, works_here: bool = True) -> None:
        super().__init__(folder)
        self._gauge = Gauge() if works_here else None
        self._began = time.monotonic()
        self._reading_due = self._began + 0.1

    def __reduce__(self) -> tuple[type["MeasuredLog"], tuple[Location]]:
        return MeasuredLog, (self.folder,)

    def emit(self, kind: str, **fields: Any) -> None:
        """A `usage` event is a reading from a task that ran elsewhere."""
        now = time.monotonic()
        if now >= self._reading_due and kind not in ("start", "end") and (kind == "usage" or self._gauge):
            age = now - self._began
            self._reading_due = now + max(min(age, 10), age / 200)  # a week leaves about a thousand
            super().emit("usage", values=self._gauge.read() if self._gauge else fields["values"])
        if kind != "usage":
            super().emit(kind, **fields)
