"""Writes one record for each input, as JSON lines or CSV."""

import csv
import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from lmkiln.data_pipeline.files import compression, format_suffix
from lmkiln.errors import InputError
from lmkiln.storage import Location

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")


def _whole(text: str) -> str:
    """JSON input can hold half a character, which UTF-8 cannot; it goes back as JSON's own escape."""
    return text.encode(errors="backslashreplace").decode()


def _json(value: Any) -> str:
    return _whole(json.dumps(value, ensure_ascii=False, default=str))


def _cell(value: Any) -> str:
    """A spreadsheet runs a cell that begins like a formula, and an apostrophe keeps it text."""
    text = _whole(value) if isinstance(value, str) else "" if value is None else _json(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def beside(rows: Sequence[Mapping[str, Any]], answers: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each input's columns, then its answer. A column whose name any answer needs gives way to `input_NAME`."""
    taken, names = {name for answer in answers for name in answer}, {}
    for column in {name: None for row in rows for name in row}:
        name = column
        while name in taken:
            name = f"input_{name}"
        names[column] = name
        taken.add(name)
    return [
        {names[column]: row[column] for column in row} | {**answer} for row, answer in zip(rows, answers, strict=True)
    ]


def output_file(address: str, inputs: Sequence[Location]) -> Location:
    """Refuses, before any work, a place that cannot take the records."""
    file = Location.of(address)
    if compression(file) or format_suffix(file) in ("tsv", "xlsx", "xls", "parquet", "zip"):
        raise InputError(f"--output {address}: lmkiln writes .jsonl and .csv; choose one of those")
    if not file.is_local:
        return file
    path = Path(file.url).resolve()
    if path in (Path(other.url).resolve() for other in inputs if other.is_local):
        raise InputError(f"--output {address} is an input; name another file")
    if (path.exists() and not path.is_file()) or any(parent.is_file() for parent in path.parents):
        raise InputError(f"--output {address} cannot be an ordinary file; name one, or leave it out for stdout")
    return Location.of(path)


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
