"""Beam search in which no sequence's result depends on the others in its batch. One beam is greedy search."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

END = 0
"""The token that comes before a sequence and ends it."""
Step = Callable[[Tensor, Sequence[Tensor], Sequence[Tensor]], tuple[Tensor, Sequence[Tensor]]]
"""From the last tokens [rows, beams], the state and what is fixed, to logits [rows, beams, tokens] and a new state."""


class Hypothesis(NamedTuple):
    tokens: list[int]
    score: float
    """The mean log-probability of its tokens and its end."""


def beam_search(
    step: Step, state: Sequence[Tensor], fixed: Sequence[Tensor], limits: Tensor, beams: int
) -> list[Hypothesis]:
    """Each part of `state` and `fixed` has a row for each of `limits`, the most tokens in that row's result.

    `step` gets the state with a dimension for the beams after the rows. A row leaves once all its beams have ended.
    """
    found: dict[int, Hypothesis] = {}
    rows = torch.arange(len(limits), device=limits.device)
    state = [part[:, None] for part in state]
    tokens = limits.new_full((len(rows), 1, 1), END)
    totals, ended = torch.zeros(len(rows), 1, device=rows.device), torch.zeros_like(tokens[..., 0], dtype=torch.bool)
    while len(rows):
        logits, state = step(tokens[..., -1], state, fixed)
        chances = logits.float().log_softmax(2).nan_to_num(-torch.inf, neginf=-torch.inf)
        # A beam that has ended keeps its place by repeating the end, at no cost.
        chances[..., END].masked_fill_(ended, 0)
        chances[..., END + 1 :].masked_fill_((ended | (limits < tokens.size(2))[:, None])[..., None], -torch.inf)
        candidates = (totals[..., None] + chances).flatten(1)
        totals, best = candidates.topk(min(beams, candidates.size(1)))
        parents = torch.arange(len(rows), device=rows.device)[:, None], best // logits.size(2)
        last = (best % logits.size(2)).masked_fill(totals.isinf(), END)
        tokens, state = torch.cat([tokens[parents], last[..., None]], 2), [part[parents] for part in state]
        ended = last == END
        if (done := ended.all(1)).any():
            for row, texts, sums in zip(rows[done].tolist(), tokens[done], totals[done], strict=True):
                score, beam = (sums / (1 + (texts != END).sum(1))).max(0)
                found[row] = Hypothesis(texts[beam][texts[beam] != END].tolist(), float(score))
            rows, limits, tokens, totals, ended = (part[~done] for part in (rows, limits, tokens, totals, ended))
            state, fixed = [part[~done] for part in state], [part[~done] for part in fixed]
    return [found[row] for row in sorted(found)]
