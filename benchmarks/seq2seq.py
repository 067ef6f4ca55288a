"""Whether attention beats no attention on long inputs: English to Korean, by the source's length and over seeds.

The pairs are the captions of STS-B and KorSTS, whose rows are aligned. An input is one to four captions in a row, so
that long inputs differ from short ones in nothing but length. No held-out caption is among the training ones.

    python -m benchmarks.seq2seq ../shared/data [--seeds 3] [--examples 12000]
"""

import argparse
import gzip
import json
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import lmkiln
from lmkiln.data_pipeline.labelled.example import Example
from lmkiln.orchestration.references import locate_model
from tests.support import run_step

MODEL = "hf:sentence-transformers/all-MiniLM-L6-v2"
LENGTHS = (1, 2, 3, 4)


def captions(data, split):
    english, korean = (
        [line.split("\t") for line in gzip.decompress(file.read_bytes()).decode().rstrip("\n").split("\n")]
        for file in (data / name / f"sts-{split}.tsv.gz" for name in ("stsb", "korsts"))
    )
    pairs = {}
    for source, target in zip(english, korean[1:], strict=True):
        if source[0] == "main-captions":
            assert source[1:4] == target[1:4], "the files are not aligned"
            pairs |= {source[column].strip(): target[column].strip() for column in (5, 6)}
    return pairs


def draw(pairs, length, count, rng):
    sources = list(pairs)
    chosen = (rng.sample(sources, length) for _ in range(count))
    return [Example((" ".join(some),), " ".join(map(pairs.get, some))) for some in chosen]


def write(file, examples):
    file.write_text("".join(json.dumps({"source": e.texts[0], "target": e.label}) + "\n" for e in examples))
    return str(file)


def spread(values):
    return f"{fmean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--examples", type=int, default=12_000, help="to train on, for one epoch")
    parser.add_argument("--tests", type=int, default=200, help="of each length")
    arguments, rng = parser.parse_args(), random.Random(0)
    known = captions(arguments.data, "train")
    unseen = {source: target for source, target in captions(arguments.data, "dev").items() if source not in known}
    train = [example for n in LENGTHS for example in draw(known, n, arguments.examples // len(LENGTHS), rng)]
    tests = {n: draw(unseen, n, arguments.tests, rng) for n in LENGTHS}
    scores = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        options = {"task": "seq2seq", "model": locate_model(arguments.model), "epochs": 1, "batch_size": 16}
        options |= {"train": write(Path(name, "train.jsonl"), train)}
        options |= {"valid": write(Path(name, "valid.jsonl"), tests[1][:16])}  # scored once, so it selects nothing
        for seed in range(arguments.seeds):
            for attention in (True, False):
                folder = Path(name, f"{seed}-{attention}")
                model = lmkiln.load(run_step(folder, "finetune", seed=seed, attention=attention, **options)[0])
                for length, examples in tests.items():
                    scores[length, attention].append(model.task.score(examples, model.answers(examples)))
    print(
        "| Captions | Source words | chrF, attention | chrF, none | BLEU, attention | BLEU, none |\n" + "|---" * 6 + "|"
    )
    for length, examples in tests.items():
        words = fmean(len(example.texts[0].split()) for example in examples)
        cells = [spread([s[metric] for s in scores[length, on]]) for metric in ("chrf", "bleu") for on in (True, False)]
        print(f"| {length} | {words:.0f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
