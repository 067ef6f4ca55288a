"""What all methods share while they train: progress, checkpoints, and stopping when asked."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from lmkiln.errors import TrainingError
from lmkiln.events import Reporter
from lmkiln.step import CHECKPOINTS, STOP_FILE
from lmkiln.storage import Location
from lmkiln.trainers.vectors.folder import Subwords, Table

WORK_PER_SAVE = 50
"""Training goes on for this many times as long as a checkpoint takes, so checkpoints cost 2% at any size."""
_SAVED_BYTES_PER_SECOND = 3e8
_SECONDS_BETWEEN_LOOKS = 0.5


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Trained(NamedTuple):
    table: Table
    loss: float
    subwords: Subwords | None = None


@dataclass
class Session:
    """Training is `epochs` passes over some units of work. `state` is changed in place."""

    work: Location
    reporter: Reporter
    state: Mapping[str, NDArray[np.floating]]
    epochs: int
    units: int
    done: int = 0

    def __post_init__(self) -> None:
        for file in (self.work / CHECKPOINTS).children()[-1:]:
            with safetensors.safe_open(file.local_path(), "np") as saved:
                for name, array in self.state.items():
                    array[...] = saved.get_tensor(name)
            self.done = int(file.name.partition(".")[0])
            self.reporter.note(f"resuming after {self.done / self.units:.1f} of {self.epochs} epochs")
        self._looked = time.monotonic()
        size = sum(array.nbytes for array in self.state.values())
        self._due = self._looked + WORK_PER_SAVE * max(0.1, size / _SAVED_BYTES_PER_SECOND)

    def remaining(self, seed: int) -> list[tuple[int, int]]:
        """The number of each step still to take, and its unit. Every epoch has an order of its own."""
        orders = [np.random.default_rng([seed, epoch]).permutation(self.units) for epoch in range(self.epochs)]
        return list(enumerate(np.concatenate(orders).tolist()))[self.done :]

    @property
    def ends_epoch(self) -> bool:
        """Whether the step in hand is the last of its epoch."""
        return (self.done + 1) % self.units == 0

    def report(self, loss: float) -> None:
        epoch = self.done // self.units + 1
        if not np.isfinite(loss):
            raise TrainingError(f"the loss is {loss} in epoch {epoch}; lower learning_rate")
        self.reporter.metrics({"loss": loss}, epoch)

    def advance(self) -> None:
        self.done += 1
        total, now, stopping = self.epochs * self.units, time.monotonic(), False
        self.reporter.progress(self.done, total, f"epoch {(self.done - 1) // self.units + 1} of {self.epochs}")
        if self.done % self.units == 0 or now >= self._looked + _SECONDS_BETWEEN_LOOKS:
            self._looked, stopping = now, (self.work / STOP_FILE).exists()
        if stopping or now >= self._due:
            self._save()
            self._due = time.monotonic() + WORK_PER_SAVE * max(0.1, time.monotonic() - now)
        if stopping:
            raise KeyboardInterrupt

    def _save(self) -> None:
        earlier = (self.work / CHECKPOINTS).children()
        with (self.work / CHECKPOINTS / f"{self.done:012d}.safetensors").writing() as path:
            safetensors.numpy.save_file(dict(self.state), path)
        for file in earlier:
            file.delete()
