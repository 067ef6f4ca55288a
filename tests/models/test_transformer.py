import pytest
import torch

from lmkiln.errors import InputError
from lmkiln.models.attention import KeyValues, rotary_angles
from lmkiln.models.backbone import Tokens
from lmkiln.models.dropout import Dropout
from lmkiln.models.families import FAMILIES, architecture_of, is_model_name
from lmkiln.models.transformer import Transformer
from tests.trainers.jobs import roughen

IDS = torch.arange(24).view(2, 12)


def small(family, **overrides):
    model = Transformer(architecture_of(f"{family}-tiny", 50, 16, {"width": 32, **overrides}))
    roughen(model)
    return model


@pytest.mark.parametrize(
    ("name", "vocab_size", "published"),
    [
        ("bert-base", 30522, 108_891_648),
        ("bert-large", 30522, 334_092_288),
        ("gpt1-base", 40478, 116_534_784),
        ("gpt2-base", 50257, 124_439_808),
    ],
)
def test_the_backbones_have_their_published_sizes(name, vocab_size, published):
    architecture = architecture_of(name, vocab_size, None, {})
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in Transformer(architecture).parameters()) == published
    assert architecture.parameters == pytest.approx(published, rel=0.002)


def test_gpt2_starts_with_smaller_weights_on_the_residual_path():
    model = Transformer(architecture_of("gpt2-tiny", 500, None, {}))
    spreads = [part.weight.std().item() for part in (model.embedding, model.positions, *model.blocks[0].ffn.children())]
    assert spreads == pytest.approx([0.02, 0.01, 0.02, 0.02 / 4**0.5], rel=0.05)
    assert not model.blocks[0].ffn.up.bias.any()


@pytest.mark.parametrize(("width", "heads"), [(32, 1), (96, 2), (192, 3), (200, 4), (640, 10)])
def test_heads_follow_an_overridden_width(width, heads):
    assert architecture_of("modern-gpt-base", 9, None, {"width": width}).heads == heads


@pytest.mark.parametrize(
    ("name", "advice"),
    [("gtp2-mini", "gpt2-mini"), ("Modern_BERT-mini", "modern-bert-mini"), ("my-base", r"\./my-base"), ("gpt2", "hf:")],
)
def test_a_name_that_is_nearly_a_family_gets_advice(name, advice):
    assert is_model_name(name)
    with pytest.raises(InputError, match=advice):
        architecture_of(name, 9, None, {})


@pytest.mark.parametrize("family", [name for name in FAMILIES if FAMILIES[name].architecture.kind == "transformer"])
def test_recomputing_activations_changes_no_gradient_even_with_dropout(family):
    model, gradients = small(family, dropout=0.2), []
    for _ in range(2):
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(model(Tokens(IDS)).sin().sum(), list(model.parameters())))
        model.checkpoint_activations()
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("family", ["gpt2", "modern-gpt"])
def test_the_path_for_bf16_follows_the_fused_kernel(family):
    model = small(family, heads=4, key_value_heads=2).eval()
    with torch.autocast("cpu", torch.bfloat16):
        low = model(Tokens(IDS))
    torch.testing.assert_close(low.float(), model(Tokens(IDS)), atol=0.1, rtol=0)


def test_the_cache_is_written_in_place():
    cache, parts = KeyValues(5), torch.randn(3, 2, 2, 1, 4)
    keys = [cache.extend(part, -part)[0] for part in parts]
    assert len({key.data_ptr() for key in keys}) == 1
    assert torch.equal(keys[-1], torch.cat(list(parts), 2))


def test_far_positions_are_not_rounded_in_bf16():
    with torch.autocast("cpu", torch.bfloat16):
        cosines, _ = rotary_angles(torch.arange(4096)[None], 8, 1e4)
    torch.testing.assert_close(cosines[0, :, 0, 0].bfloat16().float(), torch.arange(4096).cos(), atol=0.01, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_drops_its_share_and_keeps_the_mean(dtype):
    torch.manual_seed(0)
    dropout, ones = Dropout(0.1), torch.ones(999, 301, dtype=dtype, requires_grad=True)
    first = dropout(ones)
    assert (first == 0).float().mean().item() == pytest.approx(0.1, abs=0.002)
    assert first.float().mean().item() == pytest.approx(1, abs=0.004)
    assert torch.equal(torch.autograd.grad(first.sum(), ones)[0], first)
    assert not torch.equal(first, dropout(ones))
    assert dropout.eval()(ones) is ones
