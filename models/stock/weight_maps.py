"""For each of our modules, its name in a stock class. Several names are joined along their rows; # is a layer."""

WeightMap = dict[str, str]

# How the names of the classes with a task's head end. Each head adds its own entries to the family's map.
SEQUENCE, TOKEN, SPAN, CHOICE = (
    "ForSequenceClassification",
    "ForTokenClassification",
    "ForQuestionAnswering",
    "ForMultipleChoice",
)

_BERT_BACKBONE = {
    "backbone.embedding": "embeddings.word_embeddings",
    "backbone.positions": "embeddings.position_embeddings",
    "backbone.segments": "embeddings.token_type_embeddings",
    "backbone.embedding_norm": "embeddings.LayerNorm",
    "backbone.blocks.#.attention.qkv": " ".join(
        f"encoder.layer.#.attention.self.{part}" for part in ("query", "key", "value")
    ),
    "backbone.blocks.#.attention.out": "encoder.layer.#.attention.output.dense",
    "backbone.blocks.#.attention_norm": "encoder.layer.#.attention.output.LayerNorm",
    "backbone.blocks.#.ffn.up": "encoder.layer.#.intermediate.dense",
    "backbone.blocks.#.ffn.out": "encoder.layer.#.output.dense",
    "backbone.blocks.#.ffn_norm": "encoder.layer.#.output.LayerNorm",
}
BERT = {
    **_BERT_BACKBONE,
    "transform.dense": "cls.predictions.transform.dense",
    "transform.norm": "cls.predictions.transform.LayerNorm",
    "head": "cls.predictions.decoder",
    "pooler.dense": "bert.pooler.dense",
    "next_sentence": "cls.seq_relationship",
}
_CLASSES, _SPANS = {"scores": "classifier"}, {"scores": "qa_outputs"}
BERT_HEADS = {SEQUENCE: _CLASSES, CHOICE: _CLASSES, TOKEN: _CLASSES, SPAN: _SPANS}
ROBERTA = {
    **_BERT_BACKBONE,
    "transform.dense": "lm_head.dense",
    "transform.norm": "lm_head.layer_norm",
    "head": "lm_head.decoder",
    "pooler.dense": "roberta.pooler.dense",
}
ROBERTA_HEADS = {**BERT_HEADS, SEQUENCE: {"pooler.dense": "classifier.dense", "scores": "classifier.out_proj"}}
DISTILBERT = {
    "backbone.embedding": "embeddings.word_embeddings",
    "backbone.positions": "embeddings.position_embeddings",
    "backbone.embedding_norm": "embeddings.LayerNorm",
    "backbone.blocks.#.attention.qkv": " ".join(f"transformer.layer.#.attention.{part}_lin" for part in "qkv"),
    "backbone.blocks.#.attention.out": "transformer.layer.#.attention.out_lin",
    "backbone.blocks.#.attention_norm": "transformer.layer.#.sa_layer_norm",
    "backbone.blocks.#.ffn.up": "transformer.layer.#.ffn.lin1",
    "backbone.blocks.#.ffn.out": "transformer.layer.#.ffn.lin2",
    "backbone.blocks.#.ffn_norm": "transformer.layer.#.output_layer_norm",
    "transform.dense": "vocab_transform",
    "transform.norm": "vocab_layer_norm",
    "head": "vocab_projector",
    "pooler.dense": "pre_classifier",
}

_GPT_BLOCKS_AND_HEADS = {
    "backbone.blocks.#.attention.qkv": "h.#.attn.c_attn",
    "backbone.blocks.#.attention.out": "h.#.attn.c_proj",
    "backbone.blocks.#.attention_norm": "h.#.ln_1",
    "backbone.blocks.#.ffn.up": "h.#.mlp.c_fc",
    "backbone.blocks.#.ffn.out": "h.#.mlp.c_proj",
    "backbone.blocks.#.ffn_norm": "h.#.ln_2",
    "head": "lm_head",
}
_SCORE = {"scores": "score"}
GPT1_HEADS = {SEQUENCE: _SCORE}
GPT2_HEADS = {SEQUENCE: _SCORE, TOKEN: _CLASSES, SPAN: _SPANS}
GPT1 = {"backbone.embedding": "tokens_embed", "backbone.positions": "positions_embed", **_GPT_BLOCKS_AND_HEADS}
GPT2 = {"backbone.embedding": "wte", "backbone.positions": "wpe", "backbone.norm": "ln_f", **_GPT_BLOCKS_AND_HEADS}

MODERN_BERT = {
    "backbone.embedding": "embeddings.tok_embeddings",
    "backbone.embedding_norm": "embeddings.norm",
    "backbone.blocks.#.attention.qkv": "layers.#.attn.Wqkv",
    "backbone.blocks.#.attention.out": "layers.#.attn.Wo",
    "backbone.blocks.#.attention_norm": "layers.#.attn_norm",
    "backbone.blocks.#.ffn.up": "layers.#.mlp.Wi",
    "backbone.blocks.#.ffn.out": "layers.#.mlp.Wo",
    "backbone.blocks.#.ffn_norm": "layers.#.mlp_norm",
    "backbone.norm": "final_norm",
    "transform.dense": "head.dense",
    "transform.norm": "head.norm",
    "head": "decoder",
    "pooler.dense": "head.dense",
    "pooler.norm": "head.norm",
}
MODERN_BERT_HEADS = {**BERT_HEADS, SPAN: _CLASSES}
QWEN3 = {
    "backbone.embedding": "embed_tokens",
    "backbone.blocks.#.attention.qkv": " ".join(f"layers.#.self_attn.{part}_proj" for part in "qkv"),
    "backbone.blocks.#.attention.query_norm": "layers.#.self_attn.q_norm",
    "backbone.blocks.#.attention.key_norm": "layers.#.self_attn.k_norm",
    "backbone.blocks.#.attention.out": "layers.#.self_attn.o_proj",
    "backbone.blocks.#.attention_norm": "layers.#.input_layernorm",
    "backbone.blocks.#.ffn.up": "layers.#.mlp.gate_proj layers.#.mlp.up_proj",
    "backbone.blocks.#.ffn.out": "layers.#.mlp.down_proj",
    "backbone.blocks.#.ffn_norm": "layers.#.post_attention_layernorm",
    "backbone.norm": "norm",
    "head": "lm_head",
}
QWEN3_HEADS = {**GPT2_HEADS, TOKEN: _SCORE}

# A second name of one tensor. Files of tied models often hold only this one.
TWINS = {"cls.predictions.decoder.bias": "cls.predictions.bias", "lm_head.decoder.bias": "lm_head.bias"}
