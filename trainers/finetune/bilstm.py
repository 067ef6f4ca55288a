"""A new BiLSTM as the start of a task's model, and what it has learnt about a language model's layers."""

from collections.abc import Sequence

from lmkiln.errors import InputError
from lmkiln.models.recurrent.bilstm_config import BiLstmConfig, BiLstmShape, Place
from lmkiln.step import Metrics
from lmkiln.storage import Location
from lmkiln.trainers.bilstm.frozen import FrozenModel
from lmkiln.trainers.bilstm.words import WordVocabulary
from lmkiln.trainers.finetune.step import Finetune
from lmkiln.trainers.model_folder import WEIGHTS, Blueprint, read_tensors
from lmkiln.trainers.objective import Headless
from lmkiln.trainers.vectors.folder import WordVectors

_WORD_WIDTH = 100


def new_bilstm(options: Finetune, texts: Sequence[str] = (), characters: bool = False) -> Blueprint:
    """Its words are those of the training `texts`."""
    shape = BiLstmShape.parse(options.architecture, lambda _: "architecture: ")
    vectors = None if options.model == BiLstmConfig.kind else WordVectors.read(Location(options.model))
    source, frozen, places = None, None, tuple[Place, ...]()
    if options.features:
        source = Blueprint.read(Location(options.features))
        if isinstance(source.architecture, BiLstmConfig):
            raise InputError(f"features: {options.features} is a BiLSTM task model; give a pretrained language model")
        layers = 1 if options.features_from == "top" else len(source.architecture.layer_widths)
        frozen = FrozenModel(source.architecture, source.vocabulary, layers, Location(options.features))
        places = ("input", "output") if options.features_at == "both" else (options.features_at,)
    vocabulary = WordVocabulary.learn(texts, characters, vectors, frozen)
    feature_layers, feature_width = (frozen.layers, frozen.width) if frozen else (0, 0)
    architecture = BiLstmConfig(
        **shape.model_dump(),
        vocab_size=vocabulary.size,
        width=2 * shape.hidden + feature_width * ("output" in places),
        word_width=vectors.size if vectors else _WORD_WIDTH,
        pretrained_vectors=vectors is not None,
        features_at=places,
        feature_layers=feature_layers,
        feature_width=feature_width,
    )
    return Blueprint(architecture.kind, architecture, vocabulary, Headless.name, {}, source.lineage if source else ())


def learnt_mixes(folder: Location, blueprint: Blueprint) -> dict[str, Metrics]:
    """For each place where layers are mixed: the weight of each, the embeddings being layer 0, and gamma."""
    architecture, mixes = blueprint.architecture, {}
    if isinstance(architecture, BiLstmConfig) and architecture.feature_layers > 1:
        weights = read_tensors(folder / WEIGHTS)
        for place in architecture.features_at:
            logits, gamma = (weights[f"backbone.mixes.{place}.{name}"] for name in ("logits", "gamma"))
            shares = {f"layer_{layer}": share for layer, share in enumerate(logits.softmax(0).tolist())}
            mixes[str(place)] = {**shares, "gamma": gamma.item()}
    return mixes
