"""Which steps start side by side."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmkiln.orchestration.cluster.room import MOST_AT_ONCE, Claim, admit

CPUS, GPUS = [{"CPU": 16, "memory": 10}], [{"CPU": 32, "GPU": 4}]


def trainers(count, workers=1, **options):
    return [Claim(str(number), workers, **options) for number in range(count)]


@pytest.mark.parametrize(
    ("nodes", "running", "ready", "cpus"),
    [
        (CPUS, [], trainers(2), [8, 8]),
        (CPUS, [], trainers(99), [1] * MOST_AT_ONCE),
        (CPUS, [], trainers(9, memory=4), [8, 8]),
        (CPUS, [], [Claim("corpus", 2, cpus=1), *trainers(1)], [1, 5]),
        (CPUS, trainers(1, cpus=8), trainers(1), [8]),
        (CPUS, trainers(1, cpus=16), trainers(1), []),
        ([{"CPU": 3}, {"CPU": 3}], [], trainers(3), [1, 1, 1]),
        (GPUS, [], trainers(9, gpu=True), [8] * 4),
        (GPUS, [], trainers(2, 4, gpu=True), [8]),
    ],
)
def test_steps_share_what_there_is(nodes, running, ready, cpus):
    assert [claim.cpus for claim in admit(nodes, running, ready)] == cpus


def test_the_driver_works_on_one_step_at_a_time():
    assert [claim.name for claim in admit(CPUS, [], [*trainers(2, 0), Claim("base", 1)])] == ["0", "base"]


def test_a_step_that_runs_alone_goes_first_or_waits_for_the_others():
    ready = [*trainers(2), alone := Claim("vocab", 0, alone=True)]
    assert admit(CPUS, [], ready) == [alone]
    assert admit(CPUS, trainers(1, cpus=1), [alone]) == []


@given(
    nodes=st.lists(st.fixed_dictionaries({"CPU": st.integers(0, 9), "GPU": st.integers(0, 2)}), min_size=1, max_size=3),
    wishes=st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.sampled_from([1, None])), max_size=12),
    order=st.randoms(use_true_random=False),
)
def test_every_step_gets_its_turn_and_several_never_take_more_than_there_is(nodes, wishes, order):
    ready, running = [Claim(str(number), *wish) for number, wish in enumerate(wishes)], []
    while ready:
        running += admit(nodes, running, ready)
        ready = [claim for claim in ready if claim.name not in {started.name for started in running}]
        if len(running) > 1:
            assert sum(claim.workers * claim.cpus for claim in running) <= sum(node["CPU"] for node in nodes)
            assert sum(claim.workers * claim.gpu for claim in running) <= sum(node["GPU"] for node in nodes)
        running.pop(order.randrange(len(running)))
