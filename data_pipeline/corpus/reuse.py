"""Spares a grown corpus the work that the earlier one did: cleaning a page, and hashing a text's words.

Beside each part lies a record for each of its documents. What is reused equals what would be computed.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate, compress
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from lmkiln.artifact import read_description
from lmkiln.data_pipeline.corpus.duplicates import SIGNATURE, signatures, text_digests
from lmkiln.data_pipeline.corpus.exchange import Rows
from lmkiln.data_pipeline.corpus.table import corpus_parts
from lmkiln.data_pipeline.corpus.words import hash_words
from lmkiln.data_pipeline.lookup import Lookup, map_array, write_lookup
from lmkiln.data_pipeline.sources.document import Document, Wiki
from lmkiln.data_pipeline.wikitext.cleaner import Cleaned, Cleaner
from lmkiln.data_pipeline.wikitext.language import rules_digest
from lmkiln.step import earlier
from lmkiln.storage import Location

if TYPE_CHECKING:
    from lmkiln.data_pipeline.corpus.step import Corpus

# `page` is a hash of the wikitext and of how it was cleaned, and `faults` are the cleaner's three counts.
RECORD = np.dtype([("signature", SIGNATURE), ("page", "<u8"), ("faults", "<u4", 3)])
_TEXTS, _PAGES = "known-texts.npy", "known-pages.npy"
_GROUPS_HELD, _PAGES_WORTH_A_GROUP = 8, 16


def records_of(part: Location) -> Location:
    return part.with_path(f"{part.path.removesuffix('.parquet')}.records.npy")


def split_records(work: Location, split: int) -> Location:
    return work / f"records/{split}.npy"


def recorded_parts(options: "Corpus") -> list[Location]:
    """The parts of the earlier corpus, if it has records that this version of the step would write too."""
    corpus = earlier(options.grown_from)
    usable = corpus and read_description(corpus, "corpus").get("records") == options.version
    return corpus_parts(corpus) if corpus and usable else []


def write_lookups(options: "Corpus", work: Location) -> None:
    files = [records_of(part) for part in recorded_parts(options)]
    write_lookup(work / _TEXTS, (map_array(file)["signature"]["digest"][:, 0] for file in files))
    write_lookup(work / _PAGES, (map_array(file)["page"] for file in files))


class Reuse:
    """Serves one split."""

    def __init__(self, options: "Corpus", work: Location) -> None:
        self._parts = recorded_parts(options)
        self._texts, self._pages = Lookup(work / _TEXTS), Lookup(work / _PAGES)
        self._rules = repr([options.version, rules_digest(), options.wikitext.model_dump_json()])
        self._seed = cache(self._seed_of)
        self._records = lru_cache(_GROUPS_HELD)(lambda part: map_array(records_of(self._parts[part])))
        self._starts, self._group = cache(self._group_starts), lru_cache(_GROUPS_HELD)(self._read_group)
        self._origins: dict[str, tuple[int, tuple[int, int, int]]] = {}
        """By cleaned text, until its record is made."""
        self.documents = 0
        """How many needed no hashing."""

    def _seed_of(self, wiki: Wiki | None) -> int:
        return xxhash.xxh3_64_intdigest(repr([self._rules, wiki]).encode())

    def _group_starts(self, part: int) -> list[int]:
        with self._parts[part].open() as file:
            layout = pq.ParquetFile(file).metadata
        return [0, *accumulate(layout.row_group(group).num_rows for group in range(layout.num_row_groups))]

    def _read_group(self, part: int, group: int) -> pa.ChunkedArray:
        with self._parts[part].open() as file:
            return pq.ParquetFile(file).read_row_group(group, ["text"], use_threads=False)["text"]

    def _cleaned_before(self, page: int) -> Cleaned | None:
        part, row = (found.item() for found in self._pages.find(np.array([page], np.uint64)))
        reads = self._group.cache_info()
        # If the pages come in quite another order, cleaning one is quicker than fetching it.
        if part < 0 or reads.misses > _GROUPS_HELD + reads.hits // _PAGES_WORTH_A_GROUP:
            return None
        group = int(np.searchsorted(self._starts(part), row, "right")) - 1
        text = self._group(part, group)[row - self._starts(part)[group]].as_py()
        damaged, malformed, has_markup = self._records(part)["faults"][row].tolist()
        return Cleaned(text, Counter(), damaged, bool(malformed), bool(has_markup), "")

    def clean(self, page: Document, cleaner: Cleaner) -> Cleaned:
        written = f"{page.title}\0{page.text}".encode(errors="surrogatepass")
        origin = xxhash.xxh3_64_intdigest(written, self._seed(page.wiki))
        cleaned = self._cleaned_before(origin) or cleaner.clean(page.text, page.title)
        self._origins[cleaned.text] = origin, (cleaned.damaged_sentences, cleaned.malformed, cleaned.has_markup)
        return cleaned

    def records(self, texts: Sequence[str], contents: Sequence[bytes]) -> Rows:
        records, digests = np.zeros(len(texts), RECORD), text_digests(contents)
        parts, rows = self._texts.find(digests[:, 0])
        for part in np.unique(parts[parts >= 0]).tolist():
            records["signature"][parts == part] = self._records(part)["signature"][rows[parts == part]]
        if (new := parts < 0).any():
            records["signature"][new] = signatures(digests[new], hash_words(list(compress(texts, new))))
        self.documents += int((~new).sum())
        for row, text in enumerate(texts if self._origins else ()):
            records["page"][row], records["faults"][row] = self._origins.pop(text, (0, (0, 0, 0)))
        return records
