"""TREC's question lines: `NUM:dist How far is it ?`."""

import re

from lmkiln.data_pipeline.labelled.table import Content, Table
from lmkiln.errors import InputError

LINE = re.compile(r"\s*(([A-Z]{2,}):[a-z]+)[ \t]+(\S.*)")


def read(content: Content) -> Table | None:
    if content.suffix in ("csv", "tsv") or not LINE.match(content.text):
        return None
    rows = []
    for number, line in enumerate(content.lines, 1):
        if match := LINE.match(line):
            rows.append((number, [match[2], match[1], match[3]]))
        elif line.strip():
            raise InputError(f"{content.file}:{number}: expected `COARSE:fine question`, as on the first line; mend it")
    return Table(content.file, rows, ["coarse", "fine", "text"])
