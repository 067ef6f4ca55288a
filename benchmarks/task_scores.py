"""Scores that need no peer: a full-size BERT on TREC-6, and every task in Korean. Unnamed options have their defaults.

python -m benchmarks.task_scores ../shared/data [--sets trec nsmc]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.finetuning import SETS, finetune, located

KOREAN = {"model": "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "epochs": 1}
# On so few examples that sentence encoder stays at chance on inference.
KOREAN_PAIRS = {"model": "hf:distilbert/distilbert-base-multilingual-cased", "epochs": 1, "learning_rate": 5e-5}
RUNS = {
    "trec": {**SETS["trec"], "model": "hf:google-bert/bert-base-uncased", "epochs": 3, "valid_every": 3},
    "nsmc": {
        **KOREAN,
        "task": "classify",
        "train": "nsmc/ratings_sample_train.txt.gz",
        "valid": "nsmc/ratings_sample_dev.txt.gz",
        "max_examples": 2000,
    },
    "ynat": {**KOREAN, "task": "classify", "train": "klue-ynat/train_data.csv.gz", "max_examples": 3000},
    "korsts": {
        **KOREAN,
        "task": "regress",
        "train": "korsts/sts-train.tsv.gz",
        "valid": "korsts/sts-dev.tsv.gz",
        "max_examples": 1500,
    },
    "klue-nli": {**KOREAN_PAIRS, "task": "classify", "train": "klue/klue-nli-v1.1_dev.json.gz", "epochs": 2},
    "klue-ner": {**KOREAN, "task": "tag", "train": "klue/klue-ner-v1.1_dev.tsv.gz", "batch_size": 16},
    "korquad": {
        **KOREAN_PAIRS,
        "task": "qa",
        "train": "korquad/KorQuAD_v1.0_dev.json.gz",
        "max_examples": 2000,
        "batch_size": 8,
    },
}
SHOWN = ("accuracy", "majority_accuracy", "pearson", "f1", "exact_match", "train_examples", "valid_examples")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--store", help="Keeps the models and their reports. By default a temporary folder.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.sets:
            result = finetune(located(RUNS[name], arguments.data), arguments.store or folder)
            print(name, {metric: round(result[metric], 3) for metric in SHOWN if metric in result}, flush=True)


if __name__ == "__main__":
    main()
