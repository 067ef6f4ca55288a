"""Sources with named fields. Parquet, CSV and JSON arrays become JSON lines, which can be shared among workers."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

from lmkiln.data_pipeline.files import Truncated, decoded, format_suffix, read_chunks, read_text
from lmkiln.data_pipeline.labelled.columns import find_layout, locate
from lmkiln.data_pipeline.labelled.formats.json import json_values
from lmkiln.data_pipeline.labelled.formats.parquet import parquet_file
from lmkiln.data_pipeline.labelled.formats.separated import find_dialect, separated_rows
from lmkiln.data_pipeline.labelled.table import Table, cell_text
from lmkiln.data_pipeline.sources.document import Document, ReadOptions, RecordError
from lmkiln.errors import InputError
from lmkiln.storage import Location

_NAMES = {
    "text": ("text", "content", "body", "document", "article", "sentence", "review", "본문", "텍스트", "내용", "문장"),
    "title": ("title", "headline", "제목"),
    "id": ("id", "docid", "documentid", "pageid", "articleid", "아이디"),
}
_SAMPLE_LINES = 500
Item = TypeVar("Item")
Columns = tuple[tuple[str, str | int], ...]


def named_columns(options: ReadOptions) -> Columns:
    return tuple(options.columns.items())


def names_text(header: Sequence[str], options: ReadOptions) -> bool:
    return "text" in locate(header, dict(named_columns(options)), ["text"], _NAMES)


@lru_cache(256)
def _fields(names: tuple[str, ...], columns: Columns) -> dict[str, str]:
    found = locate(names, dict(columns), list(_NAMES), _NAMES)
    for role, wanted in {"text": "text", **dict(columns)}.items():
        if role not in found:
            shown = [name[:40] for name in names[:20]]
            raise RecordError(f"no field `{wanted}` among {shown}; set columns: {{{role}: NAME}}")
    return {role: names[column] for role, column in found.items()}


def from_fields(record: Any, columns: Columns) -> Document:
    if not isinstance(record, dict):
        raise RecordError("expected a JSON object with a `text` string")
    values = {role: record[name] for role, name in _fields(tuple(record), columns).items()}
    identity, title, text = (cell_text(values.get(role)) for role in ("id", "title", "text"))
    if isinstance(values["text"], list | dict):
        raise RecordError(f"the text is a {type(values['text']).__name__}; set columns: {{text: NAME}} to a string")
    return Document(identity, title, text)


def as_json_lines(file: Location, format: str, options: ReadOptions) -> Iterator[bytes]:
    if format == "CSV":
        documents = _separated(file, options)
    else:
        records = _parquet(file, options) if format == "Parquet" else _json_array(file, options)
        documents = _documents(file, records, named_columns(options))
    for document in documents:
        yield f"{json.dumps(document[:3], ensure_ascii=False)}\n".encode(errors="replace")


def _documents(file: Location, records: Iterable[tuple[int, Any]], columns: Columns) -> Iterator[Document]:
    for number, record in records:
        try:
            yield from_fields(record, columns)
        except ValueError as error:
            raise InputError(f"{file}: record {number}: {error}") from None


def _json_array(file: Location, options: ReadOptions) -> Iterator[tuple[int, Any]]:
    try:
        values = json_values(read_text(file, options.encoding), file)
    except Truncated as error:
        raise InputError(f"{error}, since a JSON array cannot be read in part") from None
    yield from enumerate(
        (record for _, value in values for record in (value if isinstance(value, list) else [value])), 1
    )


def _parquet(file: Location, options: ReadOptions) -> Iterator[tuple[int, Mapping[str, Any]]]:
    with file.open() as stream, parquet_file(stream, file) as table:
        names = table.schema_arrow.names
        wanted = [
            names[column] for column in locate(names, dict(named_columns(options)), list(_NAMES), _NAMES).values()
        ]
        # Other columns may be large; they are not read, but keep their place and name.
        blank = dict.fromkeys(names)
        rows = (blank | row for batch in table.iter_batches(256, columns=wanted) for row in batch.to_pylist())
        yield from enumerate(rows, 1)


def _separated(file: Location, options: ReadOptions) -> Iterator[Document]:
    sample, lines = _peek(_lines(decoded(read_chunks(file), options.encoding, file)))
    head, rows = _peek(separated_rows(lines, find_dialect("".join(sample), format_suffix(file)), file))
    if head:
        table = Table(file, head)
        layout = find_layout(table, dict(named_columns(options)), ["text"], ["title", "id"], _NAMES)
        for row in islice(rows, layout.skipped, None):
            values = {role: cell.strip() for role, cell in layout.record(table, row).values.items()}
            yield Document(values.get("id", ""), values.get("title", ""), values["text"])
    else:
        next(rows, None)  # it may be cut off before its first row


def _peek(items: Iterator[Item]) -> tuple[list[Item], Iterator[Item]]:
    """The first items, and all of them. A cut among the first is raised only when its place is reached."""
    head: list[Item] = []

    def until(cut: Truncated) -> Iterator[Item]:
        yield from head
        raise cut

    try:
        head += islice(items, _SAMPLE_LINES)
    except Truncated as cut:
        return head, until(cut)
    return head, chain(head, items)


def _lines(texts: Iterable[str]) -> Iterator[str]:
    unfinished = ""
    for text in texts:
        *lines, unfinished = io.StringIO(unfinished + text, newline="").readlines() or [""]
        yield from lines
    yield unfinished
