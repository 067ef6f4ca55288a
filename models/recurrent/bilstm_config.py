"""The shape of the BiLSTM task model."""

from typing import TYPE_CHECKING, Literal

from pydantic import NonNegativeInt, PositiveInt

from lmkiln.config import Config
from lmkiln.models.architecture import Chance, Tuning
from lmkiln.models.recurrent.architectures import BYTE_WIDTH, CELL_BYTES, RecurrentConfig

if TYPE_CHECKING:
    from lmkiln.models.backbone import Backbone

Place = Literal["input", "middle", "output"]
FILTERS = (8, 16, 32, 32, 20, 20)  # over 1 to 6 bytes, which are two Hangul syllables
SPELLING_WIDTH = 64


class BiLstmShape(Config):
    """What a user may choose."""

    hidden: PositiveInt = 128
    """Cells in each direction of a layer."""
    dropout: Chance = 0.3
    """Of each layer's input, and of the rows that words have learnt."""


class BiLstmConfig(RecurrentConfig, BiLstmShape):
    kind = "bilstm"
    tuning = Tuning(learning_rate=4e-3, epochs=15)

    layers: Literal[2] = 2
    word_width: PositiveInt
    pretrained_vectors: bool
    features_at: tuple[Place, ...] = ()
    """Where a frozen language model's states are joined to its own."""
    feature_layers: NonNegativeInt = 0
    """How many of that model's layers, from the top down."""
    feature_width: NonNegativeInt = 0

    def build(self) -> "Backbone":
        from lmkiln.models.recurrent.bilstm import BiLstm

        return BiLstm(self)

    @property
    def layer_widths(self) -> list[int]:
        own = {"input": self.word_width + SPELLING_WIDTH, "middle": 2 * self.hidden, "output": 2 * self.hidden}
        return [width + self.feature_width * (place in self.features_at) for place, width in own.items()]

    @property
    def block_parameters(self) -> int:
        convolutions = sum(count * (size * BYTE_WIDTH + 1) for size, count in enumerate(FILTERS, 1))
        dense = (sum(FILTERS) + 1) * (2 * sum(FILTERS) + SPELLING_WIDTH)
        return convolutions + dense + sum(8 * self.hidden * (w + self.hidden + 1) for w in self.layer_widths[:-1])

    @property
    def parameters(self) -> int:
        return self.block_parameters + self.vocab_size * self.word_width

    def layer_bytes(self, length: int, gpu: bool) -> int:
        return length * (2 * CELL_BYTES * self.hidden + 8 * (self.feature_layers + 2) * self.feature_width)
