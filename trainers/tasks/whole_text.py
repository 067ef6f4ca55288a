"""What the tasks share that give one answer to a text or a pair."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lmkiln.data_pipeline.labelled.example import Example
from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary
from lmkiln.errors import InputError
from lmkiln.models.backbone import Backbone
from lmkiln.trainers.tasks.task import Feature, Places, Task


class WholeText(Task):
    def __init__(
        self,
        backbone: Backbone,
        vocabulary: Vocabulary,
        outputs: int,
        pairs: bool | None,
        both_orders: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(backbone, vocabulary, outputs, **shared)
        self.pairs, self.both_orders = pairs, both_orders
        self.input_names = ("text", "text_pair") if pairs else ("text",)

    @classmethod
    def options_for(cls, train: Sequence[Example], valid: Sequence[Example]) -> dict[str, Any]:
        for example in (*train, *valid):
            if len(example.texts) != len(train[0].texts):
                raise InputError(f"{example.place}: pairs and single texts are mixed; give all files the same columns")
        return {"pairs": len(train[0].texts) == 2}

    def target(self, label: Any) -> Any:
        raise NotImplementedError

    def encode(self, examples: Sequence[Example]) -> list[Feature]:
        sizes = (1, 2) if self.pairs is None else (1 + self.pairs,)
        if any(len(example.texts) not in sizes for example in examples):
            raise InputError(f"this model takes {'pairs of texts' if self.pairs else 'single texts'}")
        return [
            Feature(
                number,
                [self.frame(*parts), self.frame(*parts[::-1])] if self.both_orders else [self.frame(*parts)],
                None if example.label is None else self.target(example.label),
            )
            for number, (example, parts) in enumerate(zip(examples, self.encode_texts(examples), strict=True))
        ]

    def extras(self, features: Sequence[Feature], starts: Places) -> tuple[Mapping[str, Tensor], int]:
        targets = [feature.target for feature in features]
        return {} if None in targets else {"targets": self.as_tensor(targets)}, len(features)

    def as_tensor(self, targets: Sequence[Any]) -> Tensor:
        return torch.tensor(targets)

    def per_feature(self, scores: Tensor) -> Tensor:
        """A decoder's head is linear, so this is GPT-1's sum of the two orders' states."""
        return scores.unflatten(0, (-1, 2)).sum(1) if self.both_orders else scores
