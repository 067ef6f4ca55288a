"""Which token stands for each of the words or characters that are tagged."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from tokenizers import pre_tokenizers

from lmkiln.data_pipeline.labelled.example import Example, Span
from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary

_MOST_PIECES = 32  # of one word; the first is tagged, and the rest of a long address only crowds out its neighbours


class Anchor(NamedTuple):
    token: int
    word: int
    end: int
    """The words up to this one lie in the same token. Only characters can share one."""


class Aligned(NamedTuple):
    ids: list[int]
    anchors: list[Anchor]


def split_words(text: str) -> tuple[Span, ...]:
    """At spaces and around punctuation."""
    return tuple(span for _, span in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(text))


def words_of(example: Example) -> list[str]:
    return [example.texts[0][start:end] for start, end in example.words]


def past_marks(text: str, end: int) -> int:
    """A tokenizer that composes accents or Hangul gives the result the offsets of the first code point alone."""
    while end < len(text) and (unicodedata.combining(text[end]) or "\u1160" <= text[end] <= "\u11ff"):
        end += 1
    return end


def word_prefix(vocabulary: Vocabulary) -> str:
    """A space, if a word needs one before it to get the tokens that it has in running text."""
    bare, spaced = vocabulary.encode(["a", " a"])
    return "" if bare == spaced or vocabulary.decode(bare).startswith(" ") else " "


def align_words(examples: Sequence[Example], vocabulary: Vocabulary) -> list[Aligned]:
    """Each word is tokenized alone, so none shares a token. One that the tokenizer drops becomes the unknown token."""
    sentences = [words_of(example) for example in examples]
    distinct = list({word for words in sentences for word in words})
    space = word_prefix(vocabulary)
    pieces = dict(zip(distinct, vocabulary.encode([space + word for word in distinct]), strict=True))
    found = []
    for words in sentences:
        aligned = Aligned([], [])
        for number, word in enumerate(words):
            aligned.anchors.append(Anchor(len(aligned.ids), number, number + 1))
            aligned.ids.extend(pieces[word][:_MOST_PIECES] or [vocabulary.special["unknown"]])
        found.append(aligned)
    return found


def align_characters(examples: Sequence[Example], vocabulary: Vocabulary) -> list[Aligned]:
    """The sentence is tokenized as in pretraining, and a token stands for the first character that it adds."""
    texts = ["".join(words_of(example)) for example in examples]
    found = []
    for text, (ids, spans) in zip(texts, vocabulary.encode_with_spans(texts), strict=True):
        anchors, covered = [], 0
        for token, (start, end) in enumerate(spans):
            first = next((place for place in range(max(start, covered), end) if not text[place].isspace()), None)
            if first is not None:
                covered = past_marks(text, end)
                anchors.append(Anchor(token, first, covered))
        found.append(Aligned(ids, anchors))
    return found
