"""A vector for a word from its spelling: convolutions over its UTF-8 bytes, then highway layers."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lmkiln.models.recurrent.architectures import BYTE_WIDTH

_OPENING = 257  # 0 follows a word's end, and the bytes are 1 to 256


class Highway(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.dense = nn.Linear(width, 2 * width)

    def forward(self, states: Tensor) -> Tensor:
        gate, changed = self.dense(states).float().chunk(2, -1)
        return states.lerp(changed.relu(), (gate - 2).sigmoid())  # it begins by carrying most of its input


class CharacterCnn(nn.Module):
    def __init__(self, filters: Sequence[int], highways: int, width: int) -> None:
        """`filters` says how many there are over 1 byte, 2 bytes and so on."""
        super().__init__()
        self.table = nn.Embedding(_OPENING + 1, BYTE_WIDTH)
        self._filters = [nn.Linear(size * BYTE_WIDTH, count) for size, count in enumerate(filters, 1)]
        self.filters = nn.ModuleList(self._filters)
        self.highways = nn.Sequential(*(Highway(sum(filters)) for _ in range(highways)))
        self.projection = nn.Linear(sum(filters), width)

    def forward(self, spellings: Tensor) -> Tensor:
        """From `Tokens.spellings` to [spellings, width]. Filters start only within a word, so padding costs nothing."""
        widest = len(self.filters)
        framed = F.pad(F.pad(spellings, (1, 0), value=_OPENING), (0, widest - 1))
        stretches = framed.unfold(1, widest, 1)
        inside = stretches[..., 0] > 0
        seen, sizes = self.table(stretches[inside]).flatten(1), inside.sum(1)
        weight = torch.cat([F.pad(one.weight, (0, seen.size(1) - one.weight.size(1))) for one in self._filters])
        found = F.linear(seen, weight, torch.cat([one.bias for one in self._filters])).float()
        places = torch.arange(len(found), device=found.device)
        greatest = F.embedding_bag(places, found, sizes.cumsum(0) - sizes, mode="max")
        result: Tensor = self.projection(self.highways(greatest.relu())).float()
        return result
