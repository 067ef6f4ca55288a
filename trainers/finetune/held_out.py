"""What a fine-tuned model was scored on and what it learnt from, kept so that it can be compared fairly later."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from lmkiln.data_pipeline.labelled.example import Example
from lmkiln.errors import InputError
from lmkiln.storage import Location
from lmkiln.trainers.finetune.examples import text_hash

EVALUATION = "evaluation"
"""The folder within a model's output that holds users' texts. Nothing in it is needed to use the model."""
_HELD_OUT, _TRAINED = "held-out.json", "trained-hashes.bin"
_FORMAT = 1


def _trained_hashes(folder: Location) -> set[int]:
    file = folder / EVALUATION / _TRAINED
    return set(np.frombuffer(file.read_bytes(), "<u8").tolist()) if file.exists() else set()


def write_held_out(
    folder: Location, train: Sequence[Example], valid: Sequence[Example], member: Location | None = None
) -> None:
    """An ensemble has also seen what its other `member` was trained on."""
    seen = {text_hash(example.texts) for example in train} | (_trained_hashes(member) if member else set())
    hashes = np.array(sorted(seen), "<u8")
    (folder / EVALUATION / _TRAINED).write_bytes(hashes.tobytes())
    lines = ",\n".join(json.dumps(asdict(example), ensure_ascii=False) for example in valid)
    content = f'{{"format": {_FORMAT}, "examples": [\n{lines}\n]}}\n'
    (folder / EVALUATION / _HELD_OUT).write_bytes(content.encode(errors="backslashreplace"))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def read_held_out(folder: Location) -> list[Example]:
    """Empty for a model that keeps none, such as an imported one."""
    if not (file := folder / EVALUATION / _HELD_OUT).exists():
        return []
    stored = file.read_json()
    if stored["format"] > _FORMAT:
        raise InputError(f"{file} was written by a newer lmkiln; upgrade lmkiln")
    return [Example(**{name: _frozen(value) for name, value in example.items()}) for example in stored["examples"]]


def trained_on(folder: Location, examples: Sequence[Example]) -> list[bool]:
    """Whether the model's own fine-tuning saw each example's texts, as far as it has kept a record."""
    seen = _trained_hashes(folder)
    return [text_hash(example.texts) in seen for example in examples]
