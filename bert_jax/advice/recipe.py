"""A preset or a released model, fitted to a corpus and a budget of time."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from bert_jax.advice.hardware import Hardware
from bert_jax.config import Config, load_config
from bert_jax.config.stages import stages
from bert_jax.runs.adaptation_recipe import MOST_PASSES, ONE_CPU, Machine
from bert_jax.runs.resolve import ModelFacts, resolve_config
from bert_jax.tpu.planner.planner import training_tokens

USEFUL_PASSES = 16  # Muennighoff et al. (2023).
_ENOUGH_STEPS, _LEAST_BATCH = 10_000, 8
_EVALUATIONS = 5


@dataclass(frozen=True)
class Recipe:
    preset: str
    corpus_tokens: int
    settings: dict[str, Any] = field(default_factory=dict)  # Where it differs from the preset.
    facts: ModelFacts = field(default_factory=ModelFacts)
    vocab_size: int | None = None  # Of a tokenizer that exists already.
    machine: Machine = ONE_CPU
    special_tokens: int = 0  # In one pass, beside the corpus's own.

    @cached_property
    def config(self) -> Config:
        return resolve_config(
            load_config(self.preset, self.settings), {}, self.facts, self.vocab_size, self.machine
        )

    @property
    def tokens(self) -> int:
        """The number of tokens that the run trains on."""
        return training_tokens(stages(self.config))

    @property
    def passes(self) -> float:
        return self.tokens / (self.corpus_tokens + self.special_tokens)

    def changed(self, settings: dict[str, Any]) -> Self:
        return replace(self, settings=self.settings | settings)

    def fitted(self, hardware: Hardware, hours: float) -> Self:
        """The longest run in which repeating the text helps, and that fits `hours` at the slow estimate."""
        config, devices = self.config, hardware.devices
        train = config.train
        if config.adapt.enabled:  # It fits itself to the hours, so the fast estimate is safe here.
            share = min(MOST_PASSES / self.passes, hours / hardware.hours(config)[0])
            return self.changed({"train.steps": max(math.floor(share * train.steps), 1)})
        rows = self._affordable_share(hardware, hours) * train.steps * train.batch_size
        batch_size = train.batch_size
        while batch_size > _LEAST_BATCH and rows / batch_size < min(train.steps // 4, _ENOUGH_STEPS):
            batch_size //= 2
        batch_size, fitted = math.ceil(batch_size / devices) * devices, self
        if batch_size != train.batch_size:
            fitted = fitted.changed({"train.batch_size": batch_size})
        if any(isinstance(x.start, int) or (x.batch_size or devices) % devices for x in train.phases):
            fitted = fitted.changed({"train.phases": []})  # They suit one length of run, or other devices.
        steps = max(math.floor(fitted._affordable_share(hardware, hours) * train.steps), 1)
        if steps < _EVALUATIONS * config.eval.every_steps // 2:
            fitted = fitted.changed({"eval.every_steps": math.ceil(steps / _EVALUATIONS)})
        return fitted.changed({"train.steps": steps})

    def _affordable_share(self, hardware: Hardware, hours: float) -> float:
        """The factor by which the run's length can change, within the useful passes and the hours."""
        return min(USEFUL_PASSES / self.passes, hours / hardware.hours(self.config)[1])
