"""A stored tokenizer with the roles of its special tokens. Shards and models each carry a copy."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, pre_tokenizers

from lmkiln.artifact import read_description
from lmkiln.errors import InputError
from lmkiln.storage import Location

FILE = "tokenizer.json"
CODE_POINTS = 0x110000


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


class Vocabulary:
    def __init__(self, source: bytes, special: Mapping[str, int]) -> None:
        """`special` gives the ids of `pad`, `unknown`, `start`, `end` and, if there is one, `mask`."""
        self.source, self.special = source, dict(special)
        self.digest = xxhash.xxh3_128_hexdigest(source)
        self.tokenizer = Tokenizer.from_buffer(source)
        # A text that mentions "[SEP]" stays text: special tokens are only ever added by id.
        self.tokenizer.encode_special_tokens = True
        self.size: int = max(self.tokenizer.get_vocab().values()) + 1
        marked = {number for number, token in self.tokenizer.get_added_tokens_decoder().items() if token.special}
        self.reserved = sorted(marked | set(self.special.values()))
        """The ids of all special tokens, also those with no role."""
        self._keep_mentions_apart()

    def _keep_mentions_apart(self) -> None:
        """Some models, unigram above all, hold "</s>" as a piece too. They get a mention of it in two parts."""
        names = {number: self.tokenizer.id_to_token(number) or "" for number in self.reserved}
        names = {number: name for number, name in names.items() if len(name) > 1}
        found = zip(names.items(), self.encode(list(names.values())), strict=True)
        reachable = [name for (number, name), ids in found if number in ids]
        if reachable:
            pattern = Regex("|".join(f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in reachable))
            stages = [self.tokenizer.pre_tokenizer, pre_tokenizers.Split(pattern, "isolated")]
            self.tokenizer.pre_tokenizer = pre_tokenizers.Sequence([stage for stage in stages if stage is not None])

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.source, self.special)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and (self.digest, self.special) == (other.digest, other.special)

    def __hash__(self) -> int:
        return hash(self.digest)

    @classmethod
    def load(cls, folder: Location) -> "Vocabulary":
        """From a tokenizer, shards or model folder."""
        stored = read_description(folder, "tokenizer", "shards", "model")["tokenizer"]
        vocabulary = cls((folder / FILE).read_bytes(), stored["special"])
        if vocabulary.digest != stored["digest"]:
            raise InputError(f"{folder / FILE} is not the tokenizer that this folder was made with; restore it")
        return vocabulary

    def save(self, folder: Location) -> dict[str, Any]:
        """Write the file, and return the `tokenizer` entry of the folder's description."""
        (folder / FILE).write_bytes(self.source)
        return {"digest": self.digest, "size": self.size, "special": self.special}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def encode_with_spans(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """The ids, and the code points of the text that each stands for."""
        return [(found.ids, found.offsets) for found in self.tokenizer.encode_batch(texts, add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids))
