"""Gives the alias back to an earlier champion."""

from lmkiln.errors import InputError
from lmkiln.orchestration.registry.client import Registry
from lmkiln.orchestration.registry.references import known_versions
from lmkiln.orchestration.registry.versions import Event, Version, champion_of


def _former_champions(versions: list[Version]) -> list[Version]:
    """The latest first, without those that were rolled back. One set by hand is known by having been beaten."""
    reigns = {version.number: version.events[-1].time for version in versions if version.status == "replaced"}
    for event in (event for version in versions for event in version.events):
        if event.action == "promoted" and event.against:
            reigns[event.against] = max(event.time - 1, reigns.get(event.against, 0))
    former = [one for one in versions if one.number in reigns and one.status not in ("champion", "rolled back")]
    return sorted(former, key=lambda version: -reigns[version.number])


def roll_back(registry: Registry, name: str, to: int | None, reason: str) -> Version:
    """Returns the new champion."""
    known_versions(registry, name)  # before the lease, which would create a store
    with registry.changing(name):
        versions = known_versions(registry, name)
        champion, former = champion_of(versions), _former_champions(versions)
        if to is None and not former:
            raise InputError(f"{name} has no earlier champion to go back to; name a version with --to")
        target = next((one for one in versions if one.number == (former[0].number if to is None else to)), None)
        if not target:
            raise InputError(f"{name} has no version {to}; see `lmkiln models {name}`")
        if target == champion:
            raise InputError(f"version {to} is the champion of {name} already; name another with --to")
        skipped = former[: former.index(target)] if target in former else []
        why = f": {reason}" if reason else ""
        # Marked first: if this is cut off, no promotion can bring back what was meant to go.
        for version in [champion, *skipped] if champion else skipped:
            registry.record(name, version.number, Event("rolled back", f"in favour of version {target.number}{why}"))
        registry.make_champion(name, target.number)
        replaced = f"version {champion.number}" if champion else "no champion"
        registry.record(name, target.number, Event("restored", f"in place of {replaced}{why}"))
    return target
