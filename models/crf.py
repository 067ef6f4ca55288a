"""A linear-chain conditional random field."""

import torch
from torch import Tensor, nn


class CRF(nn.Module):
    def __init__(self, transitions: Tensor) -> None:
        """`transitions[i, j]` is the first score of tag j straight after tag i."""
        super().__init__()
        self.transitions = nn.Parameter(transitions)
        self.opening, self.closing = (nn.Parameter(torch.zeros(len(transitions))) for _ in range(2))

    def forward(self, scores: Tensor, real: Tensor, tags: Tensor | None = None) -> Tensor:
        """The summed negative log-likelihood of `tags`; without them, the likeliest tags.

        `scores` is [sequences, length, tags], and `real` marks the first one or more places of each sequence.
        """
        return (
            self._decode(scores, real)
            if tags is None
            else self._log_total(scores, real) - self._path(scores, real, tags)
        )

    def _path(self, scores: Tensor, real: Tensor, tags: Tensor) -> Tensor:
        emitted = scores.gather(2, tags[..., None])[..., 0] * real
        moves = self.transitions[tags[:, :-1], tags[:, 1:]] * real[:, 1:]
        last = tags.gather(1, real.sum(1, keepdim=True) - 1)
        return emitted.sum() + moves.sum() + self.opening[tags[:, 0]].sum() + self.closing[last].sum()

    def _log_total(self, scores: Tensor, real: Tensor) -> Tensor:
        first, *rest = scores.unbind(1)
        totals = self.opening + first
        for here, going_on in zip(rest, real.unbind(1)[1:], strict=True):
            totals = torch.where(going_on[:, None], (totals[..., None] + self.transitions).logsumexp(1) + here, totals)
        return (totals + self.closing).logsumexp(1).sum()

    def _decode(self, scores: Tensor, real: Tensor) -> Tensor:
        first, *rest = scores.unbind(1)
        best, trail = self.opening + first, []
        staying = torch.arange(scores.size(2), device=scores.device)
        for here, going_on in zip(rest, real.unbind(1)[1:], strict=True):
            reached, came_from = (best[..., None] + self.transitions).max(1)
            best = torch.where(going_on[:, None], reached + here, best)
            trail.append(torch.where(going_on[:, None], came_from, staying))
        path = [(best + self.closing).argmax(1, keepdim=True)]
        for came_from in reversed(trail):
            path.append(came_from.gather(1, path[-1]))
        return torch.cat(path[::-1], 1)
