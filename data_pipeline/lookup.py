"""Finds documents in an earlier output by a hash. The table is sorted once, and each worker maps it into memory."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmkiln.errors import InputError
from lmkiln.storage import Location

Hashes = NDArray[np.uint64]
_ROW_BITS = 32


def write_array(file: Location, array: NDArray[Any]) -> None:
    with file.writing() as path, path.open("wb") as stream:
        np.save(stream, array, allow_pickle=False)


def map_array(file: Location) -> NDArray[Any]:
    try:
        return np.asarray(np.load(file.local_path(), mmap_mode="r"))
    except (FileNotFoundError, ValueError, EOFError):
        raise InputError(f"{file} is missing or damaged; restore it or run its step again") from None


def write_lookup(file: Location, files: Iterable[Hashes]) -> None:
    """From the hashes of each earlier file's rows. A hash of 0 stands for none."""
    columns = [np.zeros((2, 0), np.uint64)]
    for number, hashes in enumerate(files):
        rows = np.flatnonzero(hashes)
        columns.append(np.stack([hashes[rows], (number << _ROW_BITS | rows).astype(np.uint64)]))
    table = np.concatenate(columns, axis=1)
    write_array(file, table.take(np.argsort(table[0], kind="stable"), axis=1))


class Lookup:
    def __init__(self, file: Location) -> None:
        self._hashes, self._places = map_array(file)

    def find(self, hashes: Hashes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The file and the row of each. The file is -1 for one that is not there."""
        if not len(self._hashes):
            return np.full(len(hashes), -1), np.zeros(len(hashes), np.int64)
        nearest = np.minimum(np.searchsorted(self._hashes, hashes), len(self._hashes) - 1)
        files, rows = np.divmod(self._places[nearest].astype(np.int64), 1 << _ROW_BITS)
        return np.where(self._hashes[nearest] == hashes, files, -1), rows
