"""Batches in which each row goes on with the text of the same row in the batch before, for models with a state."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lmkiln.data_pipeline.shards.reader import TokenStream
from lmkiln.data_pipeline.shards.sampling import Read, ShuffledWindows

WINDOWS_IN_A_ROW = 16
"""After so many, every lane moves to another place. That shuffles the text, and teaches a start from a zero state."""


class Lanes:
    """Sample n is in lane n % `count` of batch n // `count`."""

    def __init__(self, stream: TokenStream, stride: int, seed: int, count: int, backward: bool) -> None:
        self.stride, self.count, self.backward = stride, count, backward
        self._stretches = ShuffledWindows(stream, WINDOWS_IN_A_ROW * stride, seed)
        self.per_epoch = WINDOWS_IN_A_ROW * self._stretches.per_epoch
        self.repeated_per_epoch = self._stretches.repeated_per_epoch

    def lanes(self, samples: Sequence[int]) -> NDArray[np.int64]:
        return np.array(samples, np.int64) % self.count

    def continues(self, samples: Sequence[int]) -> NDArray[np.bool_]:
        """Whether each goes on from its lane's last window."""
        return np.array(samples, np.int64) // self.count % WINDOWS_IN_A_ROW > 0

    def read(self, samples: Sequence[int]) -> Read:
        """Each window is in the text's order. Going backward, it ends where its lane's last one began."""
        rounds, turns = np.divmod(np.array(samples, np.int64) // self.count, WINDOWS_IN_A_ROW)
        tokens, counted = self._stretches.read((rounds * self.count + self.lanes(samples)).tolist())
        starts = self.stride * (WINDOWS_IN_A_ROW - 1 - turns if self.backward else turns)
        return np.take_along_axis(tokens, starts[:, None] + np.arange(self.stride + 1), 1), counted[:, : self.stride]
