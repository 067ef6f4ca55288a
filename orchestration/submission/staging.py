"""Copies small local inputs into the store, where a cluster can read them."""

import glob
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby, takewhile
from pathlib import Path

from lmkiln.errors import InputError
from lmkiln.orchestration.fingerprints import digest, fingerprint
from lmkiln.orchestration.housekeeping.contents import without_own_files
from lmkiln.orchestration.progress import say
from lmkiln.orchestration.references import locate_files
from lmkiln.orchestration.store import Store
from lmkiln.orchestration.submission.inputs import FileInput, file_inputs
from lmkiln.orchestration.workflow import Workflow
from lmkiln.storage import Location

MOST_BYTES = 500 * 10**6
MOST_FILES = 100_000

Moves = Sequence[Sequence[str]]
"""Each is a step, an option, a reference as it was written, and the address that replaces it."""


def _split(given: FileInput) -> tuple[str, str]:
    """The path that a reference starts with, and the pattern that follows it, if any."""
    if (whole := Location.of(given.written, given.base)).exists():
        return whole.url, ""
    parts = Path(given.written).parts
    fixed = list(takewhile(lambda part: not glob.has_magic(part), parts))
    return Location.of(Path(*fixed), given.base).url, "/".join(parts[len(fixed) :])


def _joined(start: Location, pattern: str) -> str:
    return (start.with_path(glob.escape(start.path)) / pattern if pattern else start).url


def _copy(files: Sequence[Location], root: str, store: Store) -> Location:
    """The folder that stands for `root`. The same files are copied only once."""
    names = [os.path.relpath(file.url, root) for file in files]
    memo = store.root / "fingerprints" / f"{digest([root, names[0]])}.json"
    content = fingerprint(files, memo, remember=True)
    folder = store.root / "staged" / digest([names, content])[:20]
    if not ((folder / ".whole").exists() and set(names) <= set(folder.walk())):
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(Location.copy, files, [folder / name for name in names]))
        if fingerprint(files, memo, remember=False) != content:
            raise InputError("a file changed while it was copied to the store; run the same command again")
        (folder / ".whole").write_bytes(b"")
    return folder


def _stage(inputs: Sequence[FileInput], store: Store) -> list[str]:
    """One option's files keep their names and their places among each other, since a folder's name may be a class."""
    files, starts = sorted({file for given in inputs for file in given.files}), list(map(_split, inputs))
    in_place = [_joined(Location(start), pattern) for start, pattern in starts]
    if all(Path(file.url).is_relative_to(store.root.url) for file in files):
        return in_place
    if len(files) > MOST_FILES or sum(file.size() for file in files) > MOST_BYTES:
        written = ", ".join(given.written for given in inputs)
        cause = f"{written} is over the {MOST_BYTES / 1e6:,.0f} MB or {MOST_FILES:,} files that are copied to the store"
        if not store.root.is_local:
            raise InputError(f"{cause}; upload it to a bucket, and give its s3:// address")
        say(f"{cause}, so every node must find it at {', '.join(in_place)}")
        return in_place
    root = os.path.commonpath([Path(start).parent if Path(start).is_file() else start for start, _ in starts])
    folder, addresses = _copy(files, root, store), []

    def copy_of(path: str) -> Location:
        return folder / os.path.relpath(path, root) if path != root else folder

    for given, (start, pattern) in zip(inputs, starts, strict=True):
        addresses.append(_joined(copy_of(start), pattern))
        if locate_files(addresses[-1]) != [copy_of(file.url) for file in given.files]:
            raise InputError(f"{given.written} would match other files in the store; name the files or their folder")
    return addresses


def stage_inputs(workflow: Workflow, store: Store) -> Moves:
    local = [given for given in file_inputs(workflow) if given.is_this_machines]  # first, in case one is missing
    moves, known = [], dict[tuple[object, ...], list[str]]()
    for (step, option), group in groupby(local, lambda given: (given.step, given.option)):
        inputs = [replace(given, files=without_own_files(store, given.files)) for given in group]
        key = tuple((given.base, given.written) for given in inputs)  # a matrix's members share theirs
        if key not in known:
            with workflow.origin.blaming(step, option):
                known[key] = _stage(inputs, store)
        moves += [[step, option, given.written, address] for given, address in zip(inputs, known[key], strict=True)]
    return moves


def with_moved_inputs(workflow: Workflow, moves: Moves) -> Workflow:
    steps = dict(workflow.steps)
    for name, option, written, address in moves:
        given = getattr(steps[name], option)
        moved = address if isinstance(given, str) else [address if value == written else value for value in given]
        steps[name] = steps[name].model_copy(update={option: moved})
    return replace(workflow, steps=steps)
