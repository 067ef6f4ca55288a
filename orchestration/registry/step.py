"""The `promote` step."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, PrivateAttr

from lmkiln.orchestration.registry.versions import checked_name
from lmkiln.orchestration.store import Entry
from lmkiln.step import Context, Files, Input, Metrics
from lmkiln.trainers.evaluate.step import Evaluate


class Promote(Evaluate):
    """Register a model in MLflow, and make it the champion if it beats the present one."""

    kind = "promote"
    headline = ("version", "champion_version", "gain")

    model: Annotated[str, Input(("model",), foreign=True)]
    """The challenger."""
    name: Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(checked_name)]
    """The registered model. Its champion is then models:/NAME@champion."""
    metric: str | None = None
    """The score that decides. By default the task's own, or bits_per_byte for a language model."""
    margin: Annotated[float, Field(ge=0)] = 0
    """The least gain in that score that moves the alias. A tie never does."""
    data: Annotated[Files, Input(as_files=("corpus", "shards"))] = Field(default_factory=list)
    """What both are scored on, as for `evaluate`. By default the data that the challenger's own step held out."""

    _entry: Entry = PrivateAttr()

    def at(self, entry: Entry) -> Self:
        """No other step needs to know its store."""
        placed = self.model_copy()
        placed._entry = entry
        return placed

    def run(self, context: Context) -> Metrics:
        from lmkiln.orchestration.registry.promotion import promote

        return promote(self, self._entry, context)
