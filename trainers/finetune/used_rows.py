"""Trains only the rows of the embedding table that the examples use.

The others would get no gradient, and are most of the table: for a multilingual model, half of all its weights.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from lmkiln.trainers.model_folder import EMBEDDING


class UsedRows(nn.Embedding):
    row_of: Tensor

    def __init__(self, table: nn.Embedding, tokens: Iterable[int]) -> None:
        self._whole, self._tokens = table.weight.detach(), torch.tensor(sorted(tokens))
        super().__init__(len(self._tokens), table.embedding_dim, _weight=self._whole[self._tokens])
        row_of = torch.zeros(len(self._whole), dtype=torch.long)
        row_of[self._tokens] = torch.arange(len(self._tokens))
        self.register_buffer("row_of", row_of, persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        return super().forward(self.row_of[ids])

    def to_stored(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {**weights, EMBEDDING: self._whole.index_copy(0, self._tokens, weights[EMBEDDING])}

    def from_stored(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {**weights, EMBEDDING: weights[EMBEDDING][self._tokens]}
