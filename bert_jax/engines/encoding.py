"""Runs an encoder over chunks of any lengths, packed into batches of a few shapes."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from bert_jax.arrays.batch import Tokens
from bert_jax.data.labelled.examples import Chunks
from bert_jax.data.labelled.packing import Row, fill_rows, placements, tokens_of
from bert_jax.distributed.sharding import for_each_replica, jit_over_batch, parts, place, sharding
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.kernel_check import check_kernel
from bert_jax.model.weights import Params

_SHORTEST_ROW = 64
_LONGEST_SHARED_ROW = 512
_TOKENS_ON_A_CPU, _TOKENS_ON_AN_ACCELERATOR = 1024, 16_384  # A larger batch falls out of a CPU's cache.


class EncodingEngine:
    def __init__(
        self,
        model_def: ModelDef[Any],
        compute: ComputeConfig,
        forward: Callable[[Any, Tokens], jax.Array] = operator.call,
        *,
        per_token: bool,
    ) -> None:
        """`forward(model, tokens)` gives a vector for each token, or else for each segment."""
        assert compute.mesh is not None
        self._mesh: Mesh = compute.mesh
        self._compute, self._per_token = compute, per_token
        self._config = model_def.bind(dict(model_def.weights)).encoder.config
        self._compiled_rows: dict[int, set[int]] = {}
        self.shardings = {name: sharding(self._mesh, *w.axes) for name, w in model_def.weights.items()}

        def run(params: Params, tokens: Tokens) -> jax.Array:
            outputs = for_each_replica(lambda rows: forward(model_def.bind(params), rows), self._mesh)(tokens)
            return outputs.reshape(-1, *outputs.shape[2:]).astype("float32")

        self._run = jit_over_batch(run, self.shardings, self._mesh, compute.platform)

    def __call__(
        self, params: Params, chunks: Chunks, after_batch: Callable[[], None] = lambda: None
    ) -> list[np.ndarray]:
        results: dict[int, np.ndarray] = {}
        # Each batch is sent before the last one's outputs are fetched, so that the devices stay busy.
        sent = ((rows, self._run(params, tokens)) for rows, tokens in self._batches(chunks))
        for (rows, outputs), _ in itertools.pairwise(itertools.chain(sent, [([], None)])):
            values = np.asarray(outputs)
            for index, row, slot, columns in placements(rows, chunks):
                results[index] = values[row, columns if self._per_token else slot].copy()
            after_batch()
        return [results[index] for index in range(len(chunks))]

    def _batches(self, chunks: Chunks) -> Iterator[tuple[list[Row], Tokens]]:
        filled = fill_rows([len(chunk.ids) for chunk in chunks], _row_length)
        for length, group in itertools.groupby(filled, lambda row: row.length):
            rows = list(group)
            count = self._rows_in_a_batch(length, len(rows))
            for some in (rows[start : start + count] for start in range(0, len(rows), count)):
                tokens = tokens_of(some, chunks, count, typed=self._config.reads_type_ids)
                yield some, place(tokens, Tokens(*[sharding(self._mesh, "batch")] * 4))

    def _rows_in_a_batch(self, length: int, waiting: int) -> int:
        """A full batch; for few inputs a quarter or one row, unless a larger shape is compiled already."""
        if length not in self._compiled_rows:
            check_kernel(self._config, length, self._compute)
        tokens = _TOKENS_ON_A_CPU if self._compute.platform == "cpu" else _TOKENS_ON_AN_ACCELERATOR
        shards, compiled = parts(self._mesh, "batch"), self._compiled_rows.setdefault(length, set())
        sizes = [shards * max(rows, 1) for rows in (1, tokens // length // 4, tokens // length)]
        enough = [size for size in sizes if size >= waiting] or sizes[-1:]
        compiled.add(count := next((size for size in enough if size in compiled), enough[0]))
        return count


def _row_length(tokens: int) -> int:
    """A power of two. Room for a second chunk keeps rows full, but attention makes long rows costly."""
    wanted = max(min(2 * tokens, _LONGEST_SHARED_ROW), tokens, _SHORTEST_ROW)
    return 1 << (wanted - 1).bit_length()
