"""The state that a recurrent model carries from one batch to the next, kept by row of the global batch."""

from collections.abc import Mapping
from dataclasses import replace

import torch
import torch.distributed as dist
from torch import Tensor

from lmkiln.trainers.objective import Batch

STATE = "carried_state"
"""Its name among a batch's extras, an objective's terms and a checkpoint's tensors."""
LANES = "lanes"
"""Among a batch's extras: which rows of the global batch it holds."""


class CarriedState:
    """A rank knows the rows that it trained last and has zeros in the others, so their sum is the whole."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._cursor = device, -1
        self._states: Tensor | None = None
        self.found: list[tuple[Tensor, Tensor]] = []

    def added_to(self, batch: Batch, cursor: int) -> Batch:
        """After a rollback the data has moved on, and the rows start afresh."""
        if self._states is None or cursor != self._cursor:
            return batch
        return replace(batch, extras={**batch.extras, STATE: self._states[batch.extras[LANES]]})

    def keep(self, batch: Batch, terms: Mapping[str, Tensor], counts: bool) -> None:
        if STATE in terms:
            rows = slice(None if counts else 0)
            self.found.append((batch.extras[LANES][rows], terms[STATE][rows]))

    def advance(self, cursor: int, rows: int) -> None:
        """What was kept becomes the start of batch `cursor`. An overflow must not outlive its own batch."""
        lanes, states = map(torch.cat, zip(*self.found, strict=True))
        self._states = states.new_zeros(rows, states.size(1)).index_copy_(0, lanes, states.nan_to_num(0, 0, 0))
        self._cursor, self.found = cursor, []

    def whole(self) -> dict[str, Tensor]:
        """For a checkpoint, after an update. All ranks must call it."""
        if self._states is None:
            return {}
        states = self._states.to("cpu", copy=True)
        dist.all_reduce(states)
        return {STATE: states}

    def restore(self, stored: Mapping[str, Tensor], cursor: int) -> None:
        self._states, self._cursor = stored[STATE].to(self._device) if STATE in stored else None, cursor
