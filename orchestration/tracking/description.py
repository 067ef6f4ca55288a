"""A run's description in MLflow: its result, where it came from, and links to the runs around it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lmkiln.orchestration.fingerprints import digest

_LONGEST = 4800  # older servers take 5,000 characters in a tag
_LONGEST_TEXT = 600
_MARKUP = re.compile(r"[\\`*\[\]<>&|~@#!]|\b_+|_+\b|:(?=//|[\w+-]+:)|(?<=www)\.")


def _plain(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    line = line if len(line) <= _LONGEST_TEXT else f"{line[:_LONGEST_TEXT]}..."
    return _MARKUP.sub(lambda found: "".join(f"&#{ord(mark)};" for mark in found[0]), line)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return [f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines, ""] if lines else []


def describe(story: Mapping[str, Any], address: Callable[[str], str | None]) -> str:
    """`address` gives the dashboard's address for the run of an entry in the store."""

    def linked(text: str, entry: str | None) -> str:
        return f"[{_plain(text)}]({found})" if entry and (found := address(entry)) else _plain(text)

    lines = []
    for part, title in (("error", "Stopped"), ("outcome", "Result"), ("sample", "Sample")):
        lines += [f"**{title}:** {_plain(story[part])}", ""] if story.get(part) else []
    lines += _table(["Setting", "Seeds", "Mean"], ([*map(_plain, row)] for row in story.get("by_setting", ())))
    lines += _table(
        ["Step", "Status", "Result"],
        ([linked(row["name"], row["entry"]), row["status"], _plain(row["outcome"])] for row in story.get("steps", ())),
    )
    lines += _table(
        ["Input", "Reference", "Identified by"],
        (
            [given["option"], linked(given["reference"], given.get("entry")), _plain(given["identity"])]
            for given in story.get("inputs", ())
        ),
    )
    lines += [f"- {_plain(note)}" for note in story.get("notes", ())]
    text = "\n".join(lines).strip()
    if len(text) > _LONGEST:
        text = text[:_LONGEST].rpartition("\n")[0] + "\n\nThe artifact `about.json` has the rest."
    return f"{text}\n\n<!-- {digest(text)[:8]} -->" if text else ""


def is_edited(description: str) -> bool:
    """Whether a person has changed what `describe` gave."""
    text, _, seal = description.rpartition("\n\n")
    return bool(description) and seal != f"<!-- {digest(text)[:8]} -->"
