"""Generates text for chunks of any lengths, in batches of a few shapes."""

import dataclasses
import threading
from collections.abc import Callable
from functools import cache

import jax
import numpy as np

from bert_jax.arrays.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.config.generation import Generation
from bert_jax.data.framing import Framing
from bert_jax.data.labelled.examples import Chunks
from bert_jax.distributed.sharding import jit_over_batch, parts, place, sharding, spec
from bert_jax.engines.decoding import NOTHING, Prompts, decode
from bert_jax.engines.engine import Program
from bert_jax.engines.prompts import Prompt
from bert_jax.engines.row_lengths import RowLengths
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.kernel_check import check_kernel
from bert_jax.model.language_model import LanguageModel
from bert_jax.model.weights import Params
from bert_jax.tokenization import Tokenizer

_SHORTEST_ROW = 16
_ROWS_IN_SERVICE = 64, 512
_TOKENS_WORTH_A_PROGRAM = 8192  # Padding fewer than these costs less than compiling.
# On one device: the most beams in a batch, tokens in its prompts, and values in its cache.
_ON_A_CPU, _ON_AN_ACCELERATOR = (128, 8192, 2**28), (512, 32_768, 2**30)


class GenerationEngine:
    def __init__(
        self, config: ModelConfig, compute: ComputeConfig, tokenizer: Tokenizer, rules: Generation
    ) -> None:
        """Each device has all the weights, and stops as soon as its rows are done."""
        assert compute.mesh is not None
        self._config, self._compute, self._mesh = config, compute, compute.mesh
        self._framing = Framing.of(config, tokenizer)
        self._compiled: set[tuple[int, int]] = set()
        settled = {"max_new_tokens": min(rules.max_new_tokens, config.length_limit)}
        settled["end_token"] = rules.end_token_or(self._framing.end)
        self._rules = rules = rules.model_copy(update=settled)
        model_def = ModelDef(LanguageModel(config, dataclasses.replace(compute, mesh=None, remat=False)))
        self.shardings = {name: sharding(self._mesh, *w.axes) for name, w in model_def.weights.items()}
        run = jax.shard_map(
            lambda params, prompts: decode(model_def.bind(params), prompts, rules),
            mesh=self._mesh,
            in_specs=(spec(), spec("batch")),
            out_specs=spec("batch"),
            check_vma=False,
        )
        self._run = jit_over_batch(run, self.shardings, self._mesh, compute.platform)

    def __call__(
        self, params: Params, chunks: Chunks, after_batch: Callable[[], None] = lambda: None
    ) -> list[np.ndarray]:
        """The ids that are generated for each chunk."""
        waiting = sorted(range(len(chunks)), key=lambda index: -len(chunks[index].ids))
        results: dict[int, np.ndarray] = {}
        while waiting:
            rows, length = self._shape(len(chunks[waiting[0]].ids), len(waiting))
            some, waiting = waiting[:rows], waiting[rows:]
            generated = self._generate(params, [chunks[index] for index in some], rows, length)
            results |= {index: ids[ids != NOTHING] for index, ids in zip(some, generated, strict=False)}
            after_batch()
        return [results[index] for index in range(len(chunks))]

    def in_service(self, params: Params, longest_input: int) -> Program:
        """The first call with a single prompt compiles for a few lengths, on which `_shape` falls back."""
        lengths = RowLengths(self._config, longest_input, self._compute.platform, _ROWS_IN_SERVICE)
        rows, compiling = parts(self._mesh, "batch"), threading.Lock()

        @cache
        def compile_rows() -> None:
            for length in lengths.lengths:
                check_kernel(self._config, length, self._compute)
            lengths.compile(lambda length: self._generate(params, [], rows, length), self._mesh.size)
            self._compiled.update([(length, rows) for length in lengths.lengths])

        def run(chunks: Chunks) -> list[np.ndarray]:
            if 0 < len(chunks) <= rows:
                with compiling:
                    compile_rows()
            return self(params, chunks)

        return run

    def _generate(self, params: Params, chunks: Chunks, rows: int, length: int) -> np.ndarray:
        prompts = self._prompts(chunks, rows, length)
        placed = place(prompts, jax.tree.map(lambda _: sharding(self._mesh, "batch"), prompts))
        return np.asarray(self._run(params, placed))

    def _shape(self, longest: int, waiting: int) -> tuple[int, int]:
        """Rows and their length. The chunks go into equal batches, unless a compiled shape will do."""
        unit = max(1 << (longest - 1).bit_length() >> 2, _SHORTEST_ROW)
        length = -(-longest // unit) * unit
        beams, tokens, values = _ON_A_CPU if self._compute.platform == "cpu" else _ON_AN_ACCELERATOR
        decoder, rules, shards = self._config.decoder, self._rules, parts(self._mesh, "batch")
        cached_tokens = length + rules.max_new_tokens * rules.beams
        cached = 2 * decoder.num_layers * decoder.attention_width * cached_tokens
        most = shards * max(min(beams // rules.beams, tokens // length, values // cached), 1)
        rows = shards * -(-waiting // (shards * -(-waiting // most)))
        for old_length, old_rows in sorted(self._compiled):
            is_cheap = old_length == length or waiting * old_length <= _TOKENS_WORTH_A_PROGRAM
            if old_length >= length and is_cheap and rows <= 2 * old_rows <= 16 * rows:
                return old_rows, old_length
        check_kernel(self._config, length, self._compute)
        self._compiled.add((length, rows))
        return rows, length

    def _prompts(self, chunks: Chunks, rows: int, length: int) -> Prompts:
        ids = np.full((rows, length), NOTHING, np.int32)
        limits, keys = np.zeros(rows, np.int32), np.zeros(rows, np.uint32)
        for row, chunk in enumerate(chunks):
            ids[row, -len(chunk.ids) :], limits[row] = chunk.ids, self._rules.max_new_tokens
            keys[row] = chunk.key if isinstance(chunk, Prompt) else 0
        if self._config.causal:  # The first step reads the last token, and new tokens take positions too.
            longest = min(self._config.length_limit + 1, self._rules.max_length or np.inf)
            limits = np.clip(longest - (ids != NOTHING).sum(1), 0, limits).astype(np.int32)
            given, ids = ids, np.pad(ids[:, :-1], ((0, 0), (1, 0)), constant_values=NOTHING)
        else:
            given = np.full((rows, 1), self._framing.decoder_start, np.int32)
        is_text = (ids != NOTHING).astype(np.int32)
        positions = np.maximum(is_text.cumsum(1, dtype=np.int32) - 1, 0)
        return Prompts(Tokens(ids * is_text, np.zeros_like(ids), is_text, positions), given, limits, keys)
