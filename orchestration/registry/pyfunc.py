"""The loader that MLflow calls. Every registered model names this module, so it cannot move."""

from collections.abc import Mapping
from typing import Any

from mlflow.exceptions import MlflowException

from lmkiln.errors import InputError
from lmkiln.storage import Location
from lmkiln.trainers.inference import Model
from lmkiln.trainers.language_models import CausalLM, MaskedLM
from lmkiln.trainers.tasks.task import Task


def _plain(row: Mapping[str, Any]) -> dict[str, Any]:
    """pandas gives an array for a list, and None or NaN for a value that is left out."""
    present = {name: value for name, value in row.items() if not (value is None or isinstance(value, float))}
    return {name: value if isinstance(value, str) else list(value) for name, value in present.items()}


def _rows(table: Any) -> list[dict[str, Any]]:
    rows = [_plain(row) for row in table.to_dict("records")]
    if len(rows) == 1 and all(isinstance(value, list) for value in rows[0].values()):  # MLflow's view of {name: column}
        if len(set(map(len, rows[0].values()))) > 1:
            raise InputError("the columns differ in length; give each input a value in every one")
        return [dict(zip(rows[0], values, strict=True)) for values in zip(*rows[0].values(), strict=True)]
    return rows


def only_embeds(model: Model) -> bool:
    """True of one that can neither predict nor generate, such as ELMo or a backward language model."""
    module = model.module
    return not (isinstance(module, Task | MaskedLM) or (isinstance(module, CausalLM) and module.backbone.causal))


class ServedModel:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, table: Any, params: Mapping[str, Any] | None = None) -> list[Any]:
        """What `lmkiln predict` gives for each row or, for a model without it, `lmkiln generate` or `embed`."""
        try:
            if only_embeds(self.model):
                texts: list[Any] = [row.get("text") for row in _rows(table)]
                return [{"embedding": vector} for vector in self.model.embed(texts).tolist()]
            if isinstance(self.model.module, CausalLM):
                sampling = {**(params or {}), "top_k": (params or {}).get("top_k") or None}  # a signature has no None
                prompts: list[Any] = [row.get("text") for row in _rows(table)]
                return list(self.model.generate(prompts, **sampling))
            return list(self.model.predict(_rows(table)))
        except InputError as error:  # so that a server answers 400 with the message
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _load_pyfunc(folder: str) -> ServedModel:
    return ServedModel(Model(Location.of(folder)))
