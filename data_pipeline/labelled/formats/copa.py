"""COPA's XML."""

from xml.etree import ElementTree

from lmkiln.data_pipeline.labelled.table import Content, Table, from_records
from lmkiln.errors import InputError


def read(content: Content) -> Table | None:
    if content.suffix != "xml":
        return None
    try:
        items = ElementTree.fromstring(content.text).iter("item")
    except ElementTree.ParseError as error:
        raise InputError(f"{content.file}:{error.position[0]}: not XML: {error}") from None
    records = (
        {
            "premise": item.findtext("p"),
            "question": item.get("asks-for"),
            "choices": [item.findtext("a1"), item.findtext("a2")],
            "label": {"1": "A", "2": "B"}.get(item.get("most-plausible-alternative", "")),
        }
        for item in items
    )
    return from_records(content.file, enumerate(records, 1), "item")
