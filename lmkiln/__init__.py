"""From a raw corpus to a fine-tuned language model. Importing this package loads nothing heavy."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lmkiln.environment import disable_telemetry
from lmkiln.errors import InputError

if TYPE_CHECKING:
    from lmkiln.orchestration.results import Result
    from lmkiln.trainers.inference import Model
    from lmkiln.trainers.vectors.queries import VectorModel

__all__ = ["InputError", "load", "run"]
__version__ = "0.1.0"

# Here, because every driver and worker imports this package before it imports Ray or MLflow.
disable_telemetry()


def run(
    workflow: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    store: str | os.PathLike[str] | None = None,
) -> Result:
    """Run what is not cached of a workflow (a file, a recipe's name or a dict) and return what `--json` prints."""
    from lmkiln.orchestration.runner import Runner
    from lmkiln.orchestration.store import Store
    from lmkiln.orchestration.workflow import load_workflow

    return Runner(load_workflow(workflow, overrides), Store.at(store)).run()


def load(
    reference: str | os.PathLike[str], *, device: str = "auto", store: str | os.PathLike[str] | None = None
) -> Model | VectorModel:
    """Open a model folder, a checkpoint, hf:ORG/NAME or models:/NAME@ALIAS, for `.predict`, `.embed` and `.generate`.

    Word vectors have `.embed`, `.neighbours`, `.analogy` and `.similarity`.
    `store` holds the registry, unless MLFLOW_TRACKING_URI is set.
    """
    from lmkiln.orchestration.references import holds_vectors, locate_model

    folder = locate_model(os.fspath(reference), store)
    if holds_vectors(folder):
        from lmkiln.trainers.vectors.queries import VectorModel

        return VectorModel(folder)

    from lmkiln.trainers.inference import Model

    return Model(folder, device)
