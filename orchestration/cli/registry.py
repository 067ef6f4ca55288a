"""The command that shows registered models and rolls one back."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from lmkiln.errors import InputError
from lmkiln.orchestration.cli.command import Parser
from lmkiln.orchestration.cli.tables import print_table
from lmkiln.orchestration.progress import say
from lmkiln.orchestration.registry.client import Registry
from lmkiln.orchestration.registry.pending import pending_models
from lmkiln.orchestration.registry.references import known_versions
from lmkiln.orchestration.registry.rollback import roll_back
from lmkiln.orchestration.registry.versions import DATES_TAG, Version, champion_of, checked_name
from lmkiln.orchestration.store import Store

_LONGEST_REASON = 500


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).astimezone().isoformat(" ", "seconds")


def _described(versions: list[Version]) -> dict[str, Any]:
    champion = champion_of(versions)
    events = sorted(((one.number, event) for one in versions for event in one.events), key=lambda pair: pair[1].time)
    return {
        "champion": champion.number if champion else None,
        "versions": [
            {
                "version": one.number,
                "status": one.status,
                "registered": _time(one.created / 1e3),
                "dump_dates": one.tags.get(DATES_TAG, ""),
                "run_id": one.run_id,
            }
            for one in versions
        ],
        "history": [{"version": number, **asdict(event), "time": _time(event.time / 1e9)} for number, event in events],
    }


def _show(records: list[dict[str, Any]], *columns: str) -> None:
    rows = [["".join(filter(str.isprintable, str(record[column] or ""))) for column in columns] for record in records]
    print_table([column.replace("_", " ") for column in columns], rows)


def _show_all(described: dict[str, Any]) -> None:
    rows = []
    for name, model in described.items():
        last = "{time}: version {version} {action}".format(**model["history"][-1]) if model["history"] else ""
        rows.append({"name": name, "champion": model["champion"], "versions": len(model["versions"]), "last": last})
    _show(rows, "name", "champion", "versions", "last")


def models(parser: Parser) -> None:
    parser.add_argument("name", nargs="?", help="The model whose versions and history to show. By default, list all.")
    parser.add_argument("--rollback", action="store_true", help="Make the champion before this one the champion again.")
    parser.add_argument("--to", type=int, metavar="VERSION", help="With --rollback: take this version instead.")
    parser.add_argument("--reason", default="", help="With --rollback: why, for the history.")
    parser.add_store()
    parser.add_json()
    arguments = parser.read()
    name, registry = arguments.name, Registry(Store.at(arguments.store))
    if arguments.rollback and name is None:
        parser.error("--rollback needs a model's name")
    if not arguments.rollback and (arguments.to is not None or arguments.reason):
        parser.error("--to and --reason go with --rollback")
    if len(arguments.reason) > _LONGEST_REASON or not arguments.reason.isprintable():
        parser.error(f"--reason takes one line of up to {_LONGEST_REASON} characters")
    try:
        name = None if name is None else checked_name(name)
    except ValueError as error:
        raise InputError(str(error)) from None
    pending = {other: model for other, model in pending_models(registry.store).items() if name in (None, other)}
    for other, model in pending.items():
        say(f"{other}: the registration of {model} is pending; run its workflow again to complete it")
    if name and arguments.rollback:
        say(
            f"The champion of {name} is now version {roll_back(registry, name, arguments.to, arguments.reason).number}."
        )
    found = (
        {name: known_versions(registry, name)} if name else {one: registry.versions(one) for one in registry.names()}
    )
    described = {one: _described(versions) for one, versions in found.items()}
    if arguments.json:
        print(json.dumps({"models": described, "pending": pending}, ensure_ascii=False))
    elif name:
        _show(described[name]["versions"], "version", "status", "registered", "dump_dates", "run_id")
        _show(described[name]["history"], "time", "version", "action", "reason")
    elif described:
        _show_all(described)
    else:
        print(f"There are no models in {registry.place}. A `promote` step registers one.")
