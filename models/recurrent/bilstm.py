"""The task model of TagLM and ELMo: word vectors and a character CNN under two BiLSTM layers."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lmkiln.models.backbone import Tokens
from lmkiln.models.dropout import Dropout
from lmkiln.models.recurrent.backbone import RecurrentBackbone, pool_text
from lmkiln.models.recurrent.bilstm_config import FILTERS, SPELLING_WIDTH, BiLstmConfig
from lmkiln.models.recurrent.characters import CharacterCnn
from lmkiln.models.recurrent.lstm import Lstm
from lmkiln.models.recurrent.unpacking import Unpacking

UNKNOWN = 0
"""The id of a word that has no row of its own."""
_STEPS_AT_ONCE = 32  # after so many, the sequences that have ended are left out
_TABLE_GAIN = 8  # a row is seldom updated, so each update must count for more


class LayerMix(nn.Module):
    """ELMo's sum of a language model's layers, with softmax-normalised weights and the scale gamma."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.logits, self.gamma = nn.Parameter(torch.zeros(layers)), nn.Parameter(torch.ones(1))

    def forward(self, features: Tensor) -> Tensor:
        return (features * (self.gamma * self.logits.softmax(0))[:, None]).sum(-2)


class BiLstm(RecurrentBackbone):
    """A state is the forward half, the backward half and then any features that join at the output.

    A word's row is added to its pretrained vector, so a word that training never saw still has that vector.
    """

    config: BiLstmConfig

    def __init__(self, config: BiLstmConfig) -> None:
        super().__init__(config)
        self.table = nn.Embedding(config.vocab_size, config.word_width)
        nn.init.normal_(self.table.weight, std=(0.1 if config.pretrained_vectors else 1) / _TABLE_GAIN)
        self.characters = CharacterCnn(FILTERS, 1, SPELLING_WIDTH)
        self.onward, self.back = (
            nn.ModuleList(Lstm(inputs, config.hidden) for inputs in config.layer_widths[:-1]) for _ in range(2)
        )
        mixed = config.features_at if config.feature_layers > 1 else ()
        self.mixes = nn.ModuleDict({place: LayerMix(config.feature_layers) for place in mixed})
        self.dropout, self.head_dropout = Dropout(config.dropout), config.dropout

    def _embed(self, tokens: Tokens) -> Tensor:
        assert tokens.words is not None
        words, kept = tokens.words[..., 0], self.dropout(torch.ones(tokens.ids.shape, device=tokens.ids.device)) > 0
        vectors = _TABLE_GAIN * self.table(tokens.ids.where(kept, UNKNOWN))  # so that it learns to do without a row
        if tokens.vectors is not None:
            vectors = vectors + F.embedding(words, F.layer_norm(tokens.vectors, [self.config.word_width]))
        spelt = F.layer_norm(self.characters(tokens.spellings), [SPELLING_WIDTH])
        return torch.cat([vectors, F.embedding(words, spelt)], -1)

    def _joined(self, states: Tensor, tokens: Tokens, place: str) -> Tensor:
        if place not in self.config.features_at:
            return states
        assert tokens.features is not None
        return torch.cat([states, self.mixes[place](tokens.features) if self.mixes else tokens.features[:, :, 0]], -1)

    def layer_states(self, tokens: Tokens) -> list[Tensor]:
        ways = [Unpacking(tokens, _STEPS_AT_ONCE, backward) for backward in (False, True)]
        found = [self._joined(self._embed(tokens), tokens, "input")]
        for place, *pair in zip(("middle", "output"), self.onward, self.back, strict=True):
            inputs = self.dropout(found[-1])
            halves = [way.repack(lstm(way.unpack_states(inputs))[0]) for way, lstm in zip(ways, pair, strict=True)]
            found.append(self._joined(torch.cat(halves, -1), tokens, place))
        return found

    def forward(self, tokens: Tokens) -> Tensor:
        return self.layer_states(tokens)[-1]

    def pool(self, states: Tensor, sequences: Tensor, count: int) -> Tensor:
        onward, rest = states[..., : self.config.hidden], states[..., self.config.hidden :]
        return torch.cat([pool_text(onward, sequences, count, False), pool_text(rest, sequences, count, True)], 1)

    def layer_groups(self) -> Sequence[Sequence[nn.Module]]:
        return [[self.table, self.characters, self.mixes], *zip(self.onward, self.back, strict=True)]
