"""The training loop. The host stays one step ahead of the devices, and reads each step's metrics late."""

import enum
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import jax
import numpy as np
from numpy.typing import NDArray

from bert_jax.checkpoint import CheckpointWriter
from bert_jax.config.cycles import decay_start
from bert_jax.config.stages import Stage
from bert_jax.distributed.cpu import release_freed_memory
from bert_jax.distributed.hosts import is_leader
from bert_jax.distributed.out_of_memory import explain_out_of_memory
from bert_jax.distributed.sharding import place
from bert_jax.model.weights import Params
from bert_jax.sizing.layout import Layout
from bert_jax.training.layout import smaller_scoring, smaller_step
from bert_jax.training.monitor import Monitor
from bert_jax.training.profiler import Profiler
from bert_jax.training.signals import Watchdog, stop_requests
from bert_jax.training.step import State, TrainStep


class Source(Protocol):
    def __call__(self, stage: Stage, start: int, rows: NDArray[np.int64]) -> Iterator[Any]:
        """These rows of each batch, from step `start` to the end of the stage."""


class Score(Protocol):
    def __call__(self, params: Params, step: int, after_batch: Callable[[], None], /) -> dict[str, float]:
        """Held-out scores, `loss` among them."""


class Interrupt(enum.IntEnum):
    NONE = 0
    SAVE = 1
    STOP = 2


class Ending(enum.Enum):
    FINISHED = enum.auto()
    STOPPED = enum.auto()
    DIVERGED = enum.auto()


@dataclass
class Loop:
    train_step: TrainStep
    layout: Layout
    source: Source
    score: Score | None
    checkpoints: CheckpointWriter | None
    monitor: Monitor
    state: State
    step: int
    profiler: Profiler | None = None
    scores_first: bool = True  # Whether step 0 is scored.
    stops_early: Callable[[int], bool] = lambda _: False  # Asked after each score. All hosts must agree.

    def run(self) -> Ending:
        """Every host returns at the same step, with the same ending, once its last save is complete."""
        ending = self._run()
        if error := self.monitor.failure:
            saved = "" if ending is Ending.DIVERGED else " The same call resumes from its newest checkpoint."
            error.add_note(f"A callback raised this, and the run stopped at step {self.step:,}.{saved}")
            raise error
        return ending

    def _run(self) -> Ending:
        self._config = self.train_step.config
        self._decay_start = decay_start(self._config)
        self._saved_at = time.monotonic()
        self._skipped_in_a_row = 0
        with stop_requests() as self._stop, Watchdog(60 * self._config.train.stall_minutes) as self._watchdog:
            try:
                if self.step == 0 and self.score and self.scores_first:
                    self._evaluate()
                endings = (
                    self._run_stage(stage) for stage in self.layout.microbatches if self.step < stage.stop
                )
                return next(filter(None, endings), Ending.FINISHED)
            finally:
                self.monitor.close()
                if self.profiler:
                    self.profiler.close()
                if self.checkpoints:
                    self.checkpoints.wait()

    def _run_stage(self, stage: Stage) -> Ending | None:
        with explain_out_of_memory("The step", partial(smaller_step, self._config, self.layout, stage)):
            return self._take_steps(stage)

    def _take_steps(self, stage: Stage) -> Ending | None:
        self._watchdog.allow_compiling()
        compiled = self.train_step.compiled(stage.batch_size, stage.seq_len, self.layout.microbatches[stage])
        release_freed_memory()
        self._flops = stage.batch_size * self.train_step.loss_def.flops_per_row(stage.seq_len)
        requests = {
            request: place(
                np.full(self.train_step.mesh.size, request, np.int32), self.train_step.request_sharding
            )
            for request in Interrupt
        }
        in_flight: list[tuple[int, Any]] = []
        with closing(self._batches(stage)) as batches:
            for batch in batches:
                with jax.transfer_guard("disallow"):
                    self.state, metrics = compiled(self.state, batch, requests[self._host_request()])
                self.step += 1
                if self.profiler:
                    self.profiler.reached(self.step)
                in_flight.append((self.step, metrics))
                request = self._wait_for_steps(in_flight, stage)
                if request is not None and (ending := self._pause(request)):
                    return ending
        return None

    def _batches(self, stage: Stage) -> Generator[Any, None, None]:
        """Global batches on the devices, of which this host has read only the rows that its devices hold."""
        sharding, every_row = self.train_step.batch_sharding, np.arange(stage.batch_size)
        local_rows = sharding.addressable_devices_indices_map(every_row.shape).values()
        rows = np.unique(np.concatenate([every_row[index] for index in local_rows]))

        def to_devices(local: np.ndarray) -> jax.Array:
            return jax.make_array_from_process_local_data(
                sharding, local, (stage.batch_size, *local.shape[1:])
            )

        batches = self.source(stage, self.step, rows)
        batch = next(batches)
        self.monitor.restart_clock()
        while batch is not None:
            yield jax.tree.map(to_devices, batch)
            asked = time.perf_counter()
            batch = next(batches, None)
            self.monitor.waited_for_input(time.perf_counter() - asked)

    def _wants_to_stop(self) -> bool:
        return self._stop.is_set() or self.monitor.failure is not None

    def _host_request(self) -> Interrupt:
        if self._wants_to_stop():
            return Interrupt.STOP
        overdue = time.monotonic() - self._saved_at > 60 * self._config.checkpoint.every_minutes
        return Interrupt.SAVE if overdue and is_leader() else Interrupt.NONE

    def _wait_for_steps(self, in_flight: list[tuple[int, Any]], stage: Stage) -> Interrupt | None:
        """Logs all steps but the newest. If a pause is due, waits for that too and returns what hosts ask."""
        # On CPU, a step that waits for its turn already holds all its memory.
        ahead = 0 if self.train_step.loss_def.compute.platform == "cpu" else 1
        request, pause = Interrupt.NONE, self.step == stage.stop or self._is_pause_due()
        while len(in_flight) > (0 if pause else ahead):
            step, metrics = in_flight.pop(0)
            values = {name: value.item() for name, value in jax.device_get(metrics).items()}
            self._watchdog.beat()
            if not self._is_diverged():
                self._skipped_in_a_row = values["skipped_in_a_row"]
            self.monitor.finished_step(step, values, self._flops)
            request = max(request, Interrupt(values["request"]))
            if jax.process_count() == 1 and self._wants_to_stop():  # There is no other host to agree with.
                request = Interrupt.STOP
            pause = pause or bool(request) or self._is_diverged()
            # A pause writes the newest step's line itself, with the held-out scores.
            if step % self._config.train.log_every == 0 and (in_flight or not pause):
                self.monitor.write_line(step)
        if self.checkpoints:
            self.checkpoints.poll()
        return request if pause else None

    def _is_diverged(self) -> bool:
        return self._skipped_in_a_row >= self._config.train.max_skipped

    def _is_pause_due(self) -> bool:
        return self.step % self._config.eval.every_steps == 0 or self._is_save_due()

    def _is_save_due(self) -> bool:
        """A branch from the start of the decay can extend the run with no jump in its rate."""
        return self.step % self._config.checkpoint.every_steps == 0 or self.step == self._decay_start

    def _pause(self, request: Interrupt) -> Ending | None:
        """With no step in flight: evaluates, logs and saves, as each is due."""
        config, last = self._config, self.step == self._config.train.steps
        # Weights that give no finite update may be past saving, and must not push out good checkpoints.
        healthy = not self._skipped_in_a_row
        diverged = self._is_diverged() or (last and not healthy)
        if self.score and not diverged and (last or self.step % config.eval.every_steps == 0):
            diverged = not self._evaluate()
            last = last or (healthy and not diverged and self.stops_early(self.step))
        elif last or diverged or self.step % config.train.log_every == 0:
            self.monitor.write_line(self.step)
        if diverged:
            return Ending.DIVERGED
        if self.checkpoints and healthy and (last or request or self._is_save_due()):
            self.monitor.flush()
            self._watchdog.allow_compiling()
            self.checkpoints.save(self.step, self.state)
            self._watchdog.beat()
            self._saved_at = time.monotonic()
        return Ending.FINISHED if last else Ending.STOPPED if request == Interrupt.STOP else None

    def _evaluate(self) -> bool:
        """Logs the held-out scores, and says whether they are finite."""
        assert self.score is not None
        self._watchdog.allow_compiling()
        with explain_out_of_memory("Scoring the held-out data", partial(smaller_scoring, self._config)):
            scores = self.score(self.state["params"], self.step, self._watchdog.beat)
        self.monitor.write_line(self.step, scores)
        self.monitor.restart_clock()
        return bool(np.isfinite(scores["loss"]))
