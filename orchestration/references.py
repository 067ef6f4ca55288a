"""Turns references to things outside a workflow into absolute addresses."""

import glob
import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

from lmkiln.artifact import DESCRIPTION, read_description
from lmkiln.cache import cache_folder
from lmkiln.errors import InputError
from lmkiln.orchestration import hub, wikipedia
from lmkiln.orchestration.registry import references as registered
from lmkiln.orchestration.registry.client import Registry
from lmkiln.orchestration.store import Store
from lmkiln.storage import Location


def _locate(reference: str, base: Location | None) -> Location:
    if reference.startswith((hub.PREFIX, wikipedia.PREFIX, registered.PREFIX)):
        raise InputError(f"this option does not take {reference.partition(':')[0]}: references; give a path or a step")
    if not reference.startswith("package:"):
        return Location.of(reference, base)
    package, _, path = reference.removeprefix("package:").partition("/")
    found = find_spec(package) if package.isidentifier() else None  # finds it without running it
    if not (found and found.origin):
        raise InputError(f"the package '{package}' is not installed; install it, or give a path")
    return Location.of(Path(found.origin).parent / path)


def is_described(location: Location) -> bool:
    return not location.is_file() and (location / DESCRIPTION).exists()


def locate_folder(
    reference: str, kinds: tuple[str, ...], base: Location | None = None, foreign: bool = False
) -> Location:
    """A folder that an lmkiln step wrote or, if `foreign`, any file or folder that does not claim to be one."""
    folder = _locate(reference, base)
    if foreign and not folder.exists():
        raise InputError(f"{folder} does not exist; check the path, or write hf:ORG/NAME for the Hugging Face Hub")
    if not foreign or is_described(folder):
        read_description(folder, *kinds)
    return folder


def locate_model(reference: str, store: str | os.PathLike[str] | None = None) -> Location:
    if reference.startswith(registered.PREFIX):
        registry = Registry(Store.at(store))
        version = registered.resolve_version(registry, reference)
        return registered.fetch_version(registry, version, Location.of(cache_folder()))
    if reference.startswith(hub.PREFIX):
        return hub.resolve_snapshot(reference, weights=True).folder
    return locate_folder(reference, ("model", "vectors"), foreign=True)


def holds_vectors(folder: Location) -> bool:
    return is_described(folder) and read_description(folder, "model", "vectors")["kind"] == "vectors"


def _leads_to(pattern: Sequence[str], path: Sequence[str]) -> bool:
    """Whether a glob matches a path or a folder above it. Both are split at their slashes."""
    if not (pattern and path):
        return not pattern
    if pattern[0] == "**":
        return any(_leads_to(pattern[1:], path[skipped:]) for skipped in range(len(path)))
    return fnmatchcase(path[0], pattern[0]) and _leads_to(pattern[1:], path[1:])


def _remote_glob(pattern: Location) -> list[Location]:
    parts = pattern.path.rstrip("/").split("/")
    fixed = next(number for number, part in enumerate(parts) if glob.has_magic(part))
    if fixed < 3:
        raise InputError(f"{pattern} has a wildcard in its bucket's name; name one bucket")
    folder = pattern.with_path("/".join(parts[:fixed]))
    return [folder / name for name in folder.walk() if _leads_to(parts[fixed:], name.split("/"))]


def locate_files(reference: str, base: Location | None = None) -> list[Location]:
    """The files that a file, folder or glob stands for, sorted."""
    location = _locate(reference, base)
    if not location.is_local and glob.has_magic(location.path) and (files := _remote_glob(location)):
        return files
    matches = [location] if location.exists() else []
    if not matches and location.is_local and glob.has_magic(reference):
        # Only the reference is a pattern: the folder that it is relative to may have brackets in its name.
        found = glob.glob(str(Path(reference).expanduser()), root_dir=base.url if base else None, recursive=True)  # noqa: PTH207
        matches = [Location.of(match, base) for match in found]
    files = sorted(
        {
            file
            for match in matches
            for file in ([match] if match.is_file() else [match / name for name in match.walk()])
        }
    )
    if not files:
        is_glob = glob.has_magic(reference if location.is_local else location.path)
        cause = "holds no files" if matches else "matches no files" if is_glob else "does not exist"
        raise InputError(f"{location} {cause}; check the path")
    return files
