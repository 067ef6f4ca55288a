"""TagLM and ELMo against the same BiLSTM-CRF without a language model, on WikiGold's named entities.

Of each ten documents, seven train, one picks the best epoch and two are the test. The biLM and the word vectors are
trained once, on the general text. The table gives the test F1: its mean and spread over the fine-tuning seeds.

    python -m benchmarks.taglm ../shared/data/wikigold/wikigold.conll.txt.gz ../shared/data/enwiki-text
"""

import argparse
import gzip
import re
import statistics
from pathlib import Path

import lmkiln

SPLITS = {"train": range(7), "valid": [7], "test": [8, 9]}
ARMS = {
    "no_pretraining": {"model": "bilstm"},
    "vectors_only": {},
    "taglm": {"features": "step:bilm", "features_at": "middle", "features_from": "top"},
    "elmo": {"features": "step:bilm", "features_at": "input", "features_from": "mix"},
}


def write_splits(wikigold, folder, most):
    text = gzip.decompress(Path(wikigold).read_bytes()).decode()
    documents = [document.strip() for document in re.split(r"-DOCSTART-.*", text) if document.strip()][:most]
    folder.mkdir(parents=True, exist_ok=True)
    for split, places in SPLITS.items():
        chosen = (document for number, document in enumerate(documents) if number % 10 in places)
        (folder / f"{split}.conll").write_text("".join(f"{document}\n\n" for document in chosen), encoding="utf-8")
    return {split: str(folder / f"{split}.conll") for split in SPLITS}


def workflow(arguments, files):
    tuning = {"kind": "finetune", "model": "step:words", "task": "tag", "crf": True, "epochs": arguments.epochs}
    tuning |= {"train": files["train"], "valid": files["valid"]}
    steps = {
        "text": {"kind": "corpus", "sources": [str(Path(source).resolve()) for source in arguments.sources]},
        "words": {"kind": "vectors", "corpus": "step:text", "type": "skip-gram"},
        "vocab": {"kind": "tokenizer", "corpus": "step:text", "type": "bpe", "size": arguments.vocabulary},
        "data": {"kind": "shards", "corpus": "step:text", "tokenizer": "step:vocab"},
        "bilm": {"kind": "pretrain", "data": "step:data", "model": arguments.model, "tokens": arguments.tokens},
    }
    for arm, options in ARMS.items():
        for seed in range(arguments.seeds):
            steps[f"{arm}_{seed}"] = {**tuning, **options, "seed": seed}
            steps[f"{arm}_{seed}_test"] = {"kind": "evaluate", "model": f"step:{arm}_{seed}", "data": files["test"]}
    return {"name": "taglm-wikigold", "steps": steps}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wikigold", help="the gzipped CoNLL file")
    parser.add_argument("sources", nargs="+", help="the general text")
    parser.add_argument("--model", default="elmo-tiny")
    parser.add_argument("--tokens", default="10M", help="for the biLM")
    parser.add_argument("--vocabulary", type=int, default=16384)
    parser.add_argument("--documents", type=int, help="use only so many of WikiGold's")
    parser.add_argument("--epochs", type=float)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--store", default="lmkiln-store")
    arguments = parser.parse_args()
    files = write_splits(arguments.wikigold, Path(arguments.store, "wikigold").resolve(), arguments.documents)
    steps = lmkiln.run(workflow(arguments, files), store=arguments.store)["steps"]
    for arm in ARMS:
        scores = [steps[f"{arm}_{seed}_test"]["metrics"]["f1"] for seed in range(arguments.seeds)]
        spread = statistics.stdev(scores) if len(scores) > 1 else 0
        print(f"{arm:<16} {statistics.fmean(scores):.3f} ± {spread:.3f}")


if __name__ == "__main__":
    main()
