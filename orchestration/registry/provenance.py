"""What a model is, and where it comes from: the steps behind it, their inputs' fingerprints and the dump dates."""

import re
from collections.abc import Iterator
from typing import Any

from lmkiln.artifact import DESCRIPTION, read_description
from lmkiln.config import listed
from lmkiln.orchestration.fingerprints import digest, fingerprint
from lmkiln.orchestration.kinds import KINDS
from lmkiln.orchestration.store import Entry, Store
from lmkiln.orchestration.tracking.tracker import Tracker
from lmkiln.storage import Location

PROVENANCE = "provenance.json"
_ADDRESSES_SHOWN = 20


def model_identity(store: Store, model: Location) -> str:
    """Equal for two folders that give the same answers, wherever they lie and however they were made."""
    names = [name for name in model.walk() if re.fullmatch(r"[^/]*\.safetensors|(tokenizer|config)\.json", name)]
    stored = (model / DESCRIPTION).read_json() if (model / DESCRIPTION).exists() else {}
    files = [Location.of((model / name).local_path()) for name in names]
    # One at a time, since the copies of remote files lie in folders of their own.
    contents = [fingerprint([file], store.root / "fingerprints" / f"{digest(file.url)}.json", True) for file in files]
    return digest([contents, *(stored.get(part) for part in ("architecture", "objective", "objective_options"))])


def entry_of(store: Store, address: str) -> Entry | None:
    """The step of this store that wrote a file or folder. The store may have moved since the address was written."""
    found = re.search(r"/(steps/[\w-]+)/(?:output-|work/)", address)
    return Entry(store, found[1]) if found and (store.root / found[1] / "manifest.json").exists() else None


def _steps_behind(store: Store, address: str, seen: set[str]) -> Iterator[dict[str, Any]]:
    """Earlier results that a step built on are named in its key, and are not followed."""
    if not (entry := entry_of(store, address)) or entry.path in seen:
        return
    seen.add(entry.path)
    manifest = (entry.folder / "manifest.json").read_json()
    marks = {option: mark for option, mark in KINDS[manifest["kind"]].inputs().items() if not mark.is_earlier}
    inputs = {option: listed(manifest["options"].get(option) or []) for option in marks}
    step = {"kind": manifest["kind"], "entry": entry.path, "run_id": Tracker(store).run_id(entry)}
    step |= {"inputs": {option: found[:_ADDRESSES_SHOWN] for option, found in inputs.items()}, "key": manifest["key"]}
    if manifest["kind"] == "corpus" and (corpus := entry.published()):
        step["sources"] = read_description(corpus.output, "corpus")["sources"]
    yield step
    for option, found in inputs.items():
        for other in found:
            yield from _steps_behind(store, other, seen)
            if marks[option].kinds[:1] == ("model",) and not (marks[option].is_name and "/" not in other):
                yield from _registered_steps(Location(other))


def _registered_steps(model: Location) -> list[dict[str, Any]]:
    return list((model / PROVENANCE).read_json()["steps"]) if (model / PROVENANCE).exists() else []


def trace(store: Store, model: Location) -> dict[str, Any]:
    steps = _registered_steps(model) or list(_steps_behind(store, model.url, set()))
    sources = [source for step in steps for source in step.get("sources", []) if source["date"]]
    dates = sorted({f"{source['site'] or source['name']} {source['date']}" for source in sources})
    return {"format": 1, "dump_dates": dates, "steps": steps}
