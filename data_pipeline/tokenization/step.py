"""The `tokenizer` step."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from lmkiln.artifact import describe, read_description
from lmkiln.config import Count
from lmkiln.step import Context, Estimate, Input, Metrics, Placement, Step, earlier, earlier_input
from lmkiln.storage import Location

EXISTING = Input(("tokenizer", "shards", "model"), foreign=True)
UnknownRate = Annotated[float | None, Field(ge=0, le=1)]

_MEASURED_BYTES = 2_000_000
_SAMPLE_PER_TOKEN, _SMALLEST_SAMPLE, _LARGEST_SAMPLE = 3000, 50_000_000, 200_000_000
_BYTES_PER_SECOND = {"bpe": 3e6, "wordpiece": 3e6, "unigram": 3e5, "word": 6e6}


class TrainTokenizer(Step):
    """Train a tokenizer on a corpus, or take an existing one."""

    kind = "tokenizer"
    produces = ("tokenizer",)
    version = 3
    headline = ("vocab_size", "unknown_rate")

    corpus: Annotated[str | None, Input(("corpus",))] = None
    """The corpus to learn from, or to try an existing tokenizer on."""
    existing: Annotated[str | None, EXISTING] = None
    """Take this tokenizer and train none: hf:ORG/NAME, a tokenizer.json file or a model's folder."""
    type: Literal["bpe", "wordpiece", "unigram", "word"] = "bpe"
    """The algorithm. bpe works on bytes, so it knows every character."""
    size: Annotated[Count, Field(ge=300, le=2**22)] = 16384
    """The most tokens in the vocabulary."""
    lowercase: bool = False
    """Fold letter case. Accents are kept."""
    sample_bytes: Count | None = None
    """How much text to learn from. By default 3 kB for each token of `size`, from 50 MB up to 200 MB."""
    max_unknown_rate: UnknownRate = None
    """Stop if a larger share of the tokens is unknown. By default 0.05, or 0.25 for whole words."""
    keep: Annotated[str | None, earlier_input("tokenizer")] = None
    """An earlier tokenizer, or `previous` for this step's last. It is kept if it was trained with the same options."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if not (self.corpus or self.existing):
            raise ValueError("give a corpus to learn from, or an existing tokenizer")
        fields = TrainTokenizer.model_fields
        changed = [
            name for name in ("type", "size", "lowercase", "keep") if getattr(self, name) != fields[name].default
        ]
        if self.existing and changed:
            raise ValueError(f"{changed[0]} cannot change an existing tokenizer; remove one of the two")
        return self

    @property
    def _budget(self) -> int:
        return self.sample_bytes or min(max(_SAMPLE_PER_TOKEN * self.size, _SMALLEST_SAMPLE), _LARGEST_SAMPLE)

    @property
    def _recipe(self) -> dict[str, Any] | None:
        return None if self.existing else self.model_dump(include={"type", "size", "lowercase", "sample_bytes"})

    def _taken(self) -> str | None:
        """The tokenizer that it takes in place of training one."""
        before = earlier(self.keep)
        kept = before and before.exists() and read_description(before, "tokenizer").get("recipe") == self._recipe
        return self.keep if kept else self.existing

    def check(self, pending: set[str]) -> None:
        if self.existing and "existing" not in pending:
            existing_facts(self.existing)

    def estimate(self, facts: Mapping[str, float], placement: Placement) -> Estimate:
        if taken := self._taken():
            return Estimate(2, 3e8, 3e6, {"vocab_size": facts.get("vocab_size", 0), **existing_facts(taken)})
        sample = min(facts.get("text_bytes", 0), self._budget)
        memory = 3e8 + (30 if self.type == "unigram" else 10) * sample
        return Estimate(1 + sample / _BYTES_PER_SECOND[self.type], memory, 70 * self.size, {"vocab_size": self.size})

    def run(self, context: Context) -> Metrics:
        from lmkiln.data_pipeline.tokenization.existing import read_existing
        from lmkiln.data_pipeline.tokenization.sample import sample_texts
        from lmkiln.data_pipeline.tokenization.train import train_vocabulary
        from lmkiln.data_pipeline.tokenization.unknown import check_unknown_rate, measure

        taken = self._taken()
        budget = _MEASURED_BYTES if taken else self._budget
        texts = sample_texts(Location(self.corpus), budget) if self.corpus else []
        if taken:
            vocabulary = read_existing(Location(taken))
        else:
            vocabulary = train_vocabulary(texts, self.type, self.size, self.lowercase)
        metrics: Metrics = {"vocab_size": vocabulary.size}
        if texts:
            metrics |= measure(texts, vocabulary)
            check_unknown_rate(metrics["unknown_rate"], self.max_unknown_rate, vocabulary)
        details = {"recipe": self._recipe, "max_unknown_rate": self.max_unknown_rate, "metrics": metrics}
        describe(context.output, "tokenizer", tokenizer=vocabulary.save(context.output), **details)
        return metrics


def existing_facts(address: str) -> Metrics:
    """The size of a tokenizer, if it is there yet. One that cannot be read is refused."""
    from lmkiln.data_pipeline.tokenization.existing import read_existing

    return {"vocab_size": read_existing(Location(address)).size} if Location(address).exists() else {}
