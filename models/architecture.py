"""The switches of the one transformer implementation."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from lmkiln.config import Config

Chance = Annotated[float, Field(ge=0, lt=1)]
Roles = tuple[Literal["start", "end", "delimiter", "extract"], ...]


class Layout(Config):
    """The special tokens, by role, around one text or a pair."""

    before: Roles
    between: Roles
    after: Roles


class TransformerConfig(Config):
    vocab_size: PositiveInt
    layers: PositiveInt
    width: PositiveInt
    heads: PositiveInt
    ffn_width: PositiveInt
    max_length: PositiveInt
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

    def reach(self, layer: int) -> int | None:
        return self.local_reach if (layer + (not self.global_first)) % self.global_every else None

    @property
    def block_parameters(self) -> int:
        attention = 2 * (self.heads + self.kv_heads) * self.head_size
        return self.layers * self.width * (attention + (2 + self.gated) * self.ffn_width)

    @property
    def parameters(self) -> int:
        rows = self.vocab_size * (1 if self.tied else 2) + self.max_length * (self.positions == "learned")
        return self.block_parameters + rows * self.width

    def flops_per_token(self, length: int, predicted_share: float = 1.0) -> float:
        """Forward and backward, by the usual count: 6 per weight, plus attention."""
        weights = self.block_parameters + predicted_share * self.vocab_size * self.width
        return 6 * weights + 12 * self.layers * self.heads * self.head_size * length
