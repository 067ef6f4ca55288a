"""Exact match and F1 of an answer, as SQuAD defines them over words and KorQuAD over characters."""

import re
import string
from collections import Counter
from collections.abc import Sequence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_KOREAN_BRACKETS = re.compile("['\"《》<>〈〉()‘’]")
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_UNSPACED = re.compile("[\u1100-\u11ff\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7a3]")


def counts_characters(question: str) -> bool:
    """Korean joins particles to words, and Japanese and Chinese have no spaces, so words would score too harshly."""
    return 6 * len(_UNSPACED.findall(question)) > sum(map(str.isalpha, question))


def _words(text: str, characters: bool) -> list[str]:
    if characters:
        return _KOREAN_BRACKETS.sub(" ", text).lower().translate(_NO_PUNCTUATION).split()
    return _ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(wanted: Sequence[str], found: Sequence[str]) -> float:
    total = len(wanted) + len(found)
    return 2 * (Counter(wanted) & Counter(found)).total() / total if total else 1.0


def overlap(answers: Sequence[str], found: str, characters: bool) -> tuple[float, float]:
    """The best exact match and F1 over the right answers. With none, only an empty answer is right."""
    given = _words(found, characters)
    wanted = [words for answer in answers if (words := _words(answer, characters))] or [[]]
    return float(given in wanted), max(
        _f1("".join(words), "".join(given)) if characters else _f1(words, given) for words in wanted
    )
