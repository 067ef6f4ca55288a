"""Splits text into words, the same way in training and in use."""

import re
import string
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from lmkiln.data_pipeline.words.korean import noun_length

_HANGUL = "\u1100-\u11ff\u3131-\u318e\uac00-\ud7a3"
_HIRAGANA, _KATAKANA = "\u3041-\u309f", "\u30a1-\u30fa\u30fc-\u30ff\u3099\u309a"
_HAN = "\u3400-\u9fff\uf900-\ufaff"
_INVISIBLE = "\x00-\x1f\x7f-\x9f\xad\u200b-\u200f\ufeff"
_CONTROLS = bytes([*range(10), *range(11, 32), 127])
_CONTROLS_TO_SPACES = bytes.maketrans(_CONTROLS, b" " * len(_CONTROLS))
_PADDED = [(mark.encode(), f" {mark} ".encode()) for mark in string.punctuation]


@cache
def _pattern() -> re.Pattern[str]:
    """A run of one script, or any other visible character. `\\w` would break Hindi and Arabic at each vowel sign."""
    letters = "".join(char for char in map(chr, range(2**16)) if unicodedata.category(char)[0] in "LMN")
    spaced = re.sub(f"[{_HANGUL}{_HIRAGANA}{_KATAKANA}{_HAN}]", "", letters)
    runs = f"[{spaced}][{spaced}\xad\u200c\u200d]*|[{_HANGUL}]+|[{_HIRAGANA}]+|[{_KATAKANA}]+"
    return re.compile(rf"{runs}|[^\s{_INVISIBLE}]")


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


class Word(NamedTuple):
    text: str
    """As it is spelt in the table."""
    start: int
    end: int


@dataclass(frozen=True)
class Splitter:
    lowercase: bool = True
    nouns: frozenset[str] = frozenset()
    """The Korean nouns that are parted from their particles."""

    def spelling(self, word: str) -> str:
        word = word.replace("\xad", "")
        return _composed(word.lower() if self.lowercase else word)

    def words(self, text: str) -> list[Word]:
        """Words and punctuation, each with its place in the text."""
        return list(self._words(text))

    def split(self, text: str) -> list[str]:
        return [word.text for word in self._words(text)]

    def paragraphs(self, texts: Iterable[str]) -> Iterator[list[str]]:
        """`split` for each line of each text, but fast: ASCII is done in bulk, and any other run only once."""
        split_run = cache(lambda run: " ".join(self.split(run)))
        for text in texts:
            spaced = (text.encode().lower() if self.lowercase else text.encode()).translate(_CONTROLS_TO_SPACES)
            for mark, padded in _PADDED:
                spaced = spaced.replace(mark, padded)
            for line in spaced.split(b"\n"):
                runs = line.decode().split()
                yield runs if line.isascii() else " ".join([r if r.isascii() else split_run(r) for r in runs]).split()

    def _words(self, text: str) -> Iterator[Word]:
        for match in _pattern().finditer(text):
            word, (start, end) = self.spelling(match[0]), match.span()
            if "가" <= word[0] <= "힣" and (cut := noun_length(word, self.nouns)) < len(word):
                # Decomposed text has two or three characters for a syllable.
                middle = next(at for at in range(end, start, -1) if len(_composed(text[start:at])) == cut)
                yield Word(word[:cut], start, middle)
                word, start = word[cut:], middle
            yield Word(word, start, end)
