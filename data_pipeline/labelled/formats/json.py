"""JSON arrays, JSON lines, objects one after another, and SQuAD's nesting of questions in articles."""

import json
import re
from collections.abc import Iterator
from typing import Any

from lmkiln.data_pipeline.labelled.table import Content, Table, from_records
from lmkiln.errors import InputError
from lmkiln.storage import Location

_VISIBLE = re.compile(r"[^\s\ufeff]")
_OPENING = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_WRAPPERS = ("data", "examples", "records", "rows", "items")


def read(content: Content) -> Table | None:
    named = content.suffix in ("json", "jsonl", "ndjson")
    if not (named or (content.suffix not in ("csv", "tsv") and _OPENING.match(content.text))):
        return None
    values = list(json_values(content.text, content.file))
    lists = [_records_in(value) for _, value in values]
    if not any(records is not None for records in lists):
        lines = dict(values)
        if len(lines) == len(values):
            return from_records(content.file, values)
    records = [
        r for (_, value), found in zip(values, lists, strict=True) for r in ([value] if found is None else found)
    ]
    if records and isinstance(records[0], dict) and "paragraphs" in records[0]:
        return from_records(content.file, enumerate(_questions(records, content.file), 1), "question")
    return from_records(content.file, enumerate(records, 1), "record")


def json_values(text: str, file: Location) -> Iterator[tuple[int, Any]]:
    """Each value at the top of a text, with the line on which it starts."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while visible := _VISIBLE.search(text, end):
        line, start = line + text.count("\n", start, visible.start()), visible.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line that lacks its end shows only on the next one.
            at = error.lineno if text[start : start + 2].strip() in ("{", "[", "[{") else line
            raise InputError(f"{file}:{at}: not JSON: {error.msg}") from None
        except (RecursionError, ValueError):
            raise InputError(
                f"{file}: the JSON is nested too deeply or has a number that is too long, from line {line}; mend it"
            ) from None
        yield line, value


def _records_in(value: Any) -> list[Any] | None:
    """The records in an array, bare or as in `{"version": 1, "data": [...]}`."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    wrapped = (value.get(name) for name in _WRAPPERS)
    return next((found for found in wrapped if found and isinstance(found, list) and isinstance(found[0], dict)), None)


def _questions(articles: list[Any], file: Location) -> Iterator[dict[str, Any]]:
    for number, article in enumerate(articles, 1):
        try:
            for paragraph in article["paragraphs"]:
                for question in paragraph["qas"]:
                    yield {"title": article.get("title"), "context": paragraph["context"], **question}
        except (KeyError, TypeError):
            raise InputError(
                f"{file}: article {number} is not in SQuAD's form; it needs `paragraphs`, each with `context` and `qas`"
            ) from None
