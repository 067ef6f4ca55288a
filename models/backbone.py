"""What tasks and objectives need from a pretrained model, whatever is inside it."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from lmkiln.models.architecture import Architecture
from lmkiln.models.vocabulary_head import VocabularyHead


class Tokens(NamedTuple):
    """Rows of token ids. A row may hold several sequences, which do not see each other."""

    ids: Tensor  # [rows, length]
    positions: Tensor | None = None  # [rows, length]; by default 0, 1, 2, ...
    sequences: Tensor | None = None  # [rows, length]: which sequence a token is in, -1 for padding; by default one
    segments: Tensor | None = None  # [rows, length]: 1 in the second text of a pair; by default 0
    spellings: Tensor | None = None  # [distinct, longest]: UTF-8 bytes plus 1, then 0s; only if `reads_spelling`
    words: Tensor | None = None  # [rows, length, 2]: the spellings of a token's word up to its end, and from its start
    vectors: Tensor | None = None  # [distinct, size]: the pretrained vector that goes with each spelling
    features: Tensor | None = None  # [rows, length, layers, width]: the states of a frozen language model


class Backbone(nn.Module):
    """Called with `Tokens`, it gives one state for each: [rows, length, width]."""

    reads_spelling: ClassVar[bool] = False
    """Whether its `Tokens` come with `spellings` and `words`. A word of one token has the same spelling twice."""
    embedding: nn.Embedding
    """One that reads spellings may have none."""

    def __init__(self, config: Architecture) -> None:
        super().__init__()
        self.config, self.width, self.max_length, self.layout = config, config.width, config.max_length, config.framing
        self.causal = config.causal

    def layer_states(self, tokens: Tokens) -> list[Tensor]:
        """The embeddings and each layer's states, as wide as `config.layer_widths`. The last is what a call gives."""
        raise NotImplementedError

    def word_states(self, first: Tensor, last: Tensor) -> Tensor:
        """From the states of words' first and last tokens, those that have seen all of each word."""
        return last if self.causal else (first + last) / 2

    def sequence_head(self, outputs: int) -> tuple[nn.Module, nn.Linear]:
        """Two new layers from a pooled state to scores."""
        raise NotImplementedError

    def token_head(self, outputs: int) -> tuple[nn.Module, nn.Linear]:
        """Likewise from the state of each token."""
        raise NotImplementedError

    def language_head(self) -> tuple[nn.Module, VocabularyHead]:
        """Likewise from the state of a token to the vocabulary."""
        raise NotImplementedError

    def pool(self, states: Tensor, sequences: Tensor, count: int) -> Tensor:
        """One state for each of `count` sequences, as `sequence_head` takes it."""
        raise NotImplementedError

    def pooled(self, tokens: Tokens, count: int) -> Tensor:
        """`pool` of the tokens' states, for a caller that needs no others."""
        assert tokens.sequences is not None
        return self.pool(self(tokens), tokens.sequences, count)

    def layer_groups(self) -> Sequence[Sequence[nn.Module]]:
        """Its modules from the input upwards, grouped for layer-wise learning rates."""
        raise NotImplementedError

    def compile_layers(self) -> None:
        """Apply `torch.compile` where that pays."""

    def checkpoint_activations(self) -> None:
        """Keep only each layer's input for the backward pass, and compute the rest again there."""


def pick(states: Tensor, places: Tensor | None) -> Tensor:
    """The states at places counted through all rows, [places, width]; with none given, all as they are."""
    return states if places is None else states.flatten(0, 1).index_select(0, places)


def mean_pool(states: Tensor, sequences: Tensor, count: int) -> Tensor:
    slots = sequences.flatten() + 1  # padding lands in slot 0, which is dropped
    flat = states.flatten(0, 1).float()
    sums = flat.new_zeros(count + 1, flat.size(1)).index_add(0, slots, flat)
    sizes = flat.new_zeros(count + 1).index_add(0, slots, flat.new_ones(len(slots)))
    return sums[1:] / sizes[1:, None]
