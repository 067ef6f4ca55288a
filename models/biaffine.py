"""Dozat and Manning's biaffine scorer of dependency arcs and their relations."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lmkiln.models.dropout import Dropout
from lmkiln.models.spanning_tree import best_tree

_ARC_WIDTH, _RELATION_WIDTH = 256, 64
_DROPOUT = 0.2
_DISTANCES = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64)  # where each range of distances begins
_RANGES = 2 * len(_DISTANCES) + 1


def _distance_ranges(words: int, device: torch.device) -> Tensor:
    """The signed range from each word to each head, [words, 1 + words]. The root takes that of no distance."""
    places = torch.arange(words, device=device)
    offsets = places - places[:, None]
    ranges = torch.bucketize(offsets.abs(), torch.tensor(_DISTANCES, device=device), right=True) * offsets.sign()
    return F.pad(ranges, (1, 0)) + len(_DISTANCES)


class Biaffine(nn.Module):
    """Each word also scores how far off its head is, since states from different windows do not tell their order."""

    def __init__(self, width: int, relations: int) -> None:
        super().__init__()
        views = 2 * (_ARC_WIDTH + _RELATION_WIDTH)
        self.views = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, views), nn.LeakyReLU(0.1), Dropout(_DROPOUT))
        self.root = nn.Parameter(torch.randn(views) / 2)
        self.arc = nn.Linear(_ARC_WIDTH, _ARC_WIDTH + _RANGES)
        self.relation = nn.Linear(_RELATION_WIDTH, relations * (_RELATION_WIDTH + 1))
        for parameter in (*self.arc.parameters(), *self.relation.parameters()):
            parameter.detach().zero_()

    def forward(self, words: Tensor, real: Tensor, heads: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """The scores of all arcs, those of each word's relation to its head, and the heads: by default, the best tree.

        `words` is [sentences, length, width]. The arcs are [sentences, length, 1 + length], the root being first.
        """
        count, length = real.shape
        found = self.views(words[real])
        views = found.new_zeros(count, 1 + length, found.size(1))
        views[:, 0], views[:, 1:][real] = self.root.to(found.dtype), found
        arc_from, arc_to, relation_from, relation_to = views.split([_ARC_WIDTH] * 2 + [_RELATION_WIDTH] * 2, 2)
        sought, distances = self.arc(arc_from[:, 1:]).split([_ARC_WIDTH, _RANGES], 2)
        arcs = (sought @ arc_to.mT).float() / _ARC_WIDTH**0.25
        arcs = arcs + distances.gather(2, _distance_ranges(length, real.device).expand(count, -1, -1))
        itself = torch.eye(1 + length, dtype=torch.bool, device=real.device)[1:]
        arcs = arcs.masked_fill(itself | F.pad(~real, (1, 0))[:, None], -torch.inf)
        heads = _best_trees(arcs, real) if heads is None else heads
        governors = relation_to.gather(1, heads[..., None].expand(-1, -1, _RELATION_WIDTH))[real]
        wanted = self.relation(relation_from[:, 1:][real]).unflatten(1, (-1, _RELATION_WIDTH + 1))
        relations = arcs.new_zeros(count, length, wanted.size(1))
        relations[real] = (wanted * F.pad(governors, (0, 1), value=1)[:, None]).sum(2).float()
        return arcs, relations, heads


def _best_trees(arcs: Tensor, real: Tensor) -> Tensor:
    heads = torch.zeros(real.shape, dtype=torch.long)
    for row, scores, words in zip(heads.numpy(), arcs.cpu().numpy(), real.sum(1).tolist(), strict=True):
        row[:words] = best_tree(scores[:words, : 1 + words])
    return heads.to(real.device)
