"""The stock classes that have an equivalent here, by `model_type`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lmkiln.models.architecture import Layout
from lmkiln.models.families import FAMILIES
from lmkiln.models.stock import weight_maps

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu-tanh",
    "gelu_pytorch_tanh": "gelu-tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


@dataclass(frozen=True)
class StockClass:
    stem: str
    """Class names begin with this."""
    language_model: str
    """And that of the language model ends with this."""
    prefix: str
    """Of the backbone's weights, in a model with a head."""
    weights: weight_maps.WeightMap
    heads: Mapping[str, weight_maps.WeightMap]
    switches: Mapping[str, Any]
    """Our switches that the class fixes."""
    fields: Mapping[str, tuple[str, Any]]
    """For each of its config fields, our switch and its default. Where two share a switch, the first is read."""
    required: Mapping[str, Any]
    """Its config fields that we compute for one value only."""
    activations: Mapping[str, str] = field(default_factory=lambda: _ACTIVATIONS)
    transposed: bool = False
    """The matrices of its blocks are stored as [inputs, outputs]."""
    unused_positions: int = 0
    """Rows at the top of its position table that no token reads."""
    head_prefixes: Mapping[str, str] = field(default_factory=dict)
    """For the heads whose class has another `prefix`."""

    def with_head(self, ending: str) -> "StockClass":
        prefix = self.head_prefixes.get(ending, self.prefix)
        return replace(self, prefix=prefix, weights={**self.weights, **self.heads.get(ending, {})})


def _sizes(vocab_size: int, layers: int, width: int, heads: int, ffn_width: int, length: int) -> dict[str, Any]:
    return {
        "vocab_size": ("vocab_size", vocab_size),
        "num_hidden_layers": ("layers", layers),
        "hidden_size": ("width", width),
        "num_attention_heads": ("heads", heads),
        "intermediate_size": ("ffn_width", ffn_width),
        "max_position_embeddings": ("max_length", length),
    }


def _gpt_fields(vocab_size: int, length: int) -> dict[str, Any]:
    return {
        "vocab_size": ("vocab_size", vocab_size),
        "n_layer": ("layers", 12),
        "n_embd": ("width", 768),
        "n_head": ("heads", 12),
        "n_positions": ("max_length", length),
        "layer_norm_epsilon": ("norm_eps", 1e-5),
        "resid_pdrop": ("dropout", 0.1),
        "embd_pdrop": ("dropout", 0.1),
        "attn_pdrop": ("attention_dropout", 0.1),
        "tie_word_embeddings": ("tied", True),
    }


_BERT = StockClass(
    "Bert",
    "ForMaskedLM",
    "bert",
    weight_maps.BERT,
    weight_maps.BERT_HEADS,
    FAMILIES["bert"].switches,
    {
        **_sizes(30522, 12, 768, 12, 3072, 512),
        "type_vocab_size": ("segments", 2),
        "hidden_act": ("activation", "gelu"),
        "layer_norm_eps": ("norm_eps", 1e-12),
        "hidden_dropout_prob": ("dropout", 0.1),
        "attention_probs_dropout_prob": ("attention_dropout", 0.1),
        "tie_word_embeddings": ("tied", True),
    },
    {"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False},
)
_ROBERTA = replace(
    _BERT,
    stem="Roberta",
    prefix="roberta",
    weights=weight_maps.ROBERTA,
    heads=weight_maps.ROBERTA_HEADS,
    switches={**_BERT.switches, "layout": Layout(before=("start",), between=("end", "end"), after=("end",))},
    required={**_BERT.required, "pad_token_id": 1},  # positions are counted from one past it
    unused_positions=2,
)

STOCK_CLASSES = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, stem="XLMRoberta"),
    "distilbert": StockClass(
        "DistilBert",
        "ForMaskedLM",
        "distilbert",
        weight_maps.DISTILBERT,
        weight_maps.BERT_HEADS,
        {**_BERT.switches, "segments": 0, "pooler_activation": "relu"},
        {
            "vocab_size": ("vocab_size", 30522),
            "n_layers": ("layers", 6),
            "dim": ("width", 768),
            "n_heads": ("heads", 12),
            "hidden_dim": ("ffn_width", 3072),
            "max_position_embeddings": ("max_length", 512),
            "activation": ("activation", "gelu"),
            "dropout": ("dropout", 0.1),
            "attention_dropout": ("attention_dropout", 0.1),
            "tie_word_embeddings": ("tied", True),
        },
        {},
    ),
    "openai-gpt": StockClass(
        "OpenAIGPT",
        "LMHeadModel",
        "transformer",
        weight_maps.GPT1,
        weight_maps.GPT1_HEADS,
        FAMILIES["gpt1"].switches,
        {**_gpt_fields(40478, 512), "afn": ("activation", "gelu")},
        {},
        activations={"gelu": "gelu-tanh", "relu": "relu", "silu": "silu", "swish": "silu"},
        transposed=True,
    ),
    "gpt2": StockClass(
        "GPT2",
        "LMHeadModel",
        "transformer",
        weight_maps.GPT2,
        weight_maps.GPT2_HEADS,
        FAMILIES["gpt2"].switches,
        {**_gpt_fields(50257, 1024), "n_inner": ("ffn_width", None), "activation_function": ("activation", "gelu_new")},
        {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False},
        transposed=True,
    ),
    "modernbert": StockClass(
        "ModernBert",
        "ForMaskedLM",
        "model",
        weight_maps.MODERN_BERT,
        weight_maps.MODERN_BERT_HEADS,
        {"causal": False, "embedding_norm": True},
        {
            **_sizes(50368, 22, 768, 12, 1152, 8192),
            "hidden_activation": ("activation", "gelu"),
            "classifier_activation": ("activation", "gelu"),
            "norm_eps": ("norm_eps", 1e-5),
            "mlp_dropout": ("dropout", 0.0),
            "attention_dropout": ("attention_dropout", 0.0),
            "classifier_pooling": ("pooling", "cls"),
            "tie_word_embeddings": ("tied", True),
        },
        {
            "norm_bias": False,
            "attention_bias": False,
            "mlp_bias": False,
            "classifier_bias": False,
            "decoder_bias": True,
        },
    ),
    "qwen3": StockClass(
        "Qwen3",
        "ForCausalLM",
        "model",
        weight_maps.QWEN3,
        weight_maps.QWEN3_HEADS,
        {"causal": True, "norm": "rms", "qk_norm": True},
        {
            **_sizes(151936, 32, 4096, 32, 22016, 32768),
            "num_key_value_heads": ("key_value_heads", 32),
            "head_dim": ("head_width", 128),
            "hidden_act": ("activation", "silu"),
            "rms_norm_eps": ("norm_eps", 1e-6),
            "attention_dropout": ("attention_dropout", 0.0),
            "tie_word_embeddings": ("tied", False),
        },
        {"attention_bias": False, "use_sliding_window": False},
        head_prefixes={weight_maps.SPAN: "transformer"},
    ),
}

_MODEL_TYPES = {"gpt1": "openai-gpt", "modern-bert": "modernbert", "modern-gpt": "qwen3"}


def model_type_of(family: str) -> str:
    """An imported model has its `model_type` for a family."""
    return _MODEL_TYPES.get(family, family)
