"""Tokenizes a corpus into shards, one task for each of its parts. A part that is finished outlives a crash."""

from contextlib import ExitStack
from functools import lru_cache, partial

from lmkiln.artifact import DESCRIPTION
from lmkiln.data_pipeline.corpus.table import corpus_parts, read_part
from lmkiln.data_pipeline.shards.layout import SPLITS, WeightedSet, describe_sets, files_of, summarize
from lmkiln.data_pipeline.shards.reuse import EarlierTokens, prepare_reuse
from lmkiln.data_pipeline.shards.writer import ShardWriter, Text
from lmkiln.data_pipeline.tokenization.bulk import BulkEncoder
from lmkiln.data_pipeline.tokenization.existing import read_existing
from lmkiln.data_pipeline.tokenization.unknown import check_unknown_rate
from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary
from lmkiln.step import Context, Metrics
from lmkiln.storage import Location

# A worker keeps its encoder, and so what it has verified, from one part to the next.
_encoder_of = lru_cache(1)(BulkEncoder)


def _shard_part(
    vocabulary: Vocabulary, earlier: Location | None, work: Location, numbered: tuple[int, Location]
) -> tuple[WeightedSet, int]:
    """The part's shards, and how many of its documents the earlier shards had."""
    number, part = numbered
    record = work / f"part-{number:05d}.json"
    if record.exists():
        written, reused = record.read_json()
        # The files are gone if the crash came while they were being moved to the output.
        if all(file.exists() for file in files_of(work, written)):
            return written, reused
    with ExitStack() as stack:
        encoder, known = _encoder_of(vocabulary), EarlierTokens(earlier, vocabulary, work) if earlier else None
        writers = {str(s): ShardWriter(encoder, work, f"{s}-{number:05d}", stack, known) for s in SPLITS}
        for identity, title, text, split in read_part(part, ("id", "title", "text", "split")):
            writers[split].add(Text(identity, title, text))
        written = WeightedSet(weight=1, train=writers["train"].finish(), valid=writers["valid"].finish())
    record.write_json(result := (written, known.documents if known else 0))
    return result


def build_shards(
    corpus: Location, tokenizer: Location, earlier: Location | None, max_unknown_rate: float | None, context: Context
) -> Metrics:
    vocabulary = read_existing(tokenizer)
    if max_unknown_rate is None and not tokenizer.is_file() and (tokenizer / DESCRIPTION).exists():
        max_unknown_rate = (tokenizer / DESCRIPTION).read_json().get("max_unknown_rate")
    if earlier and not prepare_reuse(earlier, vocabulary, context.work):
        earlier = None
    task = partial(_shard_part, vocabulary, earlier, context.work)
    parts = context.map(task, list(enumerate(corpus_parts(corpus))), "tokenizing")
    train, valid = ([shard for part, _ in parts for shard in part[split]] for split in SPLITS)
    whole = WeightedSet(weight=1, train=train, valid=valid)
    check_unknown_rate(summarize([whole])["unknown_rate"], max_unknown_rate, vocabulary)
    for file in files_of(context.work, whole):
        file.move(context.output / file.name)
    metrics = describe_sets(context.output, [whole], vocabulary)
    context.work.delete()
    return metrics | ({"reused_documents": sum(reused for _, reused in parts)} if earlier else {})
