"""Makes the processes of lmkiln's own Ray instance last as long as the driver needs them, and no longer."""

import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil


@contextmanager
def children_deaf_to_sigterm() -> Iterator[None]:
    """Batch systems signal every process of a job, and Ray must outlast that until the workers have saved."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def kill_with_descendants(pid: int) -> None:
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                process.kill()


def _raylets() -> set[Any]:
    found = set()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() == "raylet":
                found.add(child)
    return found


class Instance:
    """The raylet that is started after this is made, and what runs under it."""

    def __init__(self) -> None:
        self._others = _raylets()

    def processes(self) -> list[Any]:
        return [process for raylet in _raylets() - self._others for process in (raylet, *raylet.children(True))]

    @contextmanager
    def ending_with_the_driver(self) -> Iterator[None]:
        """After `kill -9` of the driver, Ray's agents would spend a minute trying to report it."""
        ids = [str(process.pid) for process in self.processes()]
        command = ["/bin/sh", "-c", 'read -r never; kill -9 "$@" 2>/dev/null', "lmkiln-watch", *ids]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watch:
            try:
                yield
            finally:
                watch.kill()

    @contextmanager
    def ending(self) -> Iterator[None]:
        """Around Ray's shutdown, which its workers and agents would take seconds to notice."""
        from ray._private import worker

        if node := worker._global_node:
            # Ray would send each of its deaf processes SIGTERM first, and wait a second for it.
            kill_all = node.kill_all_processes
            node.kill_all_processes = lambda **options: kill_all(**{**options, "allow_graceful": False})
        processes = self.processes()
        try:
            yield
        finally:
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
