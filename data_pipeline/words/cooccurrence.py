"""Counts how often words occur near each other, in two rounds of tasks that each need under a gigabyte.

The first round sorts the pairs of a few million words into a run. The second adds up one slice of every run, which is
one batch of training. A finished run or batch outlives a crash.

Words are dealt into as many classes as there are batches, and batch `k` has the pairs whose classes add up to `k`. So
a batch is symmetric and holds an even share of every word's pairs. In the table of vectors a class lies together, so
that the rows which one class needs of another stay in the processor's cache.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from lmkiln.data_pipeline.words.text import Piece, Text
from lmkiln.step import Context
from lmkiln.storage import Location

# A key's bits are the batch, the lower word, the higher word and, while sorting, their distance.
_BATCH_BITS, _WORD_BITS, _DISTANCE_BITS = 12, 22, 7
_PAIRS_PER_RUN = 24_000_000
_ENTRY = np.dtype([("key", "<i8"), ("count", "<f4")])
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Cooccurrence:
    """Batches of a sparse matrix, by rows: `starts`, `columns`, `counts`, and in `mirror` each entry's transpose."""

    folder: Location
    batches: int
    words: int

    @property
    def rows(self) -> int:
        return -(-self.words // self.batches) * self.batches

    def rows_of(self, words: Integers) -> Integers:
        return words % self.batches * (self.rows // self.batches) + words // self.batches

    def file(self, batch: int) -> Location:
        return self.folder / f"batch-{batch:04d}.safetensors"


def _added_up(keys: Integers, counts: NDArray[np.float32]) -> tuple[Integers, NDArray[np.float64]]:
    """For sorted keys. In single precision, a count would stop growing at 2**24."""
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])
    return keys[starts], np.add.reduceat(counts, starts, dtype=np.float64)


def _pair_keys(pieces: Sequence[Piece], numbers: dict[str, int], window: int, batches: int) -> Integers:
    keys, filled = np.empty(window * sum(piece.words for piece in pieces), np.int64), 0
    for piece in pieces:
        ids, lines = piece.numbered(numbers)
        for distance in range(1, window + 1):
            together = lines[distance:] == lines[:-distance]
            left, right = ids[:-distance][together], ids[distance:][together]
            batch = (left + right) & (batches - 1)
            pairs = (batch << _WORD_BITS | np.minimum(left, right)) << _WORD_BITS | np.maximum(left, right)
            keys[filled : filled + len(pairs)] = pairs << _DISTANCE_BITS | distance
            filled += len(pairs)
    return keys[:filled]


def _write_run(numbers: dict[str, int], window: int, batches: int, run: tuple[Location, list[Piece]]) -> None:
    """A run is the place where each batch begins, and then the entries."""
    file, pieces = run
    if file.exists():
        return
    keys = _pair_keys(pieces, numbers, window, batches)
    keys.sort()
    nearness = np.float32(1) / (keys.astype(np.uint8) & np.uint8(2**_DISTANCE_BITS - 1))
    keys >>= _DISTANCE_BITS
    keys, counts = _added_up(keys, nearness)
    entries = np.empty(len(keys), _ENTRY)
    entries["key"], entries["count"] = keys, counts
    with file.writing() as path, path.open("wb") as stream:
        stream.write(np.searchsorted(keys, np.arange(batches + 1) << 2 * _WORD_BITS).astype("<i8").data)
        stream.write(entries.data)


def _read_slice(run: Location, batch: int, batches: int) -> NDArray[np.void]:
    with run.open() as file:
        first, end = np.frombuffer(file.read_at(16, 8 * batch), "<i8").tolist()
        size, start = (end - first) * _ENTRY.itemsize, 8 * (batches + 1) + first * _ENTRY.itemsize
        return np.frombuffer(file.read_at(size, start), _ENTRY)


def _write_batch(matrix: Cooccurrence, runs: Sequence[Location], batch: int) -> None:
    if matrix.file(batch).exists():
        return
    entries = np.concatenate([_read_slice(run, batch, matrix.batches) for run in runs])
    order = np.argsort(entries["key"], kind="stable")
    keys, counts = _added_up(entries["key"][order], entries["count"][order])
    low, high = (matrix.rows_of(words & (2**_WORD_BITS - 1)) for words in (keys >> _WORD_BITS, keys))
    counts[low == high] *= 2  # each of the two is in the other's window
    apart = np.flatnonzero(low != high)
    rows, columns = np.concatenate([low, high[apart]]), np.concatenate([high, low[apart]])
    partners = np.concatenate([np.arange(len(keys)), apart])
    partners[apart] = np.arange(len(keys), len(rows))
    order = np.argsort(rows << 32 | columns)
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    tensors = {
        "starts": np.searchsorted(rows[order], np.arange(matrix.rows + 1)).astype(np.int32),
        "columns": columns[order].astype(np.int32),
        "counts": np.concatenate([counts, counts[apart]], dtype=np.float32)[order],
        "mirror": places[partners[order]],
    }
    with matrix.file(batch).writing() as path:
        safetensors.numpy.save_file(tensors, path)


def count_cooccurrence(text: Text, window: int, context: Context) -> Cooccurrence:
    """Two words that are `d` apart on one line count `1 / d`."""
    bits = np.clip(round(math.log2(math.sqrt(text.tokens) / 64)), 4, _BATCH_BITS)
    matrix, scratch = Cooccurrence(context.work / "pairs", 2 ** int(bits), len(text.counts)), context.work / "runs"
    if not all(matrix.file(batch).exists() for batch in range(matrix.batches)):
        each = max(1, _PAIRS_PER_RUN // window // max(piece.words for piece in text.pieces))
        runs = {scratch / f"{at:06d}": text.pieces[at : at + each] for at in range(0, len(text.pieces), each)}
        context.map(partial(_write_run, text.numbers(), window, matrix.batches), list(runs.items()), "counting pairs")
        context.map(partial(_write_batch, matrix, list(runs)), range(matrix.batches), "adding up pairs")
    scratch.delete()
    return matrix
