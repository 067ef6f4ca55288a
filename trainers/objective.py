"""What the loop trains: a backbone with a head and a loss, and the data that it is fed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lmkiln.data_pipeline.shards.spellings import Speller
from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary
from lmkiln.data_pipeline.tokenization.written import Written, WrittenVocabulary
from lmkiln.models.backbone import Backbone, Tokens
from lmkiln.trainers.packing import Framed, pack


@dataclass(frozen=True)
class Batch:
    tokens: Tokens
    extras: Mapping[str, Tensor]
    """Targets, and whatever else the objective wants on the device."""
    counts: Mapping[str, int]
    """For each term of the loss, the number of targets that it sums over."""
    size: int
    """Tokens that are not padding."""

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self

        def moved(tensor: Any) -> Any:
            return None if tensor is None else tensor.pin_memory().to(device, non_blocking=True)

        extras = {name: moved(tensor) for name, tensor in self.extras.items()}
        return replace(self, tokens=Tokens(*map(moved, self.tokens)), extras=extras)


class TrainingData(Protocol):
    """Both methods are pure, which is what makes a resume exact on any number of workers."""

    @property
    def fingerprint(self) -> str: ...

    def samples(self, cursor: int) -> Sequence[int]:
        """The samples in global batch number `cursor`."""

    def collate(self, samples: Sequence[int]) -> Batch: ...


class RichVocabulary(Vocabulary):
    """One that tells a backbone more of each token than its id."""

    def enrich(
        self, tokens: Tokens, framed: Sequence[Framed], starts: NDArray[np.int64], device: torch.device
    ) -> Tokens:
        """Takes what `pack` made of `framed`. It may compute on `device`, and its result is on the CPU."""
        raise NotImplementedError


class Objective(nn.Module):
    name: ClassVar[str]
    term_weights: Mapping[str, float]
    """The terms of the loss. The loop divides each by its own count over the whole global batch."""

    def __init__(self, backbone: Backbone, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.backbone, self.vocabulary, self._speller = backbone, vocabulary, None
        if backbone.reads_spelling:
            self.vocabulary, self._speller = (
                WrittenVocabulary(vocabulary.source, vocabulary.special),
                Speller(vocabulary),
            )

    def spelled(self, tokens: Tokens, written: Iterable[tuple[int, str]] = ()) -> Tokens:
        """With their spellings, if the backbone reads them. `written` has the text at some places, through all rows."""
        if not self._speller:
            return tokens
        positions = None if tokens.positions is None else tokens.positions.numpy()
        spellings, words = map(torch.from_numpy, self._speller.spell(tokens.ids.numpy(), positions, written))
        return tokens._replace(spellings=spellings, words=words)

    def pack(self, framed: Sequence[Framed]) -> tuple[Tokens, NDArray[np.int64]]:
        """Sequences as the backbone takes them, and where each starts, counted through all rows."""
        tokens, starts = pack(framed, self.vocabulary.special["pad"])
        if isinstance(self.vocabulary, RichVocabulary):
            return self.vocabulary.enrich(tokens, framed, starts, next(self.parameters()).device), starts
        written = (
            (place, token.text)
            for start, sequence in zip(starts.tolist(), framed, strict=True)
            for place, token in enumerate(sequence.ids, start)
            if isinstance(token, Written)
        )
        return self.spelled(tokens, written), starts

    def forward(self, batch: Batch, dtype: torch.dtype = torch.float32) -> Any:
        """`losses` in training mode and `outputs` otherwise. ZeRO-3 sees only calls that come through here."""
        with torch.autocast(batch.tokens.ids.device.type, dtype, enabled=dtype != torch.float32):
            return self.losses(batch) if self.training else self.outputs(batch)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Each term, summed over its targets."""
        raise NotImplementedError

    def outputs(self, batch: Batch) -> list[Any]:
        """Plain Python values, from which scores are computed."""
        raise NotImplementedError


class Headless(Objective):
    """An imported backbone without a head that we know. It can embed, and be trained further."""

    name = "headless"
