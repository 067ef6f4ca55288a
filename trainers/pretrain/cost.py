"""What a whole pretraining run will cost, from a probe of its parts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from lmkiln.models.architecture import TransformerConfig
from lmkiln.models.families import uses_adamw
from lmkiln.step import Estimate, Metrics, Placement
from lmkiln.trainers.estimates import (
    PROCESS_BYTES,
    ProbedEstimate,
    can_probe,
    device_of,
    estimate_training,
    room_of,
    start_up_seconds,
)
from lmkiln.trainers.hardware import Settings, matmul_flops, resolve_settings
from lmkiln.trainers.memory import Arrangement, arrange, fitting_stages, state_bytes
from lmkiln.trainers.pretrain.budget import Budget
from lmkiln.trainers.probe import Probe, Speeds

if TYPE_CHECKING:
    from lmkiln.trainers.pretrain.step import Pretrain

# Fitted to real runs on a CPU; `python -m benchmarks.estimates` compares the result with new ones.
_IN_THE_LOOP = 1.1  # an update against its parts alone, whose memory stays in the processor's cache
_SECONDS_AROUND_AN_UPDATE = 0.003
_COMPILE_SECONDS = 25
_COMPILED_SHARE = 0.75  # of a block's time
_COUNTED_TOKENS = 2**24
_SECONDS_TO_COUNT = 1e-7  # for each token
_SECONDS_TO_FACTORISE = 1e-9  # for each token and unit of width
_FIT_STEPS, _FIT_ROWS = 60, 400
_WRITTEN_BYTES_PER_SECOND = 5e8
_KEPT_CHECKPOINTS = 3
_ONE_LAYER = {"layers": 1, "vocab_size": 1, "max_length": 1}


@dataclass(frozen=True)
class PretrainingCost:
    options: "Pretrain"
    placement: Placement
    family: str
    architecture: TransformerConfig
    budget: Budget
    facts: Mapping[str, float]
    """The known or expected metrics of the shards."""

    def estimate(self, expected: Metrics, remark: str) -> Estimate:
        """Refuses a model that cannot fit."""
        fitting_stages(self.options, self.architecture.parameters, room_of(self.placement))
        return ProbedEstimate(self._costs, self._disk, expected, remark)

    def _costs(self) -> tuple[float, float]:
        if can_probe(self.placement):
            return self._seconds(), self._memory()
        seconds, memory = estimate_training(self.options, self.placement, self.architecture.parameters, self._flops)
        return 60 * self.options.minutes if self.options.minutes else seconds, memory

    @property
    def _flops(self) -> float:
        return self.budget.steps * self.budget.batch_tokens * self.budget.flops_per_token

    @property
    def _predicted_share(self) -> float:
        return 1 if self.architecture.causal else self.options.mask_rate

    @property
    def _muon_parameters(self) -> int:
        return 0 if uses_adamw(self.family) else self.architecture.block_parameters

    @property
    def _checkpoint_bytes(self) -> float:
        return 12 * self.architecture.parameters - 4 * self._muon_parameters

    @property
    def _disk(self) -> float:
        return 4 * self.architecture.parameters + _KEPT_CHECKPOINTS * self._checkpoint_bytes

    @cached_property
    def _arrangement(self) -> Arrangement:
        return arrange(self.options, self.architecture, self.budget.length, room_of(self.placement))

    @property
    def _rows(self) -> int:
        return min(self._arrangement.micro_batch_size, -(-self.budget.batch_size // self.placement.workers))

    @cached_property
    def _settings(self) -> Settings:
        """For the precision and compiling. One layer is asked about, since this process is not all the workers."""
        device, minutes = device_of(self.placement), self.options.minutes
        flops = 60 * minutes * matmul_flops(device, "fp32") if minutes else self._flops / self.placement.workers
        options = self.options.model_copy(update={"zero": self._arrangement.zero})
        return resolve_settings(options, device, self.architecture.model_copy(update=_ONE_LAYER), 1, flops)

    @cached_property
    def _speeds(self) -> Speeds:
        device, precision = self._settings.device, self._settings.precision
        return Probe(
            self.architecture, self._rows, self.budget.length, self._predicted_share, device, precision
        ).speeds()

    def _memory(self) -> float:
        chosen, workers = self._arrangement, self.placement.workers
        layers = 1 if chosen.activation_checkpointing else self.architecture.layers
        activations = self._speeds.activation_bytes * self._rows * self.budget.length * (layers + 1)
        state = state_bytes(self.architecture.parameters, chosen.zero, workers, self.options.offload)
        return workers * (PROCESS_BYTES + state + activations)

    def _seconds(self) -> float:
        options, budget, speeds, architecture = self.options, self.budget, self._speeds, self.architecture
        # Workers on one machine's CPUs share the processor that the probe had to itself.
        sharing = self.placement.workers if self.placement.gpu or self.placement.remote else 1
        compiled = self._settings.compile
        blocks = speeds.block * architecture.layers
        trained = blocks * (4 / 3 if self._arrangement.activation_checkpointing else 1)
        token = trained * (_COMPILED_SHARE if compiled else 1) + speeds.output * self._predicted_share
        optimizer = speeds.adamw * (architecture.parameters - self._muon_parameters)
        optimizer += speeds.muon * architecture.layers * bool(self._muon_parameters)
        optimizer *= (1 if self._arrangement.zero else self.placement.workers) / sharing
        update = _IN_THE_LOOP * (token * budget.batch_tokens / sharing + optimizer) + _SECONDS_AROUND_AN_UPDATE
        training = 60 * options.minutes + 2 + 2 * update if options.minutes else budget.steps * update
        scored = min(options.valid_tokens, self.facts.get("valid_tokens", self.facts.get("train_tokens", 0) / 100))
        passes = max(1, min(20, int(0.09 * training / update * budget.batch_tokens / max(1, scored))))
        validation = passes * scored * (blocks + speeds.output * min(1, self._predicted_share)) / 3 / sharing
        saving = (passes + 1) * self._checkpoint_bytes / _WRITTEN_BYTES_PER_SECOND
        before = start_up_seconds(self.placement) + self._head_start_seconds() + _COMPILE_SECONDS * compiled
        return before + training + validation + saving

    def _head_start_seconds(self) -> float:
        architecture, speeds = self.architecture, self._speeds
        if self.options.continues or uses_adamw(self.family) or architecture.tied:
            return 0
        tokens = min(self.facts.get("train_tokens", 0), _COUNTED_TOKENS)
        counting = tokens * (_SECONDS_TO_COUNT + _SECONDS_TO_FACTORISE * architecture.width)
        tables = 2 * architecture.vocab_size * architecture.width
        return counting + architecture.causal * _FIT_STEPS * (_FIT_ROWS * speeds.output + tables * speeds.adamw)
