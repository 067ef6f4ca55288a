"""Finds exact and near duplicates, with no table of the corpus in any one process.

Each document gets keys: a hash of its text, and 16 bands of a MinHash of its five-word runs. Documents that share a
key meet in one bucket, where a sketch of the MinHash confirms that they are alike. The later one is the duplicate.
In a short document one word can be all that matters, so it gets a hash of all its words in place of the bands.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash
from rensa import RMinHash

from lmkiln.data_pipeline.corpus.exchange import Rows, read_rows, write_rows
from lmkiln.data_pipeline.corpus.words import MIX, Indices, Words, scramble
from lmkiln.storage import Location

RUN_WORDS = 5
SIMILARITY = 0.75
"""The share of their five-word runs that near-duplicates have in common."""
_FEWEST_WORDS, _FEWEST_MINHASH_WORDS = 12, 32
_BANDS, _BAND_WIDTH = 16, 8
_PERMUTATIONS = _BANDS * _BAND_WIDTH
_SLOT_BITS, _KEYS_PER_BUCKET = 12, 2 * 10**6
_SPLIT_SHIFT = 36

# All that matching needs to know of a text.
SIGNATURE = np.dtype(
    [("digest", "<u8", 2), ("words", "<u4"), ("bands", "<u8", _BANDS), ("sketch", "<u8", _PERMUTATIONS // 32)]
)
# A key is odd if it stands for the whole text. The sketch is then its hash, and else two bits of each permutation.
KEY = np.dtype([("key", "<u8"), ("document", "<i8"), ("sketch", "<u8", _PERMUTATIONS // 32)])
MATCH = np.dtype([("document", "<i8"), ("original", "<i8"), ("exact", "?")])


def document_numbers(split: int, first_row: int, held_out: Sequence[bool]) -> Indices:
    """Numbers that rise in the order of the sources. The lowest bit tells that the document is held out.

    The parts of the corpus that this one is grown from count as splits below 0.
    """
    rows = np.arange(first_row, first_row + len(held_out))
    return np.asarray(split << _SPLIT_SHIFT | rows << 1 | np.array(held_out), np.int64)


def text_digests(contents: Sequence[bytes]) -> Rows:
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, contents)), "<u8").reshape(-1, 2)


def signatures(digests: Rows, words: Words) -> Rows:
    found = np.zeros(len(digests), SIGNATURE)
    found["digest"], found["words"] = digests, np.diff(words.bounds)
    runs, (medium, long) = words.whole_runs(RUN_WORDS), _by_length(found)
    if medium.any():
        some = runs.of(medium)
        found["bands"][medium, 0] = np.add.reduceat(scramble(some.hashes), some.bounds[:-1])
    if long.any():
        found["bands"][long], found["sketch"][long] = _minhash(runs.of(long))
    return found


def _by_length(signed: Rows) -> tuple[Rows, Rows]:
    """Which documents have a hash of all their words as their only band, and which a MinHash."""
    long = signed["words"] >= _FEWEST_MINHASH_WORDS
    return (signed["words"] >= _FEWEST_WORDS) & ~long, long


def _minhash(runs: Words) -> tuple[Rows, Rows]:
    hashes, bounds = runs.hashes, runs.bounds.astype(np.uint64)
    minima = np.array(RMinHash.digest_matrix_from_flat_token_hashes(hashes, bounds, _PERMUTATIONS, 1).to_rows(), "<u8")
    bands = np.arange(1, _BANDS + 1, dtype=np.uint64)
    for column in minima.reshape(-1, _BANDS, _BAND_WIDTH).transpose(2, 0, 1):
        bands = bands * MIX + column
    bits = np.concatenate([minima & np.uint64(1), minima & np.uint64(2)], axis=1) != 0
    return scramble(bands), np.packbits(bits, axis=1).view("<u8")


def document_keys(numbers: Indices, signed: Rows, passages: Sequence[bool]) -> Rows:
    """A passage of a few words, such as "Yes." in a novel, recurs by nature and gets no key."""
    exact, digests = np.zeros(len(numbers), KEY), signed["digest"]
    exact["key"], exact["document"], exact["sketch"][:, :2] = digests[:, 0] | np.uint64(1), numbers, digests
    keys = [exact[(signed["words"] >= RUN_WORDS) | ~np.array(passages, bool)]]
    for chosen, bands in zip(_by_length(signed), (1, _BANDS), strict=True):
        near = np.zeros((chosen.sum(), bands), KEY)
        near["key"], near["document"] = signed["bands"][chosen, :bands] & ~np.uint64(1), numbers[chosen, None]
        near["sketch"] = signed["sketch"][chosen, None]
        keys.append(near.ravel())
    return np.concatenate(keys)


def _alike(later: Rows, earlier: Rows) -> Rows:
    differences = later["sketch"] ^ earlier["sketch"]
    unequal = np.bitwise_count(differences[:, :2] | differences[:, 2:]).sum(axis=1)
    # Two bits of unequal minima still agree one time in four.
    allowed = np.where(later["key"] & np.uint64(1), 0, 0.75 * (1 - SIMILARITY) * _PERMUTATIONS)
    alike = unequal <= allowed
    matches = np.zeros(alike.sum(), MATCH)
    matches["document"], matches["original"] = later["document"][alike], earlier["document"][alike]
    matches["exact"] = later["key"][alike] & np.uint64(1)
    return matches


def _best(matches: Rows) -> Rows:
    """One match for each document, in their order: an exact one if there is any, and the earliest."""
    matches = matches.take(np.lexsort([matches["original"], ~matches["exact"], matches["document"]]))
    return matches.take(np.unique(matches["document"], return_index=True)[1])


def write_keys(work: Location, split: int, keys: Sequence[Rows]) -> int:
    rows = np.concatenate([np.zeros(0, KEY), *keys])
    slots = (rows["key"] >> np.uint64(64 - _SLOT_BITS)).astype(np.uint16)
    write_rows(work / f"keys/{split}", rows, slots, 2**_SLOT_BITS)
    return len(rows)


class Buckets(NamedTuple):
    """The keys of all splits, divided by their first bits. How many buckets there are does not change any match."""

    work: Location
    splits: int
    earlier_parts: int
    number: int

    @classmethod
    def of(cls, work: Location, splits: int, earlier_parts: int, keys: int) -> "Buckets":
        return cls(work, splits, earlier_parts, min(2**_SLOT_BITS, keys // _KEYS_PER_BUCKET + 1))

    def _file(self, bucket: int, earlier: bool = False) -> Location:
        return self.work / f"{'earlier-' * earlier}matches/{bucket}-of-{self.number}"

    def _sorted_keys(self, bucket: int, splits: range) -> Rows:
        slots = range(*(2**_SLOT_BITS * edge // self.number for edge in (bucket, bucket + 1)))
        keys = read_rows((self.work / f"keys/{split}" for split in splits), KEY, slots)
        return keys.take(np.lexsort([keys["document"], keys["key"]]))

    def _write(self, file: Location, matches: Rows) -> None:
        matches = _best(matches)
        write_rows(file, matches, matches["document"] >> _SPLIT_SHIFT, self.splits)

    def match(self, bucket: int) -> None:
        """Compare each document with the first that has its key, with the one before it, and with an earlier corpus."""
        if self._file(bucket).exists():
            return
        keys = self._sorted_keys(bucket, range(self.splits))
        ordered = keys["key"].copy()
        if self.earlier_parts:
            old = self._sorted_keys(bucket, range(-self.earlier_parts, 0))
            known = keys[np.isin(ordered, old["key"])]
            self._write(self._file(bucket, True), _alike(known, old.take(np.searchsorted(old["key"], known["key"]))))
        later = np.flatnonzero(ordered[1:] == ordered[:-1]) + 1
        pairs = (np.searchsorted(ordered, ordered[later]), later - 1)
        self._write(self._file(bucket), np.concatenate([_alike(keys.take(later), keys.take(other)) for other in pairs]))

    def originals(self, documents: Indices, earlier: bool = False) -> Rows:
        """The match of each document, in this corpus or the earlier one. One with no match is its own original."""
        found = np.zeros(len(documents), MATCH)
        found["document"] = found["original"] = documents
        slots = range(documents.min() >> _SPLIT_SHIFT, (documents.max() >> _SPLIT_SHIFT) + 1)
        read = (read_rows([self._file(bucket, earlier)], MATCH, slots) for bucket in range(self.number))
        matches = _best(np.concatenate([found, *(rows[np.isin(rows["document"], documents)] for rows in read)]))
        return matches.take(np.searchsorted(matches["document"], documents))

    def first_of_kind(self, documents: Indices) -> Indices:
        """Follows each duplicate back to a document that is none."""
        firsts, moving = documents.copy(), np.arange(len(documents))
        while len(moving):
            originals = self.originals(firsts[moving])["original"]
            moved = originals != firsts[moving]
            firsts[moving], moving = originals, moving[moved]
        return firsts
