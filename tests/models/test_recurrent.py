import pytest
import torch
import torch.nn.functional as F

from lmkiln.models.backbone import Tokens
from lmkiln.models.families import architecture_of
from lmkiln.models.recurrent.backbone import concat_pool
from lmkiln.models.recurrent.characters import CharacterCnn
from lmkiln.models.recurrent.lstm import Lstm, VariationalDropout
from lmkiln.models.vocabulary_head import SampledHead

ONLY_WEIGHT_DROP = {"dropout": 1} | {f"{kind}_dropout": 0 for kind in ("embedding", "input", "hidden", "output")}


def awd_lstm(**overrides):
    torch.manual_seed(0)
    return architecture_of("awd-lstm-tiny", 50, 4, {"width": 8, **overrides}).build()


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize(("cells", "projection"), [(12, None), (768, None), (12, 5)])
def test_a_layer_and_its_gradients_match_torchs(cells, projection, bf16):
    torch.manual_seed(0)
    ours, theirs = Lstm(6, cells, projection), torch.nn.LSTM(6, cells, proj_size=projection or 0)
    names = {"input_weight": "weight_ih", "hidden_weight": "weight_hh", "bias": "bias_ih", "projection": "weight_hr"}
    pairs = [(parameter, getattr(theirs, f"{names[name]}_l0")) for name, parameter in ours.named_parameters()]
    theirs.bias_hh_l0.detach().zero_()
    for own, stock in pairs:
        own.detach().copy_(stock)
    inputs, wanted = torch.randn(9, 3, 6, requires_grad=True), torch.randn(9, 3, projection or cells)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        found = torch.cat(ours(inputs.split(4))[0])
    expected = theirs(inputs)[0]
    results = [
        [outputs, *torch.autograd.grad((outputs * wanted).sum(), [inputs, *weights])]
        for outputs, weights in zip((found, expected), zip(*pairs, strict=True), strict=True)
    ]
    for own, stock in zip(*results, strict=True):
        assert (own - stock).norm() < (0.02 if bf16 else 1e-5) * stock.norm()


@pytest.mark.parametrize(("name", "size", "published"), [("awd-lstm", 10_000, 24.2e6), ("elmo", 1, 93.6e6)])
def test_base_has_the_papers_size(name, size, published):
    architecture = architecture_of(f"{name}-base", size, None, {})
    with torch.device("meta"):
        built = sum(parameter.numel() for parameter in architecture.build().parameters())
    assert built == pytest.approx(published, rel=0.002)
    assert architecture.parameters == pytest.approx(built, rel=1e-4)


@pytest.mark.parametrize("backward", [False, True])
def test_packed_sequences_are_read_as_if_alone(backward):
    model, ids = awd_lstm(backward=backward).eval(), torch.randint(50, (2, 14))
    sequences = torch.tensor([[2] * 3 + [0] * 10 + [-1], [1] * 5 + [3] * 2 + [-1] * 7])
    layers = model.layer_states(Tokens(ids, None, sequences))
    assert [states.size(-1) for states in layers] == model.config.layer_widths
    forward = awd_lstm(window=100).eval()
    for number in range(4):
        order = torch.arange((sequences == number).sum()).flip([0] if backward else [])
        alone = forward(Tokens(ids[sequences == number][order][None]))[0, order]
        torch.testing.assert_close(layers[-1][sequences == number], alone)


def test_a_carried_state_continues_the_text():
    model, ids = awd_lstm().eval(), torch.randint(50, (3, 7))
    _, state = model.read(Tokens(ids[:, :3]))
    torch.testing.assert_close(model.read(Tokens(ids[:, 3:]), state)[0][0], model(Tokens(ids))[:, 3:])


def test_a_gradient_stays_within_its_window():
    model = awd_lstm(dropout=0)
    model(Tokens(torch.arange(10)[None]))[0, 6].sum().backward()
    assert model.embedding.weight.grad.any(1).nonzero()[:, 0].tolist() == [4, 5, 6]


def test_weight_drop_varies_in_training_and_leaves_a_gradient():
    model, tokens = awd_lstm(**ONLY_WEIGHT_DROP), Tokens(torch.arange(8).view(2, 4))
    first = model(tokens)
    assert not torch.equal(first, model(tokens))
    first.sum().backward()
    assert 0.3 < model.layers[0].hidden_weight.grad.ne(0).float().mean() < 0.7
    assert torch.equal(model.eval()(tokens), model(tokens))


@pytest.mark.parametrize("bf16", [False, True])
def test_recomputing_activations_changes_no_gradient(bf16):
    model, gradients = awd_lstm(dropout=1), []
    for _ in range(2):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            states = model(Tokens(torch.arange(20).view(2, 10)))
        gradients.append(torch.autograd.grad(states.sin().sum(), list(model.parameters())))
        model.checkpoint_activations()
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("family", ["awd-lstm", "elmo"])
def test_gradients_are_finished_in_one_order_for_any_length(family, bf16):
    model, orders = architecture_of(f"{family}-tiny", 50, 16, {"width": 8, "dropout": 0}).build(), []
    head = torch.nn.Sequential(*model.sequence_head(2))
    for name, parameter in (*model.named_parameters(), *head.named_parameters()):
        parameter.register_post_accumulate_grad_hook(lambda _, name=name: orders[-1].append(name))
    for length in (3, 17, 40, 70):
        ids = torch.ones(1, length, dtype=torch.long)
        orders.append([])
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            scores = head(
                model.pooled(Tokens(ids, None, ids - 1, None, ids.expand(2, -1), torch.stack([ids] * 2, -1)), 1)
            )
        scores.sum().backward()
    assert orders[1:] == orders[:-1]


def test_dropout_masks_hold_through_a_sequence():
    dropout = VariationalDropout(0.5)
    whole = dropout(torch.ones(3, 5, 64))
    assert torch.equal(whole[:, 0], whole[:, 4]) and not torch.equal(whole[0], whole[1])
    first, second = dropout.across([torch.ones(4, 3, 64), torch.ones(2, 1, 64)])
    assert torch.equal(first[0, 0], second[1, 0]) and not first.all()
    embedded = awd_lstm(dropout=1, embedding_dropout=0.5).layer_states(Tokens(torch.arange(50).repeat(2, 1)))[0]
    assert torch.equal(embedded[0], embedded[1]) and 10 < embedded[0].any(1).sum() < 40


def test_padding_stays_out_of_concat_pooling():
    states, sequences = torch.tensor([[-3.0, -1, 0, 9]])[..., None], torch.tensor([[0, 0, -1, -1]])
    assert concat_pool(states, sequences, 1).tolist() == [[-1, -1, -2]]
    assert concat_pool(states, sequences, 1, backward=True).tolist() == [[-3, -1, -2]]


def test_the_character_filters_are_convolutions_whatever_the_padding():
    torch.manual_seed(0)
    model, spelling = CharacterCnn([2, 3, 4], 0, 5), torch.tensor([[7, 8, 9, 10]])
    embedded = model.table(torch.tensor([[257, 7, 8, 9, 10, 0, 0]])).mT
    found = [
        F.conv1d(embedded, one.weight.unflatten(1, (size, -1)).mT, one.bias)[..., :5].amax(-1)
        for size, one in enumerate(model.filters, 1)
    ]
    for padded in (spelling, F.pad(spelling, (0, 9))):
        torch.testing.assert_close(model(padded), model.projection(torch.cat(found, 1).relu()))


def test_the_sampled_softmax_estimates_the_full_one():
    torch.manual_seed(0)
    head, states, targets = SampledHead(2000, 8, 200), torch.randn(40, 8), torch.randint(2000, (40,))
    torch.nn.init.normal_(head.weight, std=0.3)
    full, sampled = F.cross_entropy(head(states), targets, reduction="sum"), head(states, targets)
    sampled.backward()
    assert head.weight.grad.any(1).sum() == 200 + len(targets.unique())
    assert sampled.item() == pytest.approx(full.item(), rel=0.01)
    assert head.eval()(states, targets).item() == pytest.approx(full.item(), rel=1e-5)
