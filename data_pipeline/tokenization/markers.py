"""The tokens that a decoder gains for a task, as in GPT-1: one that parts two texts, and one that is read out."""

from tokenizers import Tokenizer

from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary

MARKERS = {"delimiter": "<|delimiter|>", "extract": "<|extract|>"}


def knowing_markers(vocabulary: Vocabulary) -> Vocabulary:
    """With the roles of the markers that its tokenizer has."""
    found = {role: vocabulary.tokenizer.token_to_id(name) for role, name in MARKERS.items()}
    roles = {role: token for role, token in found.items() if token is not None}
    return Vocabulary(vocabulary.source, vocabulary.special | roles) if roles else vocabulary


def with_markers(vocabulary: Vocabulary) -> Vocabulary:
    tokenizer = Tokenizer.from_buffer(vocabulary.source)
    tokenizer.add_special_tokens(list(MARKERS.values()))
    return knowing_markers(Vocabulary(tokenizer.to_str().encode(), vocabulary.special))
