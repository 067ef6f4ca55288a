"""A workflow's input files, and the addresses at which a cluster finds them."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lmkiln.errors import InputError
from lmkiln.orchestration.fingerprints import digest, fingerprint
from lmkiln.orchestration.progress import say
from lmkiln.orchestration.references import locate_files, locate_folder
from lmkiln.orchestration.store import Store
from lmkiln.orchestration.workflow import Workflow, references
from lmkiln.storage import Location

MOST_STAGED_BYTES = 500 * 10**6
MOST_STAGED_FILES = 10_000

Moves = Sequence[Sequence[str]]
"""Each is a step, an option, a reference as it was written, and the address that replaces it."""


@dataclass(frozen=True)
class FileInput:
    """One reference to files, as opposed to a step, a hub or a registry."""

    step: str
    option: str
    written: str
    base: Location
    files: list[Location]
    whole: Location | None
    """The file or folder that the option takes as one thing, such as a model."""

    @property
    def address(self) -> str:
        """The reference, made to mean the same in any working directory."""
        location = Location.of(self.written, self.base)
        return (location if location.exists() else Location.of(self.written, Location(glob.escape(self.base.url)))).url


def _names_files(value: str, base: Location) -> bool:
    prefixed = re.match(r"(?!package:)\w+:(?!//)", value)
    return not prefixed or (base / value).exists()


def file_inputs(workflow: Workflow) -> Iterator[FileInput]:
    for name, step in workflow.steps.items():
        for option, value in references(step):
            mark, base = step.inputs()[option], workflow.origin.base(name, option)
            if not _names_files(value, base):
                continue
            try:
                whole = locate_folder(value, mark.kinds, base, mark.foreign) if mark.kinds else None
                files = locate_files(whole.url) if whole else locate_files(value, base)
            except InputError as error:
                raise InputError(f"{workflow.origin.about(name, option)}{error}") from None
            yield FileInput(name, option, value, base, files, whole)


def _copy(given: FileInput, store: Store) -> Location:
    """Names and content stay as they are, and with them the step's key. The same files are copied only once."""
    is_folder = given.whole and not given.whole.is_file()
    root = given.whole.url if given.whole and is_folder else os.path.commonpath(Path(f.url).parent for f in given.files)
    names = [os.path.relpath(file.url, root) for file in given.files]
    memo = store.root / "fingerprints" / f"{digest([given.base.url, given.written])}.json"
    content = fingerprint(given.files, memo, remember=True)
    folder = store.root / "staged" / digest([names, content])[:20]
    staged = folder if is_folder or len(names) > 1 else folder / names[0]
    if len(names) > 1 and (hidden := [name for name in names if "/." in f"/{name}"]):
        raise InputError(f"{given.written} matches {hidden[0]}, and a hidden file is staged only alone; rename it")
    present = folder.sizes()
    if not (folder / ".whole").exists() or any(name not in present for name in names):
        for name, file in zip(names, given.files, strict=True):
            file.copy(folder / name)
        if fingerprint(given.files, memo, remember=False) != content:
            raise InputError(f"{given.written} changed while it was copied; run the same command again")
        (folder / ".whole").write_bytes(b"")
    return staged


def _place(given: FileInput, store: Store) -> str:
    if all(Path(file.url).is_relative_to(store.root.url) for file in given.files):
        return given.address
    if len(given.files) <= MOST_STAGED_FILES and sum(file.size() for file in given.files) <= MOST_STAGED_BYTES:
        return _copy(given, store).url
    too_large = (
        f"{given.written} is over the {MOST_STAGED_BYTES / 1e6:,.0f} MB or {MOST_STAGED_FILES:,} files "
        "that are copied to the store"
    )
    if not store.root.is_local:
        raise InputError(f"{too_large}; upload it to a bucket, and give its s3:// address")
    say(f"{too_large}, so every node must find it at {given.address}")
    return given.address


def stage_inputs(workflow: Workflow, store: Store) -> Moves:
    """Bring the files that only this machine has within the cluster's reach."""
    moves = []
    for given in list(file_inputs(workflow)):  # a missing input is named before anything is copied
        if given.files[0].is_local and not given.written.startswith("package:"):
            try:
                moves.append([given.step, given.option, given.written, _place(given, store)])
            except InputError as error:
                raise InputError(f"{workflow.origin.about(given.step, given.option)}{error}") from None
    return moves


def with_moved_inputs(workflow: Workflow, moves: Moves) -> Workflow:
    steps = dict(workflow.steps)
    for name, option, written, address in moves:
        given = getattr(steps[name], option)
        moved = address if isinstance(given, str) else [address if value == written else value for value in given]
        steps[name] = steps[name].model_copy(update={option: moved})
    return replace(workflow, steps=steps)
