"""Builds, checks and times the step under given settings. All hosts make the same calls, with one result."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from bert_jax.commands.bench.changes import Changes
from bert_jax.config import Config, Teacher, load_config
from bert_jax.config.stages import Stage, stages
from bert_jax.distributed import hosts
from bert_jax.distributed.host_memory import host_memory_bytes
from bert_jax.distributed.out_of_memory import is_out_of_memory, out_of_memory
from bert_jax.distributed.tpu_flags import flags_for
from bert_jax.errors import InputError, ResumableError
from bert_jax.model.kernel_check import check_kernel, in_one_line
from bert_jax.model.weights import Params
from bert_jax.runs.train import build_train_step
from bert_jax.sizing.layout import Layout
from bert_jax.sizing.memory import MemoryModel
from bert_jax.sizing.workload import workload
from bert_jax.training.layout import check_memory, layout_for
from bert_jax.training.step import State, TrainStep
from bert_jax.training.timing import time_steps

T = TypeVar("T")

_ROUND_SECONDS = 2.0
_SMALLER_STEP = "Lower data.seq_len, or raise mesh.fsdp."
_PEER_SECONDS = 600  # After a failure here, for the other hosts to come to the same point.


class UnusableError(InputError):
    """These settings do not divide the batch or the devices, do not fit, or do not compile."""


class Shape(NamedTuple):
    seq_len: int
    batch_size: int


@dataclass(frozen=True)
class Program:
    """The step of one shape. Settings that come to the same program are compiled and timed once."""

    shape: Shape
    choices: tuple[Any, ...]
    changes: Changes = field(compare=False)


@dataclass(frozen=True)
class Variant:
    changes: Changes
    config: Config
    layout: Layout
    programs: dict[Shape, Program]


class Stopwatch:
    def __init__(
        self, config: Config, teacher: Teacher | None, devices: Sequence[Any], document_tokens: float
    ) -> None:
        self.config, self.platform = config, devices[0].platform
        self._teacher, self._devices, self._document_tokens = teacher, devices, document_tokens
        self._compiled: dict[Program, tuple[TrainStep, Stage, int]] = {}
        self._checked: set[tuple[Any, ...]] = set()
        self.steps: Counter[Shape] = Counter()  # That the run takes in each shape.
        for stage in stages(config):
            self.steps[_shape(stage)] += stage.stop - stage.start

    def variant(self, changes: Changes) -> Variant:
        """Compiles nothing. Refuses what `pretrain` would."""
        return _on_all_hosts(partial(self._variant, changes))

    def compile(self, program: Program) -> None:
        if program in self._compiled:
            return
        train_step, layout = self._build(program.changes)
        stage, microbatches = next(x for x in layout.microbatches.items() if _shape(x[0]) == program.shape)
        # At the first step, the loss and the gradient's norms hardly depend on what attention computes.
        if (attention := (stage.seq_len, *program.choices[:2])) not in self._checked:
            _on_all_hosts(
                partial(check_kernel, self.config.model, stage.seq_len, train_step.loss_def.compute)
            )
            self._checked.add(attention)
        _on_all_hosts(partial(train_step.compiled, stage.batch_size, stage.seq_len, microbatches))
        self._compiled[program] = train_step, stage, microbatches

    def time(self, program: Program) -> tuple[float, dict[str, Any]]:
        """One round of steps of a compiled program, as `time_steps` gives it, with `moments`."""
        arguments = *self._compiled[program], _ROUND_SECONDS, self._document_tokens, _describe
        return _on_all_hosts(partial(time_steps, *arguments))

    def keep_only(self, programs: Collection[Program]) -> None:
        """A loaded program holds device memory."""
        self._compiled = {program: x for program, x in self._compiled.items() if program in programs}

    def _build(self, changes: Changes) -> tuple[TrainStep, Layout]:
        config = load_config(self.config, changes)
        layout = layout_for(config, self._devices, self._teacher)
        return build_train_step(config, layout, self._devices, teacher=self._teacher), layout

    def _variant(self, changes: Changes) -> Variant:
        check_memory(config := load_config(self.config, changes), self._devices, self._teacher)
        train_step, layout = self._build(changes)
        if changes and self.platform == "cpu":
            self._check_host_memory(config, layout)
        speed, programs = config.speed, {}
        flags = speed.compiler_flags and bool(flags_for(self._devices))
        for stage, microbatches in layout.microbatches.items():
            backend = train_step.loss_def.compute.attention_backend(config.model, stage.seq_len)
            has_block = backend.name in ("fused", "blockwise")
            block = min(speed.attention_block, max(stage.seq_len, 128)) if has_block else None
            choices = backend.name, block, speed.remat, speed.scan_layers, flags, microbatches, str(layout)
            programs[_shape(stage)] = Program(_shape(stage), choices, changes)
        return Variant(changes, config, layout, programs)

    def _check_host_memory(self, config: Config, layout: Layout) -> None:
        """An accelerator refuses what does not fit, but the system would kill this process."""
        memory = MemoryModel(config, workload(config, self._teacher), layout.fsdp, layout.tensor, "cpu")
        for stage, count in layout.microbatches.items():
            peak = memory.peak(stage.seq_len, stage.batch_size // layout.row_shards // count, count)
            if peak * len(self._devices) / jax.process_count() > host_memory_bytes():
                raise InputError("The step would not fit in this machine's memory.")


def _shape(stage: Stage) -> Shape:
    return Shape(stage.seq_len, stage.batch_size)


def _describe(state: State) -> dict[str, Any]:
    """After one step, the optimizer's first moments are in proportion to each weight's gradient."""
    return {"moments": np.asarray(_norms(state["optimizer"]))}


@jax.jit
def _norms(arrays: Params) -> jax.Array:
    moments = (x for x in jax.tree.leaves(arrays) if x.ndim)  # The others are counts and constants.
    return jnp.stack([jnp.sqrt(jnp.square(x.astype(jnp.float32)).sum()) for x in moments])


def _on_all_hosts(function: Callable[[], T]) -> T:
    """If it fails on one host, the settings are unusable on all."""
    try:
        result = function()
    except ResumableError:
        raise
    except Exception as error:  # Pallas and the compilers raise errors of many classes.
        cause = out_of_memory(error, "The step", _SMALLER_STEP) if is_out_of_memory(error) else error
        # Hosts that wait for this one inside a collective would never answer.
        with hosts.deadline(_PEER_SECONDS, partial(hosts.abort, error)):
            reasons = hosts.exchange(str(cause) if isinstance(cause, InputError) else in_one_line(cause))
        raise UnusableError(next(filter(None, reasons))) from cause
    if reason := next(filter(None, hosts.exchange(None)), None):
        raise UnusableError(reason)
    return result
