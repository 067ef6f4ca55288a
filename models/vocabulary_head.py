"""The output layer of a language model. Its loss never holds the logits of a whole batch."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Logits in one chunk: on a CPU they should stay in the cache, on a GPU fill the device.
_CHUNK_LOGITS = {"cpu": 2**21, "cuda": 2**28}


def _chunk_rows(weight: Tensor) -> int:
    return max(256, _CHUNK_LOGITS[weight.device.type] // len(weight))


def compute_dtype(states: Tensor) -> torch.dtype:
    device = states.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else states.dtype


class _SummedCrossEntropy(torch.autograd.Function):
    """Finds each chunk's gradients while its logits are at hand, so backward only scales them."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
        dtype = compute_dtype(states)
        low_states, low_weight = states.to(dtype), weight.to(dtype)
        low_bias = None if bias is None else bias.to(dtype)
        states_grad, weight_grad = torch.empty_like(low_states), torch.zeros_like(weight)
        bias_grad = None if bias is None else torch.zeros_like(bias)
        loss = states.new_zeros((), dtype=torch.float32)
        size = _chunk_rows(weight)
        with torch.autocast(states.device.type, enabled=False):
            for start in range(0, len(states), size):
                rows, wanted = low_states[start : start + size], targets[start : start + size, None]
                logits = F.linear(rows, low_weight, low_bias)
                # fp16 cannot hold small probabilities; bf16 has the range of fp32.
                errors = logits.softmax(-1, dtype=torch.float32 if dtype == torch.float16 else dtype)
                chances = errors.gather(1, wanted)
                loss -= chances.float().clamp_min(1e-37).log().sum()
                errors = errors.scatter_(1, wanted, chances - 1).to(dtype)
                torch.mm(errors, low_weight, out=states_grad[start : start + size])
                weight_grad += errors.T @ rows
                if bias_grad is not None:
                    bias_grad += errors.sum(0)
        context.gradients = states_grad.to(states.dtype), weight_grad, bias_grad
        return loss

    @staticmethod
    def backward(context: Any, *scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if gradient is None else gradient * scale[0] for gradient in context.gradients), None


class VocabularyHead(nn.Module):
    def __init__(self, embedding: nn.Embedding, tied: bool, bias: bool) -> None:
        super().__init__()
        self.weight = embedding.weight if tied else nn.Parameter(torch.zeros_like(embedding.weight))
        self.bias = nn.Parameter(torch.zeros(len(embedding.weight))) if bias else None

    def forward(self, states: Tensor, targets: Tensor | None = None) -> Tensor:
        """The summed loss of `targets` [n] given `states` [n, width]; without targets, the logits."""
        if targets is None:
            return F.linear(states, self.weight, self.bias).float()
        if torch.is_grad_enabled():
            loss: Tensor = _SummedCrossEntropy.apply(states, self.weight, self.bias, targets)  # type: ignore[no-untyped-call]
            return loss
        size = _chunk_rows(self.weight)
        chunks = zip(states.split(size), targets.split(size), strict=True)
        return torch.stack([F.cross_entropy(self.forward(rows), ids, reduction="sum") for rows, ids in chunks]).sum()


class SampledHead(VocabularyHead):
    """In training, the softmax is over the batch's own targets and a sample of the other tokens, weighted up."""

    def __init__(self, size: int, width: int, negatives: int) -> None:
        super().__init__(nn.Embedding(size, width, _weight=torch.zeros(size, width)), tied=True, bias=True)
        self.negatives = negatives

    def forward(self, states: Tensor, targets: Tensor | None = None) -> Tensor:
        if targets is None or not self.training or self.negatives >= len(self.weight):
            return super().forward(states, targets)
        assert self.bias is not None
        own, numbers = targets.unique(return_inverse=True)
        others = torch.randperm(len(self.weight), device=own.device)
        others = others[~torch.isin(others, own)]
        chosen = torch.cat([own, others[: self.negatives]])
        bias = self.bias.index_select(0, chosen)
        bias[len(own) :] += math.log(max(1, len(others) / self.negatives))
        loss: Tensor = _SummedCrossEntropy.apply(states, self.weight.index_select(0, chosen), bias, numbers)  # type: ignore[no-untyped-call]
        return loss
