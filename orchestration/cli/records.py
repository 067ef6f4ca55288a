"""Writes one record for each input, as JSON lines or CSV."""

import csv
import json
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from lmkiln.storage import Location

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _cell(value: Any) -> str:
    """A spreadsheet runs a cell that begins like a formula, and an apostrophe keeps it text."""
    text = value if isinstance(value, str) else "" if value is None else _json(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def beside(row: Mapping[str, Any], answer: Mapping[str, Any]) -> dict[str, Any]:
    """An input's columns, then the answer. A column whose name the answer needs gives way to `input_NAME`."""
    record = {}
    for name, value in row.items():
        while name in answer or name in record:
            name = f"input_{name}"
        record[name] = value
    return {**record, **answer}


def _write(records: Sequence[Mapping[str, Any]], as_csv: bool, stream: TextIO) -> None:
    if not as_csv:
        stream.writelines(f"{_json(record)}\n" for record in records)
    elif records:
        names = list({name: None for record in records for name in record})
        rows: list[list[Any]] = [names, *([record.get(name) for name in names] for record in records)]
        csv.writer(stream).writerows(map(_cell, row) for row in rows)


def write_records(records: Sequence[Mapping[str, Any]], as_csv: bool, file: Location | None) -> None:
    if not file:
        _write(records, as_csv, sys.stdout)
        return
    # Without the byte-order mark, Excel reads UTF-8 in the system's code page.
    with file.writing() as path, path.open("w", encoding="utf-8-sig" if as_csv else "utf-8", newline="") as stream:
        _write(records, as_csv, stream)
