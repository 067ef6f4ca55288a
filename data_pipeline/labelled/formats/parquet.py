"""Parquet."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lmkiln.data_pipeline.labelled.table import Content, Table, from_records
from lmkiln.errors import InputError
from lmkiln.storage import Location


def read(content: Content) -> Table | None:
    if content.suffix not in ("parquet", "pq"):
        return None
    import pyarrow

    with parquet_file(pyarrow.BufferReader(content.data), content.file) as parquet:
        table = parquet.read()
    records = table.to_pylist()
    for column, names in _tag_names(table.schema).items():
        for record in records:
            record[column] = [names.get(number, number) for number in record[column] or ()]
    return from_records(content.file, enumerate(records, 1), "row")


def _tag_names(schema: Any) -> dict[str, dict[int, str]]:
    """The `datasets` library stores lists of tags as numbers, and without their names no entity can be found."""
    found = {}
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for column in set(schema.names) & set(features):
            feature = features[column]
            with suppress(KeyError, TypeError):
                item = feature[0] if isinstance(feature, list) else feature["feature"]
                found[column] = dict(enumerate(item["names"]))
    return found


@contextmanager
def parquet_file(stream: Any, file: Location) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**22, pre_buffer=False)
    except (pyarrow.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"{file} is not a whole Parquet file: {error}") from None
