"""References that move from run to run without being a reason to run: `previous`, and a training step's alias."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from lmkiln.orchestration.fingerprints import digest
from lmkiln.orchestration.store import Entry, Store
from lmkiln.storage import Location

_FORMAT = 1
_ENTRIES_REMEMBERED = 20


class Resolved(NamedTuple):
    folder: Location
    name: str
    """A version of a registered model, or a step's entry."""


class History:
    """The entries that one step of one workflow has had, the latest last."""

    def __init__(self, store: Store, workflow: str, step: str, kind: str) -> None:
        self._store, self._file = store, store.root / "previous" / f"{digest([workflow, step, kind])}.json"

    def _paths(self) -> list[str]:
        return list(self._file.read_json()["entries"]) if self._file.exists() else []

    def add(self, entry: Entry) -> None:
        if (paths := self._paths())[-1:] != [entry.path]:
            paths = [*(path for path in paths if path != entry.path), entry.path]
            with suppress(OSError):  # a full disk must not keep anyone from results that are cached
                self._file.write_json({"format": _FORMAT, "entries": paths[-_ENTRIES_REMEMBERED:]})

    def latest(self) -> Resolved | None:
        """The last that finished and is still there."""
        for path in reversed(self._paths()):
            (entry := Entry(self._store, path)).note_use()
            if published := entry.published():
                return Resolved(published.output, path)
        return None


def pinned(entry: Entry, found: Mapping[str, Resolved]) -> Mapping[str, Resolved]:
    """What a step's options are to mean: if it resumes, what they meant when it began. The caller holds its lease."""
    pin, root = entry.folder / "resolved.json", entry.store.root
    if pin.exists() and entry.work.exists():
        before = {option: Resolved(root / path, name) for option, (path, name) in pin.read_json()["options"].items()}
        if all(resolved.folder.exists() for resolved in before.values()):
            return before
        entry.work.delete()  # it builds on something that is gone
    inside = f"{root.path.rstrip('/')}/"
    options = {option: [folder.path.removeprefix(inside), name] for option, (folder, name) in found.items()}
    pin.write_json({"format": _FORMAT, "options": options})
    return found
