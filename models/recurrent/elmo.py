"""ELMo's biLM: a character CNN under two stacks of projected LSTM layers, one for each direction."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lmkiln.models.backbone import Tokens
from lmkiln.models.dropout import Dropout
from lmkiln.models.recurrent.architectures import ElmoConfig
from lmkiln.models.recurrent.backbone import RecurrentBackbone, pool_text
from lmkiln.models.recurrent.characters import CharacterCnn
from lmkiln.models.recurrent.lstm import Lstm
from lmkiln.models.recurrent.unpacking import Unpacking
from lmkiln.models.vocabulary_head import SampledHead, VocabularyHead

_STEPS_AT_ONCE = 16  # after so many, the sequences that have ended are left out


class Elmo(RecurrentBackbone):
    """A state is the forward half, then the backward one. Every call begins from zeros.

    At a word of several tokens, each direction reads the word's spelling as far as it has come.
    """

    config: ElmoConfig
    reads_spelling = True

    def __init__(self, config: ElmoConfig) -> None:
        super().__init__(config)
        half = config.width // 2
        self.characters = CharacterCnn(config.filters_by_size, config.highways, half)
        self.onward, self.back = (
            nn.ModuleList(Lstm(half, config.hidden, half) for _ in range(config.layers)) for _ in range(2)
        )
        self.dropout, self.head_dropout = Dropout(config.dropout), config.dropout

    def _direction(self, tokens: Tokens, vectors: Tensor, backward: bool) -> list[Tensor]:
        assert tokens.words is not None
        unpacking, words = Unpacking(tokens, _STEPS_AT_ONCE, backward), tokens.words[..., int(backward)]
        found, windows = [F.embedding(words, vectors)], [F.embedding(w, vectors) for w in unpacking.unpack(words)]
        for depth, layer in enumerate(self.back if backward else self.onward):
            outputs, _ = layer([self.dropout(window) for window in windows])
            windows = [below + added for below, added in zip(windows, outputs, strict=True)] if depth else outputs
            found.append(unpacking.repack(windows))
        return found

    def layer_states(self, tokens: Tokens) -> list[Tensor]:
        vectors = self.characters(tokens.spellings)
        halves = (self._direction(tokens, vectors, backward) for backward in (False, True))
        return [torch.cat(pair, -1) for pair in zip(*halves, strict=True)]

    def forward(self, tokens: Tokens) -> Tensor:
        return self.layer_states(tokens)[-1]

    def word_states(self, first: Tensor, last: Tensor) -> Tensor:
        return torch.cat([last.chunk(2, -1)[0], first.chunk(2, -1)[1]], -1)

    def pool(self, states: Tensor, sequences: Tensor, count: int) -> Tensor:
        onward, back = states.chunk(2, -1)
        return torch.cat([pool_text(onward, sequences, count, False), pool_text(back, sequences, count, True)], 1)

    def language_head(self) -> tuple[nn.Module, VocabularyHead]:
        """For either half of a state."""
        return Dropout(self.head_dropout), SampledHead(self.config.vocab_size, self.width // 2, self.config.negatives)

    def layer_groups(self) -> Sequence[Sequence[nn.Module]]:
        return [[self.characters], *zip(self.onward, self.back, strict=True)]
