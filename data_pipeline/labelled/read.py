"""Labelled files to examples, and the inputs of a prediction likewise. A format gives a table, and a task reads it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from lmkiln.data_pipeline.labelled import folders
from lmkiln.data_pipeline.labelled.columns import OBVIOUS_NAMES, locate
from lmkiln.data_pipeline.labelled.example import Example, Reading
from lmkiln.data_pipeline.labelled.folders import Split
from lmkiln.data_pipeline.labelled.formats import as_table
from lmkiln.data_pipeline.labelled.lines import is_plain, read_lines
from lmkiln.data_pipeline.labelled.table import Content, Table
from lmkiln.data_pipeline.labelled.tasks import choice, classify, qa, regress, tag
from lmkiln.data_pipeline.labelled.tasks.request import Reader, Request
from lmkiln.errors import InputError, suggest
from lmkiln.storage import Location

READERS: dict[str, Reader] = {
    "classify": classify.read,
    "regress": regress.read,
    "tag": tag.read,
    "qa": qa.read,
    "choice": choice.read,
}
PIPED_FORMATS = ("lines", "jsonl", "csv", "tsv")
Note = Callable[[str], None]


def read_examples(
    task: str, files: Sequence[str], reading: Reading, split: Split, note: Note = lambda _: None
) -> list[Example]:
    """`split` picks the level of a folder or archive that has several. `note` is told what was mended or left out."""
    tables = _tables(task, [Location.of(file) for file in files], reading, split, note)
    examples = [example for table in tables for example in READERS[task](Request(table, reading, note))[0]]
    if task == "classify" and any(isinstance(example.label, tuple) for example in examples):
        return [e if isinstance(e.label, tuple) else replace(e, label=(e.label,)) for e in examples]
    return examples


def read_inputs(
    task: str, file_or_text: str | Location, reading: Reading, pairs: bool | None, format: str | None = None
) -> list[tuple[Example, dict[str, Any]]]:
    """Each input, with no label, and its row. With a `format`, a string is the text itself and not a file's name."""
    if format is not None and format not in PIPED_FORMATS:
        raise InputError(f"unknown format '{format}'; {suggest(format, PIPED_FORMATS)}")
    if format and isinstance(file_or_text, str):
        content = Content(Location("<stdin>"), format, file_or_text.encode(errors="surrogatepass"), "utf-8")
    else:
        content = Content.of(Location.of(str(file_or_text)), reading.encoding)
        content = replace(content, suffix=format or content.suffix)
    if content.suffix == "lines" or is_plain(content, task, reading):
        return read_lines(content, task, pairs)
    found: list[tuple[Example, dict[str, Any]]] = []
    for table in _unpacked(task, content, reading, None, lambda _: None):
        if table.rows:
            examples, selection = READERS[task](Request(table, reading, lambda _: None, False, pairs))
            found += zip(examples, selection.whole_rows(), strict=True)
    return found


def _tables(task: str, files: Sequence[Location], reading: Reading, split: Split, note: Note) -> Iterator[Table]:
    def load(file: Location) -> Content:
        return Content.of(file, reading.encoding)

    files = [file for file in files if not folders.is_litter(file)] or files
    if table := _by_folder(task, files, load, reading, split, note):
        yield table
        return
    for file in files:
        yield from _unpacked(task, load(file), reading, split, note)


def _unpacked(task: str, content: Content, reading: Reading, split: Split | None, note: Note) -> Iterator[Table]:
    if content.suffix not in folders.ARCHIVES:
        yield as_table(content, task)
        return
    members = folders.members(content)
    if table := _by_folder(task, list(members), members.__getitem__, reading, split, note):
        yield table
    elif len(members) == 1:
        yield as_table(members.popitem()[1], task)
    else:
        raise InputError(
            f"{content.file} holds neither one file nor, for `classify`, a folder of texts for each class; "
            "unpack it and name the files to read"
        )


def _by_folder(
    task: str,
    files: Sequence[Location],
    load: Callable[[Location], Content],
    reading: Reading,
    split: Split | None,
    note: Note,
) -> Table | None:
    """The documents with their folders' names, unless the files hold labels themselves."""
    documents = [file for file in files if folders.is_document(file)]
    if task != "classify" or reading.columns or len({file.path.rpartition("/")[0] for file in documents}) < 2:
        return None
    if _is_labelled(load(documents[len(documents) // 2])) or not (classes := folders.classes(files, split, note)):
        return None
    with ThreadPoolExecutor(16) as pool:
        contents = list((map if documents[0].is_local else pool.map)(load, classes))
    return folders.documents_table(contents, list(classes.values()))


def _is_labelled(content: Content) -> bool:
    try:
        table = as_table(content, "classify")
    except InputError:
        return False
    headers = [table.names] if table.names else [cells for _, cells in table.rows[:3]]
    return any(len(locate(header, {}, ["text", "label"], OBVIOUS_NAMES)) == 2 for header in headers)
