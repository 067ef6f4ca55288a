"""Joins two classifiers into one model, whose logits are the mean of theirs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lmkiln.errors import InputError
from lmkiln.models.recurrent.architectures import AwdLstmConfig, EnsembleConfig
from lmkiln.storage import Location
from lmkiln.trainers.finetune.examples import Examples
from lmkiln.trainers.finetune.held_out import trained_on
from lmkiln.trainers.finetune.step import Finetune
from lmkiln.trainers.finetune.transfer import task_blueprint
from lmkiln.trainers.model_folder import WEIGHTS, Blueprint, read_tensors


def _data_options(blueprint: Blueprint) -> list[Any]:
    options = blueprint.objective_options
    return [blueprint.objective, *(options.get(name) for name in ("labels", "pairs", "multi_label", "both_orders"))]


def _blueprint(own: Blueprint, folder: Location) -> Blueprint:
    """Refuses a model that does not go with `own`."""
    other = Blueprint.read(folder)
    first, second = own.architecture, other.architecture
    if not (isinstance(first, AwdLstmConfig) and isinstance(second, AwdLstmConfig) and first.layers == second.layers):
        raise InputError("ensemble_with joins two awd-lstm models with equally many layers; remove it")
    if own.vocabulary != other.vocabulary:
        raise InputError(
            f"ensemble_with: {folder} has another tokenizer than `model`; pretrain both on the same shards"
        )
    if _data_options(own) != _data_options(other):
        raise InputError(
            f"ensemble_with: {folder} is not a classifier with the same labels and columns; train it on the same data"
        )
    return replace(own, architecture=EnsembleConfig.of(first, second))


def check_ensemble(options: Finetune, examples: Examples, folder: Location) -> None:
    _blueprint(task_blueprint(options, Blueprint.read(Location(options.model)), examples.task_options), folder)
    # The score would be too good if the other model had learnt what this one holds out.
    own = {example.texts for example in examples.train}
    for example, seen in zip(examples.valid, trained_on(folder, examples.valid), strict=True):
        if seen and example.texts not in own:
            raise InputError(
                f"{example.place}: the model in ensemble_with was trained on this validation example; "
                "give both steps the same `train` and `valid`"
            )


def _joined(members: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    weights = {
        "scores.weight": torch.cat([member["scores.weight"] for member in members], 1) / len(members),
        "scores.bias": torch.stack([member["scores.bias"] for member in members]).mean(0),
    }
    for number, member in enumerate(members):
        for name, tensor in member.items():
            part, _, rest = name.partition(".")
            if part in ("backbone", "pooler"):
                weights[f"{part}.members.{number}.{rest}"] = tensor
    return weights


def ensemble_of(own: Location, other: Location) -> tuple[Blueprint, dict[str, Tensor]]:
    blueprint = _blueprint(Blueprint.read(own), other)
    options = {name: value for name, value in blueprint.objective_options.items() if name != "lm_weight"}
    weights = _joined([read_tensors(folder / WEIGHTS) for folder in (own, other)])
    return replace(blueprint, objective_options=options), weights
