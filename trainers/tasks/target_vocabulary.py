"""The tokens that a decoder writes: byte-level BPE with no normaliser, so that it can spell any text exactly."""

import json
from collections.abc import Sequence

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from lmkiln.models.beam_search import END

_MOST_TOKENS = 16_000
_FEWEST_USES = 12  # a rarer token would not be learnt, so a small set gets a small vocabulary
_BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())


def _tokenizer(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    return tokenizer


def learn_merges(texts: Sequence[str]) -> list[str]:
    """Each is two tokens with a space between them. They are all that a `TargetVocabulary` needs."""
    tokenizer = _tokenizer(models.BPE())
    trainer = trainers.BpeTrainer(
        vocab_size=_MOST_TOKENS, min_frequency=_FEWEST_USES, show_progress=False, initial_alphabet=_BYTES
    )
    tokenizer.train_from_iterator(texts, trainer)
    return [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]


class TargetVocabulary:
    def __init__(self, merges: Sequence[str]) -> None:
        tokens = dict.fromkeys([*_BYTES, *(merge.replace(" ", "") for merge in merges)])
        numbers = {token: number for number, token in enumerate(tokens, END + 1)}
        self._tokenizer = _tokenizer(models.BPE(numbers, [merge.partition(" ")[::2] for merge in merges]))
        self.size = END + 1 + len(tokens)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts)]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids))
