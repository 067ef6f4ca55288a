"""`lmkiln store`."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from lmkiln.errors import InputError
from lmkiln.orchestration.cli.command import Parser
from lmkiln.orchestration.cli.tables import print_table
from lmkiln.orchestration.housekeeping.contents import Thing, group_of
from lmkiln.orchestration.housekeeping.survey import Survey
from lmkiln.orchestration.store import Store


def store(parser: Parser) -> None:
    parser.add_argument("--days", type=float, default=30, help="Keep what was used in this many days. [30]")
    parser.add_argument("--delete", action="store_true", help="Remove what nothing needs. Without it, only show that.")
    parser.add_store()
    parser.add_json()
    arguments = parser.read()
    if not 0 <= arguments.days < math.inf:
        parser.error("--days takes a number from 0 up")
    opened = Store.at(arguments.store)
    if not opened.root.exists():
        raise InputError(f"{opened.root} does not exist; run a workflow first, or name the store with --store")
    try:
        _tidy(Survey(opened, arguments.days), arguments.delete, arguments.json)
    except PermissionError as error:
        raise InputError(f"cannot use {error.filename}: {error.strerror}; run this as its owner") from None


def _tidy(survey: Survey, delete: bool, as_json: bool) -> None:
    gone = []
    try:
        for thing in survey.remove_all() if delete else ():
            gone.append(thing)
    finally:  # what is gone is told even if the rest failed
        report = _report(survey, gone if delete else survey.unneeded, delete)
        if as_json:
            print(json.dumps(report, ensure_ascii=False))
        else:
            _show(report, survey.days)


def _sizes(things: Iterable[Thing]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for thing in things:
        sizes[group_of(next(iter(thing.files)))] += thing.size
    return sizes


def _report(survey: Survey, things: list[Thing], deleted: bool) -> dict[str, Any]:
    kept: Counter[str] = Counter()
    for path, thing in survey.contents.things.items():
        if thing.files and path in survey.reasons:
            kept[survey.reasons[path]] += thing.size
    freed = _sizes(things)
    return {
        "store": survey.store.root.url,
        "sizes": {group: {"bytes": size, "unneeded": freed[group]} for group, size in survey.contents.sizes().items()},
        "kept": dict(kept.most_common()),
        "unneeded": [{"path": thing.path, "bytes": thing.size} for thing in sorted(things, key=lambda t: t.path)],
        "deleted": deleted,
        "error": survey.fault or None,
    }


def _show(report: dict[str, Any], days: float) -> None:
    from rich.filesize import decimal

    def size(count: int) -> str:
        return decimal(count) if count else ""

    column, sizes = "removed" if report["deleted"] else "unneeded", report["sizes"]
    total, freed = (sum(group[part] for group in sizes.values()) for part in ("bytes", "unneeded"))
    print(f"{report['store']} {'held' if report['deleted'] else 'holds'} {decimal(total)}.")
    rows = [[name, size(group["bytes"]), size(group["unneeded"])] for name, group in sizes.items() if group["bytes"]]
    print_table(["what", "size", column], rows)
    if report["kept"]:
        print_table(["kept for", "size"], [[reason, size(count)] for reason, count in report["kept"].items()])
    if report["unneeded"]:
        print_table([column, "size"], [[thing["path"], size(thing["bytes"])] for thing in report["unneeded"]])
    if report["deleted"]:
        print(f"\nRemoved {decimal(freed)}.")
    elif report["unneeded"]:
        print(f"\nNothing was removed. The same command with --delete frees {decimal(freed)}.")
    elif report["error"]:
        print(f"\nAs it is, {report['error']}.")
    else:
        print(f"\nThere is nothing to remove. What was used in the last {days:g} days is kept; --days changes that.")
