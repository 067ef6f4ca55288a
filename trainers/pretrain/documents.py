"""What a pretrained model keeps of its data: a hash of each training document, and some held-out texts."""

from collections.abc import Sequence

import numpy as np

from lmkiln.data_pipeline.lookup import Hashes, map_array, write_array
from lmkiln.data_pipeline.shards.documents import among, held_out_texts, lists_documents, training_hashes
from lmkiln.data_pipeline.shards.layout import read_sets, summarize, text_hashes
from lmkiln.storage import Location
from lmkiln.trainers.finetune.held_out import EVALUATION

_TRAINED, _HELD_OUT = f"{EVALUATION}/trained-documents.npy", f"{EVALUATION}/held-out-texts.json"
_MOST_DOCUMENTS = 10**8  # eight bytes each, sorted in one process


def known_documents(model: Location) -> Hashes | None:
    """Sorted. None for a checkpoint, and for a model that was trained elsewhere."""
    return map_array(model / _TRAINED) if (model / _TRAINED).exists() else None


def trained_on(model: Location, texts: Sequence[str]) -> list[bool]:
    known = known_documents(model)
    return [False] * len(texts) if known is None else list(map(bool, among(text_hashes(texts), known)))


def read_held_out(model: Location) -> list[str]:
    return list((model / _HELD_OUT).read_json()) if (model / _HELD_OUT).exists() else []


def record_documents(model: Location, shards: Location, start: Location | None, held_out_tokens: int) -> None:
    (model / _HELD_OUT).write_json(held_out_texts(shards, held_out_tokens))
    if summarize(read_sets(shards))["documents"] <= _MOST_DOCUMENTS and lists_documents(shards):
        hashes, before = training_hashes(shards), known_documents(start) if start else None
        write_array(model / _TRAINED, hashes if before is None else np.union1d(hashes, before))
