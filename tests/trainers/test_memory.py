"""Choosing the ZeRO stage and the micro-batch, and the settings that save memory."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmkiln.errors import InputError
from lmkiln.models.architecture import SIZES
from lmkiln.models.families import architecture_of
from lmkiln.step import Placement
from lmkiln.trainers.estimates import describe_arrangement
from lmkiln.trainers.memory import Arrangement, Room, arrange, state_bytes
from lmkiln.trainers.options import TrainingStep
from lmkiln.trainers.pretrain.step import Pretrain
from tests.trainers import test_stepper
from tests.trainers.jobs import small_job


def arranged(size, workers, gigabytes, **options):
    architecture = architecture_of(f"modern-gpt-{size}", 32768, 1024, {})
    return arrange(TrainingStep.parse(options), architecture, 1024, Room(workers, True, gigabytes * 1e9))


def test_the_lowest_stage_that_fits_is_chosen():
    assert arranged("base", 8, 80) == Arrangement(0, 64, False)
    assert [arranged("xl", 8, gigabytes).zero for gigabytes in (80, 64, 60, 54)] == [0, 1, 2, 3]
    assert arranged("xl", 8, 40).activation_checkpointing


def test_what_the_user_gives_is_kept():
    assert arranged("base", 8, 80, zero=3, micro_batch_size=500, activation_checkpointing=False) == Arrangement(
        3, 500, False
    )
    assert arranged("xl", 8, 16, compile=True).zero == 2
    assert arranged("base", 1, 80, offload=True).zero == 1


def test_a_model_that_cannot_fit_is_refused_with_a_remedy_that_works():
    with pytest.raises(InputError, match=r"needs about 20\.\d GB on each worker, which has 16.0 GB; try offload: true"):
        arranged("xl", 1, 16)
    assert arranged("xl", 1, 16, offload=True).micro_batch_size >= 1


@given(st.sampled_from(list(SIZES)), st.integers(1, 64), st.integers(24, 200))
def test_the_choice_leaves_room(size, workers, gigabytes):
    chosen, model = arranged(size, workers, gigabytes), architecture_of(f"modern-gpt-{size}", 32768, 1024, {})
    kept_bytes = 4 if chosen.activation_checkpointing else 80
    activations = chosen.micro_batch_size * 1024 * model.layers * model.width * kept_bytes
    assert state_bytes(model.parameters, chosen.zero, workers, False) + activations < gigabytes * 1e9
    assert workers > 1 or chosen.zero == 0


def test_a_huge_model_is_refused_when_it_is_placed(shards):
    step = Pretrain.parse({"data": str(shards), "model": "modern-gpt-xl", "architecture": {"layers": 10**5}})
    with pytest.raises(InputError, match="or a smaller model"):
        step.place(SimpleNamespace(cpus=2, gpus=0), dict)
    assert step.place(SimpleNamespace(cpus=2, gpus=0, remote=True), dict).remote


def test_the_plan_describes_what_a_run_chooses(shards):
    job = small_job(shards)
    remark = describe_arrangement(TrainingStep(), Placement(), job.blueprint.architecture, 16)
    assert remark == f"ZeRO {job.settings.zero}, micro-batch up to {job.settings.micro_batch_size}"


@pytest.mark.parametrize("options", [{"offload": True, "zero": 0}, {"workers": 2, "min_workers": 3}, {"offload": True}])
def test_options_that_disagree_are_refused(options):
    with pytest.raises(InputError, match=r"offload|min_workers"):
        TrainingStep.parse(options).place(SimpleNamespace(cpus=2, gpus=0), dict)


def frugal_updates(shards, family, **settings):
    def frugal_job(*arguments, **options):
        job = small_job(*arguments, **options)
        return replace(job, settings=replace(job.settings, **settings))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(test_stepper, "small_job", frugal_job)
        return test_stepper.updates(shards, family, micro_batch_size=2)


@pytest.mark.parametrize("family", ["modern-gpt", "modern-bert"])
@pytest.mark.parametrize(("zero", "offload"), [(0, False), (3, False), (1, True), (2, True), (3, True)])
def test_offload_and_activation_checkpointing_match_plain_torch(shards, two_ranks, family, zero, offload):
    found = two_ranks(frugal_updates, shards, family, zero=zero, offload=offload, activation_checkpointing=True)
    test_stepper.assert_same(found, test_stepper.plain_torch_updates(shards, family))


def test_attention_that_no_kernel_fuses_counts_on_cpus():
    architecture, options = architecture_of("gpt2-tiny", 2000, 2**16, {}), TrainingStep.parse({})
    assert arrange(options, architecture, 2**16, Room(1, True, 16e9)).micro_batch_size == 1
    with pytest.raises(InputError, match="a shorter seq_len"):
        arrange(options, architecture, 2**16, Room(1, False, 16e9))
