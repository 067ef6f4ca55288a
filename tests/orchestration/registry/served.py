"""A small model of each kind, and inputs for it."""

import json
import random

from tests.support import TOPICS, run_step, sentence

SEA, CITY = "whales cross the reef.", "버스가 광장을 지나간다."
CASES = {
    "causal": [{"text": "goats"}, {"text": "버스가"}],
    "masked": [{"text": "whales [MASK] the reef."}, {"text": "[MASK] 광장을 [MASK]"}],
    "classify": [{"text": SEA}, {"text": CITY}],
    "regress": [{"text": SEA, "text_pair": CITY}, {"text": CITY, "text_pair": CITY}],
    "tag": [{"text": SEA}, {"text": CITY}],
    "parse": [{"text": SEA}, {"text": CITY}],
    "seq2seq": [{"text": SEA}, {"text": CITY}],
    "qa": [{"question": "who?", "context": SEA}, {"question": "누가?", "context": CITY}],
    "choice": [{"text": SEA, "choices": ["sea", "farm"]}, {"text": CITY, "choices": ["sea", "farm", "도시"]}],
}


def _row(task, topic, text):
    words, number = text.split(), list(TOPICS).index(topic)
    return {
        "classify": {"text": text, "label": topic},
        "regress": {"text": text, "text_pair": topic, "label": number / 2},
        "tag": {"tokens": words, "tags": ["B-WHO", *["O"] * (len(words) - 1)]},
        "parse": {"tokens": words, "head": list(range(len(words))), "deprel": ["root", *["dep"] * (len(words) - 1)]},
        "seq2seq": {"source": text, "target": topic},
        "qa": {"question": "who?", "context": text, "answers": {"text": words[:1], "answer_start": [0]}},
        "choice": {"text": text, "choices": list(TOPICS), "label": number},
    }[task]


def model_of(kind, bert, gpt, folder):
    if kind in ("causal", "masked"):
        return gpt if kind == "causal" else bert
    rng, file = random.Random(0), folder / "train.jsonl"
    file.write_text("".join(json.dumps(_row(kind, topic, sentence(topic, rng))) + "\n" for topic in list(TOPICS) * 15))
    return run_step(folder, "finetune", model=bert, task=kind, train=[file], epochs=1)[0]
