"""What a slot did, read from the store. So it is known for a run that was killed, or was on a cluster."""

from collections.abc import Collection, Mapping
from typing import Any

from lmkiln.orchestration.kinds import KINDS
from lmkiln.orchestration.listing import files_in
from lmkiln.orchestration.registry.step import Promote
from lmkiln.orchestration.scheduling.state import Ledger, Status
from lmkiln.orchestration.store import Entry
from lmkiln.storage import Location
from lmkiln.trainers.options import TrainingStep
from lmkiln.trainers.vectors.step import Vectors

Manifest = Mapping[str, Any]


def _time(file: Location) -> float:
    return float((file.info().mtime_ns or 0) / 1e9)


def steps_used(ledger: Ledger) -> list[str]:
    """The paths of the steps that were asked for since the slot began, by its workflow or by any other."""
    began = _time(ledger.began)
    return [f"steps/{name}" for name, file in files_in(ledger.store.stamps).items() if file.time >= began]


def steps_run(ledger: Ledger, workflow: str) -> dict[str, Manifest]:
    """By name, the workflow's steps that have published an output since the slot began."""
    began, ran = _time(ledger.began), []
    for entry in (Entry(ledger.store, path) for path in steps_used(ledger)):
        published = _time(manifest := entry.folder / "manifest.json")
        if published >= began and (start := entry.latest_start()).get("experiment") == workflow:
            ran.append((published, start["name"], manifest))
    return {name: manifest.read_json() for _, name, manifest in sorted(ran)}


def _has_trained(step: Manifest) -> bool:
    """A warm start with no new documents takes no steps."""
    return issubclass(KINDS[step["kind"]], TrainingStep | Vectors) and step["metrics"].get("steps") != 0


def status_of(ran: Collection[Manifest]) -> Status:
    """`promote` is never cached, and a matrix only gathers its members, so neither is a change."""
    made = [step for step in ran if step["kind"] in KINDS.keys() - {Promote.kind}]
    return "trained" if any(map(_has_trained, made)) else "updated" if made else "unchanged"
