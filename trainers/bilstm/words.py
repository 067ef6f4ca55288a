"""The BiLSTM's vocabulary: whole words, each with its spelling, its pretrained vector and its features."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor

from lmkiln.artifact import read_description
from lmkiln.data_pipeline.shards.spellings import LONGEST
from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary
from lmkiln.data_pipeline.words.korean import find_nouns
from lmkiln.data_pipeline.words.splitter import Splitter
from lmkiln.models.backbone import Tokens
from lmkiln.models.recurrent.bilstm import UNKNOWN
from lmkiln.storage import Location
from lmkiln.trainers.bilstm.cache import StateCache
from lmkiln.trainers.bilstm.frozen import FrozenModel, Text
from lmkiln.trainers.objective import RichVocabulary
from lmkiln.trainers.packing import Framed
from lmkiln.trainers.tasks.task import padded
from lmkiln.trainers.vectors.folder import WordVectors

_SPECIAL = {"unknown": UNKNOWN, "pad": 1, "start": 2, "end": 3}
_FEWEST_SIGHTINGS = 2


class _Word(int):
    """A token id that remembers its word, whatever cuts, frames and packs it."""

    written: str
    """With the space before it."""
    whole: str
    """What its vector is looked up by. For a character, the word that it is in."""


def _split(text: str, splitter: Splitter, characters: bool) -> Iterator[tuple[int, int, str]]:
    for _, start, end in splitter.words(text):
        spans = [(place, place + 1) for place in range(start, end)] if characters else [(start, end)]
        yield from ((*span, text[start:end]) for span in spans)


def _texts_in(sequence: Framed) -> Iterator[tuple[int, Text]]:
    """The words between markers, and where they begin."""
    for are_words, run in groupby(enumerate(sequence.ids), lambda found: isinstance(found[1], _Word)):
        if are_words:
            places, words = zip(*run, strict=True)
            yield places[0], tuple(word.written for word in words)


class WordVocabulary(RichVocabulary):
    def __init__(
        self,
        source: bytes,
        splitter: Splitter,
        characters: bool,
        vectors: WordVectors | None,
        features: FrozenModel | None,
    ) -> None:
        """With `characters`, each character is a token, so that a tag can change within a word."""
        self.splitter, self.characters, self.vectors, self.features = splitter, characters, vectors, features
        self._cache: StateCache | None = None
        super().__init__(source, _SPECIAL)

    @classmethod
    def learn(
        cls, texts: Sequence[str], characters: bool, vectors: WordVectors | None, features: FrozenModel | None
    ) -> Self:
        splitter = vectors.splitter if vectors else Splitter(nouns=frozenset(find_nouns(texts)))
        counts = Counter(
            splitter.spelling(text[a:b]) for text in texts for a, b, _ in _split(text, splitter, characters)
        )
        names = [f"<{role}>" for role in _SPECIAL]
        words = [*names, *(word for word, count in counts.most_common() if count >= _FEWEST_SIGHTINGS)]
        tokenizer = Tokenizer(models.WordLevel({word: row for row, word in enumerate(words)}, names[UNKNOWN]))
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        return cls(tokenizer.to_str().encode(), splitter, characters, vectors, features)

    @classmethod
    def load(cls, folder: Location) -> Self:
        stored = read_description(folder, "model")["tokenizer"]
        vectors = stored["vectors"] and WordVectors.read_files(folder, stored["vectors"])
        features = stored["features"] and FrozenModel.read(folder, stored["features"])
        splitter = vectors.splitter if vectors else Splitter(nouns=frozenset(stored["nouns"]))
        return cls(Vocabulary.load(folder).source, splitter, stored["characters"], vectors, features)

    def save(self, folder: Location) -> dict[str, Any]:
        return super().save(folder) | {
            "characters": self.characters,
            "vectors": self.vectors and self.vectors.write_files(folder),
            "features": self.features and self.features.save(folder),
            "nouns": [] if self.vectors else sorted(self.splitter.nouns),
        }

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [ids for ids, _ in self.encode_with_spans(texts)]

    def _word(self, text: str, start: int, end: int, whole: str) -> int:
        word = _Word(self.tokenizer.token_to_id(self.splitter.spelling(text[start:end])) or UNKNOWN)
        word.written, word.whole = " " * (not start or text[start - 1].isspace()) + text[start:end], whole
        return word

    def encode_with_spans(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        found = ((text, list(_split(text, self.splitter, self.characters))) for text in texts)
        return [([self._word(text, *word) for word in words], [word[:2] for word in words]) for text, words in found]

    def cache_features(self, sequences: Iterable[Framed], device: torch.device) -> None:
        """From here on it packs only these sequences, and runs no language model for them."""
        if self.features:
            self._cache = StateCache(self.features, (text for one in sequences for _, text in _texts_in(one)), device)

    def _features(self, tokens: Tokens, framed: Sequence[Framed], starts: list[int], device: torch.device) -> Tensor:
        assert self.features
        found = [(start + at, text) for start, one in zip(starts, framed, strict=True) for at, text in _texts_in(one)]
        texts = list(dict.fromkeys(text for _, text in found))
        states = self._cache or dict(zip(texts, self.features.states(texts, device), strict=True))
        features = torch.zeros(tokens.ids.numel(), self.features.layers, self.features.width)
        for start, text in found:
            features[start : start + len(text)] = states[text]
        return features.view(*tokens.ids.shape, *features.shape[1:])

    def enrich(
        self, tokens: Tokens, framed: Sequence[Framed], starts: NDArray[np.int64], device: torch.device
    ) -> Tokens:
        numbers, words = {("", ""): 0}, np.zeros(tokens.ids.numel(), np.int64)  # a marker has no spelling or vector
        for start, sequence in zip(starts.tolist(), framed, strict=True):
            keys = [(one.written, one.whole) if isinstance(one, _Word) else ("", "") for one in sequence.ids]
            words[start : start + len(keys)] = [numbers.setdefault(key, len(numbers)) for key in keys]
        spelt = [unicodedata.normalize("NFC", written).encode(errors="replace")[:LONGEST] for written, _ in numbers]
        spellings, real = padded([list(word) for word in spelt])
        both_ways = torch.from_numpy(words.repeat(2)).view(*tokens.ids.shape, 2)
        tokens = tokens._replace(spellings=spellings + real, words=both_ways)
        if self.vectors:
            vectors = self.vectors.vectors_of([whole for _, whole in numbers][1:])
            tokens = tokens._replace(vectors=torch.from_numpy(np.pad(vectors, [(1, 0), (0, 0)])))
        return (
            tokens._replace(features=self._features(tokens, framed, starts.tolist(), device))
            if self.features
            else tokens
        )
