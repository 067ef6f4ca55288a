"""A vectors folder: the words, their table, the splitter that they were trained with, and unknown words."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import safetensors.numpy
import xxhash
from numpy.typing import NDArray

from lmkiln.artifact import describe, read_description
from lmkiln.data_pipeline.words.splitter import Splitter
from lmkiln.errors import InputError
from lmkiln.storage import Location
from lmkiln.trainers.vectors.step import Unknown

Table = NDArray[np.float32]
TENSORS, WORDS = "vectors.safetensors", "words.json"
_BUCKETS = 2_000_000
_UNK_NAMES = ("<unk>", "<UNK>", "[UNK]")
_RARE_SHARE = 0.1


def ngram_buckets(word: str, fewest: int, most: int) -> NDArray[np.int64]:
    from gensim.models.fasttext import ft_ngram_hashes  # type: ignore[import-untyped]

    return np.array(ft_ngram_hashes(word.encode(errors="replace").decode(), fewest, most, _BUCKETS), np.int64)


@dataclass(frozen=True, eq=False)
class Subwords:
    """fastText's character n-grams. Only the hash buckets that training reached have a row."""

    fewest: int
    most: int
    buckets: NDArray[np.int64]
    table: Table

    def rows_of(self, word: str) -> Table:
        wanted = ngram_buckets(word, self.fewest, self.most)
        first, end = (np.searchsorted(self.buckets, wanted, side) for side in ("left", "right"))
        return self.table[first[first < end]]


@dataclass(frozen=True, eq=False)
class WordVectors:
    words: list[str] = field(repr=False)
    """The most frequent first."""
    table: Table = field(repr=False)
    """[len(words), size]"""
    splitter: Splitter = field(repr=False)
    unknown: Unknown = "unk"
    subwords: Subwords | None = field(default=None, repr=False)

    @classmethod
    def read(cls, folder: Location) -> Self:
        return cls.read_files(folder, read_description(folder, "vectors"))

    @classmethod
    def read_files(cls, folder: Location, description: Mapping[str, Any]) -> Self:
        try:
            listed = (folder / WORDS).read_json()
            tensors = safetensors.numpy.load_file((folder / TENSORS).local_path())
        except (FileNotFoundError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(f"{folder} is damaged ({error}); restore it or run its step again") from None
        splitter = Splitter(description["lowercase"], frozenset(listed["nouns"]))
        ngrams = description["ngrams"]
        subwords = ngrams and Subwords(ngrams[0], ngrams[1], tensors["subword_buckets"], tensors["subwords"])
        return cls(listed["words"], tensors["words"], splitter, description["unknown"], subwords)

    def write(self, folder: Location, **details: Any) -> None:
        describe(folder, "vectors", **self.write_files(folder), **details)

    def write_files(self, folder: Location) -> dict[str, Any]:
        """Returns the description that `read_files` needs. A model folder holds its vectors in this way."""
        tensors: dict[str, NDArray[Any]] = {"words": np.ascontiguousarray(self.table)}
        if self.subwords:
            tensors |= {"subwords": self.subwords.table, "subword_buckets": self.subwords.buckets}
        with (folder / TENSORS).writing() as path:
            safetensors.numpy.save_file(tensors, path)
            if folder.is_local:  # safetensors leaves it to its owner alone
                path.chmod(path.parent.stat().st_mode & 0o666)
        (folder / WORDS).write_json({"words": self.words, "nouns": sorted(self.splitter.nouns)})
        ngrams = self.subwords and [self.subwords.fewest, self.subwords.most]
        return {"lowercase": self.splitter.lowercase, "unknown": self.unknown, "ngrams": ngrams}

    @property
    def size(self) -> int:
        return int(self.table.shape[1])

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    def row_of(self, word: str) -> int | None:
        """The row of the word as it is written, or else in lower case."""
        if word in self._rows:
            return self._rows[word]
        spelt = self.splitter.spelling(word)
        return self._rows.get(spelt, self._rows.get(unicodedata.normalize("NFC", spelt.lower())))

    def knows(self, word: str) -> bool:
        """Whether its vector comes from training, be it only through subwords."""
        return self.row_of(word) is not None or len(self._subwords_of(self.splitter.spelling(word))) > 0

    def _subwords_of(self, word: str) -> Table:
        return self.subwords.rows_of(word) if self.subwords and self.unknown == "subwords" else self.table[:0]

    @cached_property
    def _rare(self) -> Table:
        return self.table[-max(2, int(len(self.table) * _RARE_SHARE)) :]

    @cached_property
    def unk(self) -> Table:
        """An imported file's own `<unk>`, or else the mean of the rarest words, which unknown ones are most like."""
        own = [self.table[self._rows[name]] for name in _UNK_NAMES if name in self._rows]
        return np.asarray(own[0] if own else self._rare.mean(0, np.float64), np.float32)

    @cached_property
    def _spread(self) -> Table:
        return np.asarray(self._rare.std(0))

    def _stand_in(self, word: str) -> Table:
        if self.unknown == "random":
            seed = xxhash.xxh32_intdigest(word.encode(errors="surrogatepass"))
            # Unlike NumPy's newer generators, this one gives the same numbers in every version.
            return self.unk + self._spread * np.random.RandomState(seed).standard_normal(self.size).astype(np.float32)
        rows = self._subwords_of(word)
        return np.asarray(rows.mean(0)) if len(rows) else self.unk

    def vectors_of(self, words: Sequence[str]) -> Table:
        """[len(words), size]. A word that is not in the table gets what `unknown` says."""
        vectors = np.empty((len(words), self.size), np.float32)
        for place, word in enumerate(words):
            row = self.row_of(word)
            vectors[place] = self._stand_in(self.splitter.spelling(word)) if row is None else self.table[row]
        return vectors


def unit_length(vectors: Table) -> Table:
    """A zero vector stays zero."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-30)))
