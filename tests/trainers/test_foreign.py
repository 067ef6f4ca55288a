"""Folders that `transformers` wrote."""

import json
import shutil

import pytest
import safetensors.torch
import torch
import transformers

import lmkiln
from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary
from lmkiln.errors import InputError
from lmkiln.storage import Location
from lmkiln.trainers.distributed import join_group
from lmkiln.trainers.pretrain.job import pretraining_job
from lmkiln.trainers.pretrain.step import Pretrain
from tests.support import run_step
from tests.trainers.families import logit_gap, stock
from tests.trainers.jobs import roughen

SHAPE = {"hidden_size": 24, "num_attention_heads": 4, "num_hidden_layers": 4, "max_position_embeddings": 36}
FFN = {"intermediate_size": 44}
CLASSES = {
    "BertForPreTraining": FFN,
    "BertForMaskedLM": {**FFN, "tie_word_embeddings": False, "hidden_act": "gelu_new"},
    "RobertaForMaskedLM": {**FFN, "type_vocab_size": 1},
    "XLMRobertaForMaskedLM": FFN,
    "DistilBertForMaskedLM": {"hidden_dim": 44},
    "GPT2LMHeadModel": {"n_inner": 44},
    "OpenAIGPTLMHeadModel": {},
    "ModernBertForMaskedLM": {**FFN, "local_attention": 6, "pad_token_id": 0},
    "Qwen3ForCausalLM": {**FFN, "num_key_value_heads": 2, "head_dim": 10, "rope_parameters": {"rope_theta": 50.0}},
}
IDS = torch.randint(5, 300, (2, 30), generator=torch.Generator().manual_seed(0))
BATCH = {"input_ids": IDS, "attention_mask": (torch.arange(30) < torch.tensor([[30], [11]])).long()}


def saved(shards, folder, name, shard_size="1GB", **options):
    kind, size = getattr(transformers, name), Vocabulary.load(Location.of(shards)).size
    model = kind(kind.config_class(vocab_size=size + 3, **SHAPE, **CLASSES.get(name, FFN), **options)).eval()
    roughen(model)
    model.save_pretrained(folder, max_shard_size=shard_size)
    shutil.copy(shards / "tokenizer.json", folder)
    return model


@pytest.mark.parametrize("name", CLASSES)
def test_an_imported_model_computes_the_same_and_exports_again(shards, name, tmp_path):
    theirs = saved(shards, tmp_path / "model", name, shard_size="40KB")
    assert (tmp_path / "model" / "model.safetensors.index.json").exists()
    model = lmkiln.load(tmp_path / "model")
    assert logit_gap(model, theirs, BATCH) < 1e-4
    folder, _ = run_step(tmp_path, "export", model=tmp_path / "model", next_sentence=name == "BertForPreTraining")
    assert logit_gap(model, stock(folder, name)[0], BATCH) < 1e-4


def test_a_bare_encoder_with_old_names_embeds_and_can_be_trained(shards, labelled, tmp_path):
    theirs, file = saved(shards, tmp_path / "model", "BertModel"), tmp_path / "model" / "model.safetensors"
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor.clone()
        for name, tensor in safetensors.torch.load_file(file).items()
    }
    safetensors.torch.save_file(renamed, file)
    model = lmkiln.load(file.parent)
    special, [ids] = model.module.vocabulary.special, model.module.vocabulary.encode(["goats graze"])
    expected = theirs(torch.tensor([[special["start"], *ids, special["end"]]]))[0][0].mean(0)
    assert model.embed("goats graze") == pytest.approx(expected.tolist(), abs=1e-5)
    with pytest.raises(InputError, match="fine-tune it"):
        model.predict("goats [MASK]")
    run_step(tmp_path / "more", "pretrain", data=shards, model=file.parent, steps=1, valid_tokens=64)
    tuned, _ = run_step(
        tmp_path / "tuned", "finetune", model=file.parent, task="classify", epochs=0.1, learning_rate=1e-9, **labelled
    )
    torch.testing.assert_close(lmkiln.load(tuned).module.pooler.dense.weight, theirs.pooler.dense.weight)


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("BertForMaskedLM", "position_embedding_type", "relative_key"),
        ("BertForMaskedLM", "hidden_act", "mish"),
        ("BertForMaskedLM", "model_type", "t5"),
        ("GPT2LMHeadModel", "scale_attn_by_inverse_layer_idx", True),
        ("Qwen3ForCausalLM", "rope_parameters", {"rope_type": "yarn", "factor": 4}),
        ("Qwen3ForCausalLM", "quantization_config", {"quant_method": "fp8"}),
        ("ModernBertForMaskedLM", "classifier_activation", "silu"),
    ],
)
def test_a_field_that_would_compute_differently_is_refused_by_name(shards, name, field, value, tmp_path):
    saved(shards, tmp_path, name)
    file = tmp_path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {field: value}))
    with pytest.raises(InputError, match=f"config.json: {field} is"):
        lmkiln.load(tmp_path)


def test_missing_and_pickled_weights_are_refused(shards, tmp_path):
    saved(shards, tmp_path, "GPT2LMHeadModel")
    file = tmp_path / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(file).items() if "ln_f" not in name}
    safetensors.torch.save_file(tensors, file)
    with pytest.raises(InputError, match=r"have no backbone\.norm\.weight"):
        lmkiln.load(tmp_path)
    file.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickled weights are not read"):
        lmkiln.load(tmp_path)


def test_added_tokens_start_from_the_mean_of_their_pieces(shards, tmp_path):
    theirs = saved(shards, tmp_path / "model", "BertForMaskedLM")
    (text := tmp_path / "text.txt").write_text("".join(f"quokkas nibble eucalyptus {n}\n" for n in range(200)))
    corpus, _ = run_step(tmp_path / "corpus", "corpus", sources=[text], dedup=False)
    tokenizer, _ = run_step(tmp_path / "extend", "extend", tokenizer=tmp_path / "model", corpus=corpus, add=40)
    data, _ = run_step(tmp_path / "shards", "shards", corpus=corpus, tokenizer=tokenizer)
    step = Pretrain.parse({"data": str(data), "model": str(tmp_path / "model")})
    job = pretraining_job(step, join_group(gpu=False))
    old = Vocabulary.load(Location.of(shards))
    [[token]], [pieces] = job.model.vocabulary.encode([" nibble"]), old.encode([" nibble"])
    decoder = theirs.cls.predictions.decoder
    for ours, before in [
        (job.model.backbone.embedding.weight, theirs.get_input_embeddings().weight),
        (job.model.head.weight, decoder.weight),
        (job.model.head.bias, decoder.bias),
    ]:
        assert torch.equal(ours[: old.size], before[: old.size])
        torch.testing.assert_close(ours[token], before[pieces].mean(0))
    assert job.steps <= 2  # one pass over this little text
    assert {group.algorithm for group in job.groups} == {"adamw"}

    other, _ = run_step(tmp_path / "other", "tokenizer", corpus=corpus, size=400)
    data, _ = run_step(tmp_path / "mismatched", "shards", corpus=corpus, tokenizer=other)
    with pytest.raises(InputError, match="another tokenizer"):
        step.model_copy(update={"data": str(data)}).check(set())
    with pytest.raises(InputError, match="more than the 36 positions"):
        step.model_copy(update={"seq_len": 64}).check({"data"})
