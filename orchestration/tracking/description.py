"""A run's description in MLflow: its result, where it came from, and links to the runs around it."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import quote

from lmkiln.orchestration.fingerprints import digest

_LONGEST = 4800  # older servers take 5,000 characters in a tag
_LONGEST_TEXT = 600
_MARKUP = re.compile(r"[\\`*\[\]<>&|~@#!]|\b_+|_+\b|:(?=//|[\w+-]+:)|(?<=www)\.")


def _plain(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    line = line if len(line) <= _LONGEST_TEXT else f"{line[:_LONGEST_TEXT]}..."
    return _MARKUP.sub(lambda found: "".join(f"&#{ord(mark)};" for mark in found[0]), line)


def _listed(title: str, items: Iterable[str]) -> list[str]:
    """MLflow draws a table with no space between its cells."""
    lines = [f"- {item}" for item in items]
    return [f"**{title}**", "", *lines, ""] if lines else []


def describe(story: Mapping[str, Any], own_page: str, address: Callable[[str], str | None]) -> str:
    """`address` gives the dashboard's address for the run of an entry in the store."""

    def linked(text: str, entry: str | None) -> str:
        return f"[{_plain(text)}]({found})" if entry and (found := address(entry)) else _plain(text)

    lines = []
    for part, title in (("error", "Stopped"), ("outcome", "Result"), ("sample", "Sample")):
        lines += [f"**{title}:** {_plain(story[part])}", ""] if story.get(part) else []
    if files := [
        f"[{_plain(name)}]({own_page}/artifacts/{quote(name, errors='replace')})" for name in story.get("files", ())
    ]:
        lines += [f"**Files:** {', '.join(files)}", ""]
    settings, steps, inputs, notes = (story.get(part, ()) for part in ("by_setting", "steps", "inputs", "notes"))
    lines += _listed("Means over seeds", (_plain(f"{name} ({seeds} seeds): {mean}") for name, seeds, mean in settings))
    lines += _listed(
        "Steps",
        (
            f"{linked(s['name'], s['entry'])} ({s['status']}){': ' * bool(s['outcome'])}{_plain(s['outcome'])}"
            for s in steps
        ),
    )
    lines += _listed(
        "Inputs",
        (f"{i['option']}: {linked(i['reference'], i.get('entry'))} ({_plain(i['identity'])})" for i in inputs),
    )
    lines += _listed("Notes", map(_plain, notes))
    text = "\n".join(lines).strip()
    if len(text) > _LONGEST:
        text = text[:_LONGEST].rpartition("\n")[0] + "\n\nThe artifact `about.json` has the rest."
    return f"{text}\n\n<!-- {digest(text)[:8]} -->" if text else ""


def is_edited(description: str) -> bool:
    """Whether a person has changed what `describe` gave."""
    text, _, seal = description.rpartition("\n\n")
    return bool(description) and seal != f"<!-- {digest(text)[:8]} -->"
