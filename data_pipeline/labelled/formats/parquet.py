"""Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lmkiln.data_pipeline.labelled.table import Content, Table, from_records
from lmkiln.errors import InputError
from lmkiln.storage import Location


def read(content: Content) -> Table | None:
    if content.suffix not in ("parquet", "pq"):
        return None
    import pyarrow

    with parquet_file(pyarrow.BufferReader(content.data), content.file) as parquet:
        records = parquet.read().to_pylist()
    return from_records(content.file, enumerate(records, 1), "row")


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
