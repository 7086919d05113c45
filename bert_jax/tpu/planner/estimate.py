"""A plan from the memory model, for machines without the TPU compiler. Imports no JAX."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from bert_jax.config import Config, ModelConfig, Teacher
from bert_jax.config.stages import Stage
from bert_jax.data.corpus import Corpus
from bert_jax.runs.adaptation_recipe import ONE_CPU, Machine
from bert_jax.runs.model_folders import read_model_config
from bert_jax.runs.resolve import ModelFacts, resolve_config
from bert_jax.sizing.layout import Layout
from bert_jax.sizing.memory import MemoryModel
from bert_jax.sizing.workload import vocab_size, workload
from bert_jax.tpu.catalogue import parse_slice
from bert_jax.tpu.planner.planner import Planner, StepCost


def estimate(
    config: Config, tpu: str, *, slices: int = 1, corpora: Sequence[Corpus] = (), price: float | None = None
) -> dict[str, Any]:
    """A result like that of `plan`. It opens only the config files of `--init` and `--teacher`."""
    planner = Estimate(parse_slice(tpu), slices, price)
    vocab_size = corpora[0].tokenizer.vocab_size if corpora else None
    return planner.plan(*read_architecture(config, vocab_size, planner.machine), corpora)


def read_architecture(
    config: Config, vocab_size: int | None = None, machine: Machine = ONE_CPU
) -> tuple[Config, Teacher | None]:
    """The resolved config. No weights are read, so a teacher is taken to have a masked-language head."""
    start, head_settings = read_model_config(config.init) if config.init else (None, {})
    name = config.objective.teacher
    teacher = Teacher(model=read_model_config(name)[0], fills_masks=True) if name else None
    return resolve_config(config, {}, ModelFacts(start, head_settings, teacher), vocab_size, machine), teacher


class Estimate(Planner):
    method, error = "estimate", 0.15

    def memory_limit(self) -> int:
        return self.tpu.hbm_bytes_per_device

    def cost(self, config: Config, teacher: Teacher | None, layout: Layout, stage: Stage) -> StepCost:
        work = workload(config, teacher)
        memory = MemoryModel(config, work, layout.fsdp, layout.tensor, generation=self.tpu.generation)
        microbatches = layout.microbatches[stage]
        peak = memory.peak(stage.seq_len, stage.batch_size // layout.row_shards // microbatches, microbatches)
        fits = peak <= self.memory_limit()
        return StepCost(fits, peak, _collective_bytes(memory, layout, stage) if fits else {})


def _collective_bytes(memory: MemoryModel, layout: Layout, stage: Stage) -> dict[str, int]:
    """The arrays that one device hands to each kind of collective in a step, at their larger end."""
    work, forward_passes = memory.work, 2 if memory.config.speed.remat else 1
    totals: Counter[str] = Counter()
    if layout.data > 1:
        totals["all-reduce"] += round(memory.gradients)
    if layout.slices > 1:
        totals["between-slices"] += round(memory.gradients / layout.data)
    if layout.fsdp > 1:  # In each microbatch, weights are gathered and their gradients scattered.
        model, microbatches = memory.config.model, layout.microbatches[stage]
        table = vocab_size(memory.config) * model.embedding_width * (4 - memory.matmul_bytes)  # In float32.
        weights = round(memory.gathered_weights) + _lookup_bytes(memory, model)
        teacher = work.frozen_parameters * memory.matmul_bytes // layout.tensor
        teacher += sum(_lookup_bytes(memory, frozen) for frozen in work.frozen)
        totals["all-gather"] += microbatches * (forward_passes * weights + teacher)
        totals["reduce-scatter"] += microbatches * round(memory.gathered_weights + table)
    if layout.tensor > 1:  # Each layer sums its activations twice in each pass.
        passes = [(m, forward_passes + 1) for m in work.trained] + [(m, 1) for m in work.frozen]
        values = sum(2 * count * model.num_layers * model.hidden_size for model, count in passes)
        # In the last layer, only the sum for the gradient of keys and values is over all tokens.
        values -= round((1 - work.output_share) * (2 * forward_passes + 1) * work.trained[-1].hidden_size)
        tokens = stage.batch_size // layout.row_shards * stage.seq_len
        totals["all-reduce"] += tokens * values * memory.matmul_bytes
    return dict(totals)


def _lookup_bytes(memory: MemoryModel, model: ModelConfig) -> int:
    """Embeddings are gathered in float32, the tokens' beside the copy that the output layer multiplies by."""
    positions = model.max_positions if model.positions.startswith("learned") else 0
    return model.embedding_width * (4 * vocab_size(memory.config) + (4 - memory.matmul_bytes) * positions)
