"""The formats of labelled files. Each gives a table, or None for content that is not its own."""

from collections.abc import Callable

from lmkiln.data_pipeline.labelled.formats import conll, copa, json, parquet, separated, spreadsheet, trec
from lmkiln.data_pipeline.labelled.table import Content, Table

Format = Callable[[Content], Table | None]

FORMATS: list[tuple[Format, tuple[str, ...]]] = [
    (parquet.read, ()),
    (spreadsheet.read, ()),
    (json.read, ()),
    (copa.read, ("choice",)),
    (trec.read, ("classify",)),
    (conll.read, ("tag", "parse")),
]
"""In the order in which they are tried, each with the tasks that it is kept to. What is left is CSV or TSV."""


def as_table(content: Content, task: str) -> Table:
    for read, tasks in FORMATS:
        if (not tasks or task in tasks) and (table := read(content)):
            return table
    return separated.read(content)
