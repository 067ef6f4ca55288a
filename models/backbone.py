"""What tasks and objectives need from a pretrained model, whatever is inside it."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from lmkiln.models.architecture import Layout


class Tokens(NamedTuple):
    """Rows of token ids. A row may hold several sequences, which do not see each other."""

    ids: Tensor  # [rows, length]
    positions: Tensor | None = None  # [rows, length]; by default 0, 1, 2, ...
    sequences: Tensor | None = None  # [rows, length]: which sequence a token is in, -1 for padding; by default one
    segments: Tensor | None = None  # [rows, length]: 1 in the second text of a pair; by default 0


class Backbone(nn.Module):
    """Called with `Tokens`, it gives one state for each: [rows, length, width]."""

    width: int
    max_length: int
    layout: Layout
    causal: bool

    def pool(self, states: Tensor, sequences: Tensor, count: int) -> Tensor:
        """One state for each of `count` sequences: [count, width]."""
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
