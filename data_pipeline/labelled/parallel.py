"""Files that are aligned line by line and named for their sides, such as `train.en` and `train.ko`."""

import re
from collections.abc import Callable, Sequence

from lmkiln.data_pipeline.files import compression, format_suffix
from lmkiln.data_pipeline.labelled.example import Reading
from lmkiln.data_pipeline.labelled.table import Content, Table
from lmkiln.errors import InputError
from lmkiln.storage import Location

TABLE_SUFFIXES = ("csv", "tsv", "json", "jsonl", "ndjson", "parquet", "xlsx", "zip", "tar", "tgz")
_SIDE = re.compile("[a-z]{2}|src|tgt|source|target")


def _stem_and_side(file: Location) -> tuple[str, str]:
    name = file.name.lower().removesuffix(f".{compression(file)}").removesuffix(".txt")
    stem, _, side = name.rpartition(".")
    return file.url.rpartition("/")[0] + f"/{stem}", side


def parallel_tables(files: Sequence[Location], load: Callable[[Location], Content], reading: Reading) -> list[Table]:
    """A table for each pair of files. There are none unless `columns` names the sides that the files' names end in."""
    sides = [name.lower() for role in ("text", "label") if isinstance(name := reading.columns.get(role), str)]
    named = [(*_stem_and_side(file), file) for file in files]
    if any(format_suffix(file) in TABLE_SUFFIXES for file in files):
        return []
    if len(sides) < 2 or not any(side in sides for _, side, _ in named):
        if len(files) == 2 and named[0][0] == named[1][0] and all(_SIDE.fullmatch(side) for _, side, _ in named):
            raise InputError(
                f"{files[0]} and {files[1]} look like the two sides of one text; say which is the source, "
                f"as in columns: {{text: {named[0][1]}, label: {named[1][1]}}}"
            )
        return []
    found = {(stem, side): file for stem, side, file in named}
    for stem, side, file in named:
        if side not in sides or not all((stem, other) in found for other in sides) or found[stem, side] != file:
            raise InputError(f"{file} is not one of a pair; give files named NAME.{sides[0]} and NAME.{sides[1]}")
    return [_table(load(file), load(found[stem, sides[1]]), sides) for stem, side, file in named if side == sides[0]]


def _table(source: Content, target: Content, sides: list[str]) -> Table:
    if len(source.lines) != len(target.lines):
        raise InputError(
            f"{source.file} has {len(source.lines):,} lines and {target.file} has {len(target.lines):,}; align them"
        )
    return Table(source.file, list(enumerate(map(list, zip(source.lines, target.lines, strict=True)), 1)), sides)
