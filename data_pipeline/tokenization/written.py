"""Tokens that remember how they were written, for models that read the spelling of a word that they do not know."""

from collections.abc import Sequence
from typing import Self

from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary


class Written(int):
    """A token id with its text. It stays an id to whatever cuts, frames and packs it."""

    text: str

    @classmethod
    def of(cls, token: int, text: str) -> Self:
        written = cls(token)
        written.text = text
        return written


class WrittenVocabulary(Vocabulary):
    """Its unknown tokens are `Written`."""

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [ids for ids, _ in self.encode_with_spans(texts)]

    def encode_with_spans(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        unknown, normalizer = self.special["unknown"], self.tokenizer.normalizer
        encoded = super().encode_with_spans(texts)
        for text, (ids, spans) in zip(texts, encoded, strict=True):
            for place in (place for place, token in enumerate(ids) if token == unknown):
                word = text[slice(*spans[place])]
                ids[place] = Written.of(unknown, (normalizer.normalize_str(word) if normalizer else word).strip())
        return encoded
