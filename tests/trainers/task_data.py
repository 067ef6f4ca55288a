"""Small labelled files for every task, which a small model learns in seconds, and models fine-tuned on them."""

import json
import random
import tempfile
from functools import cache
from pathlib import Path

from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary
from lmkiln.models.families import architecture_of
from lmkiln.storage import Location
from lmkiln.trainers.model_folder import Blueprint
from tests.support import SMALL_MODEL, TOPICS, run_step, sentence

KINDS = {"sea": "SEA", "farm": "FARM", "도시": "곳"}


def _classify(rng):
    topic = rng.choice(list(TOPICS))
    return {"text": sentence(topic, rng), "label": topic}


def _multi_label(rng):
    topics = rng.sample(list(TOPICS), rng.randint(1, 2))
    return {"text": " ".join(sentence(topic, rng) for topic in topics), "labels": topics}


def _regress(rng):
    numbers = [rng.randrange(3) for _ in range(2)]
    first, second = (sentence(list(TOPICS)[number], rng) for number in numbers)
    return {"sentence1": first, "sentence2": second, "score": 100 * sum(numbers)}


def tagged(rng, sentences=2):
    """Each sentence's last phrase is an entity, in IOB1."""
    words, tags = [], []
    for topic in rng.choices(list(TOPICS), k=sentences):
        subject, verb, place = (rng.choice(choices) for choices in TOPICS[topic])
        words += [subject, verb, *place.split(), "."]
        tags += ["O", "O", *[f"I-{KINDS[topic]}"] * len(place.split()), "O"]
    return {"tokens": words, "tags": tags}


def _characters(rng):
    found = tagged(rng, 1)
    words, tags = found["tokens"], found["tags"]
    spaces = [tag if tag == following else "O" for tag, following in zip(tags, [*tags[1:], "O"], strict=True)]
    marked = [tag for word, own, space in zip(words, tags, spaces, strict=True) for tag in [*[own] * len(word), space]]
    return {"tokens": list(" ".join(words)), "tags": marked[:-1]}


def question(rng, filler=2, answerable=True):
    """The answer is the one place in the sea."""
    before, after = (" ".join(sentence("farm", rng) for _ in range(rng.randint(0, filler))) for _ in range(2))
    place = rng.choice(TOPICS["sea"][2]) if answerable else "the barn"
    opening = f"{before} gulls circle ".lstrip()
    answers = {"text": [place] * answerable, "answer_start": [len(opening)] * answerable}
    return {"question": "where", "context": f"{opening}{place}. {after}".strip(), "answers": answers}


def _choice(rng):
    topics = rng.sample(list(TOPICS), 3)
    return {"prompt": "gulls", "choices": [sentence(topic, rng) for topic in topics], "label": topics.index("sea")}


CASES = {
    "classify": ("classify", _classify),
    "multi-label": ("classify", _multi_label),
    "regress": ("regress", _regress),
    "tag": ("tag", tagged),
    "characters": ("tag", _characters),
    "qa": ("qa", lambda rng: question(rng, answerable=rng.random() < 0.8)),
    "choice": ("choice", _choice),
}


def write_records(path, records):
    path.write_text("".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records), encoding="utf-8")
    return path


def files_for(case, folder, count=160):
    (task, make), rng = CASES[case], random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    sizes = {"train": count, "valid": 24}
    return {"task": task} | {
        split: [write_records(folder / f"{split}.jsonl", [make(rng) for _ in range(size)])]
        for split, size in sizes.items()
    }


@cache
def untrained(shards, family):
    shape = SMALL_MODEL | {"ffn_width": 128, "dropout": 0}
    vocabulary, folder = Vocabulary.load(Location.of(shards)), shards.parent / f"untrained-{family}"
    architecture = architecture_of(f"{family}-tiny", vocabulary.size, 48, shape)
    blueprint = Blueprint(family, architecture, vocabulary, "causal-lm" if architecture.causal else "masked-lm")
    blueprint.save(Location.of(folder), {name: p.detach() for name, p in blueprint.build().named_parameters()})
    return folder


@cache
def tuned(shards, family, case, **options):
    """The model's folder and its metrics."""
    folder = Path(tempfile.mkdtemp(dir=shards.parent))
    epochs = 12 if family == "gpt1" or case == "characters" else 4
    usual = {"epochs": epochs, "batch_size": 16, "learning_rate": 0.005, "precision": "fp32", "valid_every": epochs}
    return run_step(folder, "finetune", model=untrained(shards, family), **files_for(case, folder), **usual | options)
