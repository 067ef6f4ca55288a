"""Starting from a trained model, whose vocabulary the shards' tokenizer may extend."""

from dataclasses import replace

from torch import Tensor

from lmkiln.data_pipeline.tokenization.extend import added_pieces
from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary
from lmkiln.errors import InputError
from lmkiln.storage import Location
from lmkiln.trainers.language_models import LanguageModel
from lmkiln.trainers.model_folder import Blueprint, fill_weights, weights_in, with_added_rows
from lmkiln.trainers.tasks.registry import TASKS


def starting_point(folder: Location, length: int | None) -> Blueprint:
    """The stored model as a language model that takes `length` tokens."""
    start = Blueprint.read(folder)
    if start.objective in TASKS:
        raise InputError(f"{folder} is fine-tuned; continue from the language model that it was made from")
    architecture = start.architecture.with_length(length) if length else start.architecture
    if length and length > architecture.max_length:
        raise InputError(f"seq_len {length} is more than the {architecture.max_length} positions of {folder}")
    return replace(start, architecture=architecture, objective=architecture.objective)


def with_vocabulary(start: Blueprint, vocabulary: Vocabulary) -> Blueprint:
    if added_pieces(start.vocabulary, vocabulary) is None:
        raise InputError(
            "the shards were made with another tokenizer; make them with `tokenizer:` set to the model, "
            "or to an `extend` step on it"
        )
    rows = max(start.architecture.vocab_size, vocabulary.size)
    architecture = start.architecture.model_copy(update={"vocab_size": rows})
    return replace(start, architecture=architecture, vocabulary=vocabulary)


def load_start(model: LanguageModel, folder: Location) -> None:
    """A new token starts as the mean of its old pieces. Heads that the stored model lacks stay as they are."""
    start, stored = Blueprint.read(folder), weights_in(folder)
    added, fresh = added_pieces(start.vocabulary, model.vocabulary), dict(model.named_parameters())
    kept = ("backbone",) if start.objective == "headless" else ("backbone", "transform", "head")

    def weight(name: str) -> Tensor | None:
        tensor = stored(name)
        if tensor is None:
            return None if name.startswith(kept) else fresh[name].detach()
        return with_added_rows(name, tensor, len(fresh[name]), added or {})

    fill_weights(model, weight, folder)
