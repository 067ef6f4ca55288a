"""Finds the header of a table, and the columns that play each role."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lmkiln.data_pipeline.labelled.table import Row, Table
from lmkiln.errors import InputError

Names = Mapping[str, Sequence[str]]

OBVIOUS_NAMES = {
    "text": (
        *("text", "sentence", "sentence1", "premise", "document", "review", "content", "title", "문장", "본문"),
        *("텍스트", "text1", "texta", "sentencea", "question1", "문장1", "question", "comment", "commenttext"),
        *("내용", "리뷰"),
    ),
    "text_pair": (
        *("textpair", "sentence2", "hypothesis", "text2", "textb", "sentenceb", "question2", "문장2"),
        *("question", "passage", "answer"),
    ),
    "label": (
        *("label", "labels.binarylabel", "labels", "goldlabel", "class", "category", "topic", "target", "sentiment"),
        *("레이블", "라벨", "topicidx", "coarse", "coarselabel", "isduplicate", "intent", "분류"),
    ),
}
"""For each role, the column names that need no `columns` option, the likeliest first."""

_TITLE_ROWS = 10
_TOTALS = ("total", "grand total", "sum", "합계", "총계")
_NAME = re.compile(r"[^\W\d][\w-]*( [\w-]+)?")
_ROWS_PER_LABEL = 3  # with this many, a label that occurs only in the first row is unlikely to be one


class Record(NamedTuple):
    place: str
    """FILE:LINE, for messages."""
    values: dict[str, str]


class Layout(NamedTuple):
    skipped: int
    """The rows up to and including the header."""
    width: int
    found: dict[str, int]
    header: list[str] | None
    """The row that names the columns, if one does."""

    def record(self, table: Table, row: Row) -> Record:
        place, cells = table.place(row[0]), row[1]
        if len(cells) != self.width and (len(cells) < self.width or "".join(cells[self.width :]).strip()):
            raise InputError(f"{place}: {len(cells)} columns where {self.width} are expected; mend the row")
        return Record(place, {role: cells[column] for role, column in self.found.items()})


def plain(name: str) -> str:
    return re.sub(r"[\s_\"-]+", "", name).casefold()


def locate(
    header: Sequence[str], columns: Mapping[str, str | int], roles: Sequence[str], obvious: Names
) -> dict[str, int]:
    """The column of each role that has one."""
    names = [plain(name) for name in header]
    found: dict[str, int] = {}
    for role in sorted(roles, key=lambda role: role not in columns):
        given = columns.get(role)
        wanted = obvious[role] if given is None else [plain(given)] if isinstance(given, str) else []
        matches = [names.index(name) for name in wanted if name in names and names.index(name) not in found.values()]
        if isinstance(given, int) and 0 <= given < len(header):
            found[role] = given
        elif matches:
            found[role] = matches[0]
    return found


@dataclass(frozen=True)
class Selection:
    table: Table
    layout: Layout
    rows: list[Row]
    """The rows below the header."""
    records: list[Record]
    """The same, with their cells by role and as they were written."""

    @property
    def has_header(self) -> bool:
        return bool(self.table.names or self.layout.header)

    @property
    def names(self) -> list[str]:
        """Without a header, the first row stands for one."""
        return self.table.names or self.layout.header or self.rows[0][1]

    def is_nested(self, role: str) -> bool:
        return self.layout.found[role] in self.table.nested

    def whole_rows(self) -> list[dict[str, Any]]:
        """Every cell by its column's name, or by its number where the name is missing or taken."""
        if self.table.records:
            return [self.table.records[number] for number, _ in self.rows]
        names = [name.strip() for name in self.names] if self.has_header else []
        keys = {column: name for column, name in enumerate(names) if name and names.index(name) == column}
        return [
            {
                keys.get(column, str(column)): json.loads(cell) if column in self.table.nested else cell
                for column, cell in enumerate(cells)
                if column < self.layout.width or cell.strip()
            }
            for _, cells in self.rows
        ]


def select_rows(
    table: Table,
    columns: Mapping[str, str | int],
    required: Sequence[str],
    optional: Sequence[str],
    obvious: Names,
    lists: Sequence[str],
    note: Callable[[str], None],
) -> Selection:
    """`lists` are the roles whose cells may be lists or objects."""
    if not table.rows:
        raise InputError(f"{table.file} is empty")
    layout = find_layout(table, columns, required, optional, obvious)
    if len(set(layout.found.values())) < len(layout.found):
        raise InputError(f"{table.file}: two roles have the same column; give each its own in `columns`")
    for role, column in layout.found.items():
        if table.names and column in table.nested and role not in lists:
            raise InputError(f"{table.file}: `{table.names[column]}` holds lists or objects; a {role} is one value")
    rows = table.rows[layout.skipped :]
    if (header := layout.header) and len(header) > 1:
        # Files that were joined end to end repeat their header, each after its byte-order mark.
        rows = [row for row in rows if row[1][-1] != header[-1] or [row[1][0].lstrip("\ufeff"), *row[1][1:]] != header]
    if "label" in required:
        rows = [row for row in rows if "".join(row[1]).strip()] if table.names else rows
        if rows and layout.header and rows[-1][1][0].strip().casefold() in _TOTALS and "" in rows[-1][1]:
            note(f"{table.place(rows.pop()[0])}: the row of totals is left out")
        if not rows:
            raise InputError(f"{table.file} has a header and no rows")
    if wide := _annotated_rows(table, layout, rows):
        note(f"{table.file}: {len(wide)} rows, the first on line {wide[0]}, have further columns, which are not read")
        layout = layout._replace(width=min(len(cells) for _, cells in rows))
    read = [(number, cells[: layout.width]) for number, cells in rows] if wide else rows
    return Selection(table, layout, rows, [layout.record(table, row) for row in read])


def _annotated_rows(table: Table, layout: Layout, rows: Sequence[Row]) -> list[int]:
    """The lines with remarks at their end, as in STS-B. Elsewhere a longer row is a text with a separator in it."""
    columns = layout.found.values()
    if layout.header or table.separator != "\t" or layout.found.get("label", min(columns)) != min(columns):
        return []
    widths = sorted({len(cells) for _, cells in rows})
    if len(widths) != 2 or widths[0] <= max(len(columns), *columns) or widths[1] - widths[0] < 2:
        return []
    return [number for number, cells in rows if len(cells) == widths[1]]


def find_layout(
    table: Table, columns: Mapping[str, str | int], required: Sequence[str], optional: Sequence[str], obvious: Names
) -> Layout:
    roles, needed = [*required, *optional], {*required, *(role for role in optional if role in columns)}
    # Each candidate is a header and the number of rows up to and including it; those above it are a title.
    candidates = (
        [(table.names, 0)] if table.names else [(row[1], n) for n, row in enumerate(table.rows[:_TITLE_ROWS], 1)]
    )
    fitting = [candidate for candidate in candidates if needed <= locate(candidate[0], columns, roles, obvious).keys()]
    if not fitting:
        widest = max((header for header, _ in candidates), key=lambda header: sum(map(bool, header)))
        missing = ", ".join(
            f"`{columns.get(role, role)}`" for role in sorted(needed - locate(widest, columns, roles, obvious).keys())
        )
        example = ", ".join(f"{role}: NAME_OR_NUMBER" for role in required)
        shown = [name[:40] for name in widest]
        raise InputError(f"{table.file}: no column for {missing} among {shown}; set columns: {{{example}}}")
    header, skipped = fitting[0]
    found = locate(header, columns, roles, obvious)
    by_number = not table.names and all(isinstance(columns.get(role), int) for role in found)
    if by_number and not _is_header(header, [cells for _, cells in table.rows[skipped:]], found, obvious):
        return Layout(skipped - 1, len(header), found, None)
    return Layout(skipped, len(header), found, None if table.names else header)


def _is_header(first: Sequence[str], rest: Sequence[Sequence[str]], found: Mapping[str, int], obvious: Names) -> bool:
    """With columns given by number, a header shows by its names, or by a word on top of numbers or of a few labels."""
    all_names = all(_NAME.fullmatch(first[column].strip()) for column in found.values())
    for role, column in sorted(found.items(), key=lambda item: item[0] != "label"):
        below = [cells[column].strip() for cells in rest if column < len(cells) and cells != first]
        if first[column].strip() in below:
            return False
        numeric = [bool(re.fullmatch(r"[-+\d.,eE]+", cell)) for cell in (first[column].strip(), *below)]
        if plain(first[column]) in obvious.get(role, ()) or (below and not numeric[0] and all(numeric[1:])):
            return True
        if all_names and role == "label" and len(below) >= _ROWS_PER_LABEL * len(set(below)) > 0:
            return True
    return False
