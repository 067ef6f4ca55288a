"""Gives each sequence of packed rows a row of its own, so that no state passes from one to the next."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lmkiln.models.backbone import Tokens


def _runs(tokens: Tokens) -> tuple[Tensor, Tensor]:
    """Where each sequence starts, counted through all rows, and its length. The longest come first."""
    sequences = torch.zeros_like(tokens.ids) if tokens.sequences is None else tokens.sequences
    opens = torch.ones_like(sequences, dtype=torch.bool)
    opens[:, 1:] = sequences[:, 1:] != sequences[:, :-1]
    starts = opens.flatten().nonzero()[:, 0]
    real = sequences.flatten()[starts] >= 0
    lengths, order = starts.diff(append=starts.new_tensor([sequences.numel()]))[real].sort(descending=True, stable=True)
    return starts[real][order], lengths


class Unpacking:
    """Cuts the sequences into windows, in reading order. One that has ended has no row in the later windows."""

    def __init__(self, tokens: Tokens, window: int, backward: bool) -> None:
        starts, lengths = _runs(tokens)
        self._shape, self._nowhere, sizes = tokens.ids.shape, tokens.ids.numel(), lengths.tolist()
        self._places = []
        for first in range(0, sizes[0], window):
            rows = sum(size > first for size in sizes)
            steps = torch.arange(first, min(first + window, sizes[0]), device=starts.device)[:, None]
            places = starts[:rows] + (lengths[:rows] - 1 - steps if backward else steps)
            self._places.append(torch.where(steps < lengths[:rows], places, self._nowhere))

    def unpack(self, values: Tensor) -> list[Tensor]:
        """From [rows, length] to windows of [steps, sequences]. Past a sequence's end they hold what is never used."""
        return [values.flatten()[places.clamp_max(self._nowhere - 1)] for places in self._places]

    def unpack_states(self, states: Tensor) -> list[Tensor]:
        """Likewise from [rows, length, width], in one look-up, so that the backward pass makes one gradient."""
        places = torch.cat([places.flatten() for places in self._places]).clamp_max(self._nowhere - 1)
        windows = states.flatten(0, 1).index_select(0, places).split([places.numel() for places in self._places])
        return [window.view(*places.shape, -1) for window, places in zip(windows, self._places, strict=True)]

    def repack(self, windows: Sequence[Tensor]) -> Tensor:
        """From windows of [steps, sequences, width] to [rows, length, width]."""
        places = torch.cat([places.flatten() for places in self._places])
        origins = places.new_zeros(self._nowhere + 1).scatter_(
            0, places, torch.arange(len(places), device=places.device)
        )
        states = torch.cat([window.flatten(0, 1) for window in windows])
        return states.index_select(0, origins[:-1]).view(*self._shape, -1).float()
