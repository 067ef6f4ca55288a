"""What the config of every backbone says, and the switches of the one transformer implementation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from lmkiln.config import Config

if TYPE_CHECKING:
    from lmkiln.models.backbone import Backbone

Chance = Annotated[float, Field(ge=0, lt=1)]
Roles = tuple[Literal["start", "end", "delimiter", "extract"], ...]

_ACTIVATION_BYTES = 80  # for each token, layer and unit of width
_ATTENTION_BYTES = 12  # for each head and pair of tokens, where no fused kernel spares them: on CPUs with dropout
_BATCH_TOKENS_UP_TO_WIDTH = {128: 2**11, 256: 2**12, 512: 2**15, 768: 2**18, 1024: 2**19}


class Layout(Config):
    """The special tokens, by role, around one text or a pair."""

    before: Roles
    between: Roles
    after: Roles


@dataclass(frozen=True)
class Tuning:
    """How a backbone is fine-tuned, unless the user says otherwise."""

    learning_rate: float | None = None
    """By default from the family and the width."""
    epochs: float = 3
    layer_decay: float = 1
    gradual: bool = False
    """Unfreeze one layer after another."""
    slanted: bool = False
    """Follow ULMFiT's slanted triangle, which neither starts nor ends at zero."""


class Architecture(Config):
    """A backbone's shape, and all that can be said of it without importing torch."""

    kind: ClassVar[str]
    """Its name in a stored model."""
    highest_zero: ClassVar[int] = 3
    """ZeRO-3 needs every rank to call each module equally often."""
    compiles: ClassVar[bool] = False
    batch_growth: ClassVar[int] = 1
    """How many times more tokens than a transformer it needs at once to keep a processor busy."""
    tuning: ClassVar[Tuning] = Tuning()

    vocab_size: PositiveInt
    layers: PositiveInt
    width: PositiveInt
    """Of the state that it gives for each token."""
    max_length: PositiveInt

    if TYPE_CHECKING:  # a field of some architectures, and a property of others

        @property
        def causal(self) -> bool:
            """Whether a token's state has seen only the tokens before it."""

        @property
        def tied(self) -> bool:
            """Whether the embedding table is the output layer too."""

    @classmethod
    def sized(cls, size: str, length: int | None, switches: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of a named size, which `switches` may then override."""
        raise NotImplementedError

    def build(self) -> "Backbone":
        raise NotImplementedError

    @property
    def objective(self) -> str:
        """The one that pretrains it."""
        raise NotImplementedError

    @property
    def masked(self) -> bool:
        return self.objective == "masked-lm"

    @property
    def needs_markers(self) -> bool:
        """Whether it gains GPT-1's tokens for a task."""
        return False

    @property
    def framing(self) -> Layout:
        # In pretraining each document lies between its own end marker and that of the one before.
        return Layout(before=("end",), between=("end",), after=("end",))

    @property
    def layer_widths(self) -> list[int]:
        """Of what `Backbone.layer_states` gives."""
        return [self.width] * (1 + self.layers)

    @property
    def usual_length(self) -> int:
        """Tokens in a sequence of pretraining."""
        return self.max_length

    @property
    def usual_batch_tokens(self) -> int:
        """Tokens in an update of pretraining."""
        return next((tokens for width, tokens in _BATCH_TOKENS_UP_TO_WIDTH.items() if self.width <= width), 2**20)

    def with_length(self, length: int) -> Self:
        """For pretraining on sequences of another length. Its `max_length` stays less where it cannot take them."""
        return self

    @property
    def block_parameters(self) -> int:
        """Those between the token tables."""
        raise NotImplementedError

    @property
    def parameters(self) -> int:
        """Of the language model."""
        return self.block_parameters + self.vocab_size * self.width * (1 if self.tied else 2)

    def flops_per_token(self, length: int, predicted_share: float = 1.0) -> float:
        """Forward and backward, by the usual count: 6 per weight."""
        return 6 * (self.block_parameters + predicted_share * self.vocab_size * self.width)

    def layer_bytes(self, length: int, gpu: bool) -> int:
        """What one layer keeps of one sequence for the backward pass."""
        return _ACTIVATION_BYTES * length * self.width


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    heads: int
    length: int
    """The default sequence length."""


SIZES = {
    "tiny": Size(2, 128, 2, 128),
    "mini": Size(4, 256, 4, 128),
    "small": Size(6, 512, 8, 512),
    "base": Size(12, 768, 12, 1024),
    "large": Size(24, 1024, 16, 1024),
    "xl": Size(32, 1536, 24, 2048),
}


def width_in(switches: Mapping[str, Any], usual: int) -> int:
    """A width that is no width is left for validation to refuse."""
    width = switches.get("width")
    return width if isinstance(width, int) and width > 0 else usual


def _heads_for(width: int) -> int:
    """The count that divides a width into even heads nearest to the usual 64."""
    fitting = [heads for heads in range(1, min(width, 1024)) if width % (2 * heads) == 0]
    return min(fitting, key=lambda heads: max(width / heads / 64, 64 * heads / width), default=1)


class TransformerConfig(Architecture):
    kind = "transformer"
    compiles = True

    heads: PositiveInt
    ffn_width: PositiveInt
    causal: bool
    key_value_heads: PositiveInt | None = None
    """Fewer than `heads` makes groups of queries share their keys and values."""
    head_width: PositiveInt | None = None
    """By default the width divided by the heads."""
    positions: Literal["rotary", "learned"] = "rotary"
    segments: NonNegativeInt = 0
    """Embeddings that tell the texts of a pair apart."""
    norm: Literal["layer", "rms"] = "layer"
    norm_eps: float = 1e-5
    post_norm: bool = False
    """Normalise after each residual sum, and not before each layer."""
    embedding_norm: bool = False
    """Normalise the embeddings. This stands in for the first block's own first norm."""
    qk_norm: bool = False
    bias: bool = False
    """Give the dense layers and layer norms a bias."""
    gated: bool = True
    activation: Literal["gelu", "gelu-tanh", "relu", "silu"] = "gelu"
    rope_theta: float = 10_000.0
    local_rope_theta: float | None = None
    """The rotary base of the local layers, if it differs."""
    local_reach: PositiveInt | None = None
    """How far a token sees to either side in the local layers; none makes every layer global."""
    global_every: PositiveInt = 2
    """With `local_reach`, every n-th layer is global."""
    global_first: bool = False
    """The global layer opens each group of n, and does not close it."""
    dropout: Chance = 0.0
    attention_dropout: Chance = 0.0
    tied: bool = False
    """Use the embedding table as the output layer."""
    init: Literal["identity", "normal", "depth-scaled"] = "identity"
    """Blocks that start as the identity, BERT's and GPT-1's N(0, 0.02), or GPT-2's, smaller on the residual path."""
    pooling: Literal["first", "mean"] = "mean"
    """How an encoder sums up a sequence. A decoder takes the last token."""
    pooler_activation: Literal["tanh", "relu"] = "tanh"
    """Of the dense layer that a post-norm encoder puts on the pooled state."""
    layout: Layout | None = None
    """By default start and end markers; a decoder has the end marker on both sides."""

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if not self.head_width and self.width % self.heads:
            raise ValueError(f"width {self.width} should be a multiple of the {self.heads} heads")
        if self.positions == "rotary" and self.head_size % 2:
            raise ValueError(f"rotary positions need heads of an even width, not {self.head_size}")
        if self.heads % self.kv_heads:
            raise ValueError(f"the {self.heads} heads should be a multiple of the {self.kv_heads} key_value_heads")
        return self

    @classmethod
    def sized(cls, size: str, length: int | None, switches: Mapping[str, Any]) -> dict[str, Any]:
        usual = SIZES[size]
        width = width_in(switches, usual.width)
        return {
            "layers": usual.layers,
            "width": width,
            "heads": usual.heads if width == usual.width else _heads_for(width),
            # A gated layer has three matrices, so 8/3 of the width costs what the classic 4 does.
            "ffn_width": 64 * max(1, round(width * 8 / 3 / 64)) if switches.get("gated", True) else 4 * width,
            "max_length": length or usual.length,
        }

    def build(self) -> "Backbone":
        from lmkiln.models.transformer import Transformer

        return Transformer(self)

    @property
    def objective(self) -> str:
        return "causal-lm" if self.causal else "masked-lm"

    @property
    def needs_markers(self) -> bool:
        return self.causal

    @property
    def head_size(self) -> int:
        return self.head_width or self.width // self.heads

    @property
    def kv_heads(self) -> int:
        return self.key_value_heads or self.heads

    @property
    def framing(self) -> Layout:
        # In pretraining a decoder sees each document after the end marker of the one before.
        return self.layout or Layout(before=("end",) if self.causal else ("start",), between=("end",), after=("end",))

    def with_length(self, length: int) -> Self:
        grows = self.positions == "rotary" and length > self.max_length
        return self.model_copy(update={"max_length": length}) if grows else self

    def reach(self, layer: int) -> int | None:
        return self.local_reach if (layer + (not self.global_first)) % self.global_every else None

    @property
    def block_parameters(self) -> int:
        attention = 2 * (self.heads + self.kv_heads) * self.head_size
        return self.layers * self.width * (attention + (2 + self.gated) * self.ffn_width)

    @property
    def parameters(self) -> int:
        return super().parameters + self.max_length * self.width * (self.positions == "learned")

    def flops_per_token(self, length: int, predicted_share: float = 1.0) -> float:
        attention = 12 * self.layers * self.heads * self.head_size * length
        return super().flops_per_token(length, predicted_share) + attention

    def layer_bytes(self, length: int, gpu: bool) -> int:
        unfused = not gpu and self.attention_dropout > 0
        return super().layer_bytes(length, gpu) + _ATTENTION_BYTES * self.heads * length**2 * unfused
