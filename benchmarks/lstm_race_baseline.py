"""fastai's lane of `benchmarks.lstm_race`. With no tokens to train on, it compares logits instead."""

import json
import sys
import time

import torch
import torch.nn.functional as F
from fastai.text.all import AWD_LSTM, DataLoaders, L, LMDataLoader, awd_lstm_lm_config, language_model_learner
from fastai.text.models.core import get_language_model

from lmkiln.data_pipeline.shards.lanes import WINDOWS_IN_A_ROW
from lmkiln.data_pipeline.shards.reader import ShardSet
from lmkiln.data_pipeline.shards.sampling import HeldOutWindows, ShuffledWindows
from lmkiln.models.backbone import Tokens
from lmkiln.models.families import architecture_of
from lmkiln.storage import Location
from lmkiln.trainers.pretrain.step import Pretrain

DROP_MULT = 0.3  # its default of 1 is for many passes, and would slow it down here


def config_of(architecture):
    shape = {"emb_sz": architecture.width, "n_hid": architecture.hidden, "n_layers": architecture.layers}
    return {**awd_lstm_lm_config, **shape, "pad_token": 0}


@torch.no_grad()
def logit_difference(architecture, ids):
    """Over several windows, so that the carried state counts too."""
    ours = architecture.build().eval()
    head = ours.language_head()[1]
    for parameter in (*ours.parameters(), head.bias):
        parameter.add_(0.02 * torch.randn_like(parameter))
    ours.embedding.weight.mul_(10)
    theirs = get_language_model(AWD_LSTM, architecture.vocab_size, config_of(architecture)).eval()
    theirs[0].encoder.weight.copy_(ours.embedding.weight)
    theirs[1].decoder.bias.copy_(head.bias)
    for layer, rnn in zip(ours.layers, theirs[0].rnns, strict=True):
        rnn.weight_hh_l0_raw.copy_(layer.hidden_weight)
        rnn.module.weight_ih_l0.copy_(layer.input_weight)
        rnn.module.bias_ih_l0.copy_(layer.bias)
        rnn.module.bias_hh_l0.zero_()
    return (head(ours(Tokens(ids))) - theirs(ids)[0]).abs().max().item()


@torch.no_grad()
def held_out_loss(model, windows):
    tokens, counted = map(torch.from_numpy, windows.read(range(len(windows))))
    total = 0.0
    for rows, real in zip(tokens.split(32), counted.split(32), strict=True):
        model.eval().reset()
        for inputs, targets, kept in zip(*(t.split(64, 1) for t in (rows[:, :-1], rows[:, 1:], real)), strict=True):
            total += F.cross_entropy(model(inputs)[0][kept].float(), targets[kept], reduction="sum").item()
    return total / counted.sum().item()


def use_bf16(model):
    """What fastai's `to_bf16` does on a GPU."""
    forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
    model.forward = lambda ids: tuple(part.float() for part in forward(ids))


def train(data, model, tokens, rate=0.0, bf16=False):
    torch.manual_seed(0)
    shards = ShardSet(Location(data))
    architecture = architecture_of(model, shards.vocabulary.size, None, {})
    window, stretch = architecture.window, architecture.window * WINDOWS_IN_A_ROW
    if not tokens:
        ids = torch.from_numpy(shards.valid.read([0, 1000], 3 * window))
        return {"logit_difference": logit_difference(architecture, ids)}
    texts = ShuffledWindows(shards.train, 8 * stretch, 0).read(range(-(-tokens // (8 * stretch))))[0]
    shape = {"bs": architecture.usual_batch_tokens // window, "seq_len": window}
    loaders = DataLoaders(*(LMDataLoader(L(list(torch.from_numpy(part))), **shape) for part in (texts, texts[:1])))
    loaders.vocab = [str(token) for token in range(architecture.vocab_size)]
    learner = language_model_learner(loaders, AWD_LSTM, config_of(architecture), DROP_MULT, pretrained=False)
    if bf16:
        use_bf16(learner.model)
    start = time.perf_counter()
    with learner.no_bar(), learner.no_logging():
        learner.fit_one_cycle(1, rate)
    speed = texts.size / (time.perf_counter() - start)
    windows = HeldOutWindows(shards.valid, stretch, Pretrain.model_fields["valid_tokens"].default)
    return {"valid_loss": held_out_loss(learner.model, windows), "tokens_per_second": speed}


if __name__ == "__main__":
    print(json.dumps(train(**json.loads(sys.argv[1]))))
