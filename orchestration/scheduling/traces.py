"""What a slot did, read from the store. So it is known for a run that was killed, or was on a cluster."""

from lmkiln.orchestration.listing import files_in
from lmkiln.orchestration.scheduling.state import Ledger
from lmkiln.orchestration.store import Entry
from lmkiln.storage import Location


def _time(file: Location) -> float:
    return float((file.info().mtime_ns or 0) / 1e9)


def steps_used(ledger: Ledger) -> list[str]:
    """The paths of the steps that were asked for since the slot began, by its workflow or by any other."""
    began = _time(ledger.began)
    return [f"steps/{name}" for name, file in files_in(ledger.store.stamps).items() if file.time >= began]


def steps_run(ledger: Ledger, workflow: str) -> dict[str, str]:
    """The name and kind of each of the workflow's steps that has published an output since the slot began."""
    began, ran = _time(ledger.began), []
    for entry in (Entry(ledger.store, path) for path in steps_used(ledger)):
        published = _time(entry.folder / "manifest.json")
        if published >= began and (start := entry.latest_start()).get("experiment") == workflow:
            ran.append((published, start["name"], entry.folder.name.rpartition("-")[0]))
    return {name: kind for _, name, kind in sorted(ran)}
