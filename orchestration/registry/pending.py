"""Promotions that wait for the registry to come back, kept in the store so that they can be shown without it."""

from lmkiln.orchestration.fingerprints import digest
from lmkiln.orchestration.store import Store
from lmkiln.storage import Location


def _file(store: Store, name: str) -> Location:
    return store.root / "registry/pending" / f"{digest(name)[:20]}.json"


def mark_pending(store: Store, name: str, model: str) -> None:
    _file(store, name).write_json({"format": 1, "name": name, "model": model})


def clear_pending(store: Store, name: str) -> None:
    _file(store, name).delete()


def pending_models(store: Store) -> dict[str, str]:
    """The challenger's folder, by the registered model's name."""
    marks = [file.read_json() for file in (store.root / "registry/pending").children()]
    return {mark["name"]: mark["model"] for mark in marks}
