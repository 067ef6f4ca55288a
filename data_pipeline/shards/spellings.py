"""The spelling of words, put together from their tokens, so that models which read characters need no other shards."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lmkiln.data_pipeline.shards.words import Boundaries

LONGEST = 48
"""Bytes of a word that are kept: those nearest to the token."""

# Byte-level tokenizers write the printable bytes as themselves, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {256 + number: byte for number, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}


def _grown(pieces: Sequence[bytes], joins: Sequence[bool], backward: bool) -> list[bytes]:
    """Each piece with those that it is joined to on one side. `joins` says which are joined to the one before."""
    grown, word = [], b""
    if backward:
        for piece, joined in zip(reversed(pieces), [False, *joins[:0:-1]], strict=True):
            grown.append(word := (piece + word if joined else piece)[:LONGEST])
        return grown[::-1]
    for piece, joined in zip(pieces, joins, strict=True):
        grown.append(word := (word + piece if joined else piece)[-LONGEST:])
    return grown


class Speller(Boundaries):
    @cached_property
    def _bytes(self) -> list[bytes]:
        return [self._part_of_character(token, text) or text.encode() for token, text in enumerate(self._texts)]

    def _part_of_character(self, token: int, text: str) -> bytes | None:
        """Such a token decodes to U+FFFD, so its bytes are read from its name."""
        if "\ufffd" not in text:
            return None
        name = self.vocabulary.tokenizer.id_to_token(token) or ""
        if re.fullmatch("<0x[0-9A-F]{2}>", name):
            return bytes.fromhex(name[3:5])
        return name.translate(_BYTE_OF).encode("latin-1", "ignore") if "\ufffd" not in name else None

    def spell(
        self, tokens: NDArray[np.int64], positions: NDArray[np.int64] | None, written: Iterable[tuple[int, str]] = ()
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The distinct spellings, as bytes plus 1 and then 0s, and two of them for each token of [rows, length].

        The first is the token's word as far as the token's end, and the second its word from the token's start on. So
        neither shows a reader in one direction what comes next. A spelling includes the space before it.
        """
        joins = self.word_starts(tokens) != np.arange(tokens.shape[1])
        joined = (joins if positions is None else joins & (positions > 0)).ravel().tolist()
        pieces = [self._bytes[token] for token in tokens.ravel().tolist()]
        for place, text in written:
            pieces[place] = b" " * pieces[place].startswith(b" ") + text.encode()
        numbers: dict[bytes, int] = {}
        sides = [[numbers.setdefault(w, len(numbers)) for w in _grown(pieces, joined, back)] for back in (False, True)]
        lengths = np.array([len(word) for word in numbers])
        spellings = np.zeros((len(numbers), lengths.max()), np.int64)
        codes = np.frombuffer(b"".join(numbers), np.uint8).astype(np.int64) + 1
        spellings[np.arange(lengths.max()) < lengths[:, None]] = codes
        return spellings, np.stack(sides, -1).reshape(*tokens.shape, 2)
