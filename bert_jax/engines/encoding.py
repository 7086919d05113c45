"""Runs an encoder over chunks of any lengths, packed into batches of a few shapes."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from bert_jax.arrays.batch import Tokens
from bert_jax.data.labelled.examples import Chunks
from bert_jax.data.labelled.packing import Row, fill_rows, placements, tokens_of
from bert_jax.distributed.sharding import for_each_replica, jit_over_batch, parts, place, sharding
from bert_jax.engines.engine import Program
from bert_jax.engines.row_lengths import RowLengths
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.kernel_check import check_kernel
from bert_jax.model.weights import Params

_SHORTEST_ROW = 64
_LONGEST_SHARED_ROW = 512
_TOKENS_ON_A_CPU, _TOKENS_ON_AN_ACCELERATOR = 1024, 16_384  # A larger batch falls out of a CPU's cache.
_BATCHES_WORTH_A_PROGRAM = 16
_Batch = tuple[list[Row], int]  # Some rows, and how many the batch has with its empty ones.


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
        self._shards = parts(self._mesh, "batch")
        self._tokens = _TOKENS_ON_A_CPU if compute.platform == "cpu" else _TOKENS_ON_AN_ACCELERATOR
        self._compiled_rows: dict[int, set[int]] = {}
        self._checked: set[int] = set()
        self.shardings = {name: sharding(self._mesh, *w.axes) for name, w in model_def.weights.items()}

        def run(params: Params, tokens: Tokens) -> jax.Array:
            outputs = for_each_replica(lambda rows: forward(model_def.bind(params), rows), self._mesh)(tokens)
            return outputs.reshape(-1, *outputs.shape[2:]).astype("float32")

        self._run = jit_over_batch(run, self.shardings, self._mesh, compute.platform)

    def __call__(
        self, params: Params, chunks: Chunks, after_batch: Callable[[], None] = lambda: None
    ) -> list[np.ndarray]:
        return self._outputs(params, chunks, self._fitted_batches(chunks), after_batch)

    def in_service(self, params: Params, longest_input: int) -> Program:
        """Compiles a row of each length now. The shapes of a call then depend on its chunks alone."""
        lengths = RowLengths(self._config, longest_input, self._compute.platform)
        for length in lengths.lengths:
            self._check(length)
        lengths.compile(lambda x: self._outputs(params, [], [([Row(x, [])], self._shards)]), self._mesh.size)
        return lambda chunks: self._outputs(params, chunks, self._fixed_batches(chunks, lengths))

    def _outputs(
        self,
        params: Params,
        chunks: Chunks,
        batches: Iterable[_Batch],
        after_batch: Callable[[], None] = lambda: None,
    ) -> list[np.ndarray]:
        def send(rows: list[Row], count: int) -> jax.Array:
            tokens = tokens_of(rows, chunks, count, typed=self._config.reads_type_ids)
            if self._mesh.size > 1:
                tokens = place(tokens, Tokens(*[sharding(self._mesh, "batch")] * 4))
            return self._run(params, tokens)

        results: dict[int, np.ndarray] = {}
        # Each batch is sent before the last one's outputs are fetched, so that the devices stay busy.
        sent = ((rows, send(rows, count)) for rows, count in batches)
        for (rows, outputs), _ in itertools.pairwise(itertools.chain(sent, [([], None)])):
            values = np.asarray(outputs)
            for index, row, slot, columns in placements(rows, chunks):
                results[index] = values[row, columns if self._per_token else slot].copy()
            after_batch()
        return [results[index] for index in range(len(chunks))]

    def _fitted_batches(self, chunks: Chunks) -> Iterator[_Batch]:
        """As few shapes as these chunks need, for work that is done once."""
        for length, rows in _rows_by_length(chunks):
            yield from _in_batches(rows, self._rows_in_a_batch(length, len(rows)))

    def _fixed_batches(self, chunks: Chunks, lengths: RowLengths) -> Iterator[_Batch]:
        """Full batches where there is work enough to pay for compiling them, and else the compiled rows."""
        left: list[int] = []
        for length, rows in _rows_by_length(chunks):
            count = self._shards * max(self._tokens // length, 1)
            whole = len(rows) - len(rows) % count if len(rows) >= _BATCHES_WORTH_A_PROGRAM * count else 0
            too_long = []
            for row in rows[whole:]:  # A row's first chunk is its longest.
                if len(chunks[row.members[0]].ids) > lengths.longest:
                    too_long.append(row)
                else:
                    left += row.members
            if whole or too_long:
                self._check(length)
                yield from _in_batches(rows[:whole], count)
                yield from _in_batches(too_long, self._shards)
        filled = lengths.fill([len(chunks[index].ids) for index in left])
        yield from _in_batches([Row(length, [left[n] for n in x]) for length, x in filled], self._shards)

    def _check(self, length: int) -> None:
        if length not in self._checked:
            check_kernel(self._config, length, self._compute)
            self._checked.add(length)

    def _rows_in_a_batch(self, length: int, waiting: int) -> int:
        """A full batch; for few inputs a quarter or one row, unless a larger shape is compiled already."""
        self._check(length)
        full, compiled = self._tokens // length, self._compiled_rows.setdefault(length, set())
        sizes = [self._shards * max(rows, 1) for rows in (1, full // 4, full)]
        enough = [size for size in sizes if size >= waiting] or sizes[-1:]
        compiled.add(count := next((size for size in enough if size in compiled), enough[0]))
        return count


def _rows_by_length(chunks: Chunks) -> Iterator[tuple[int, list[Row]]]:
    filled = fill_rows([len(chunk.ids) for chunk in chunks], _row_length)
    return ((length, list(rows)) for length, rows in itertools.groupby(filled, lambda row: row.length))


def _in_batches(rows: list[Row], count: int) -> Iterator[_Batch]:
    """A batch has the length of its first row."""
    return ((rows[start : start + count], count) for start in range(0, len(rows), count))


def _row_length(tokens: int) -> int:
    """A power of two. Room for a second chunk keeps rows full, but attention makes long rows costly."""
    wanted = max(min(2 * tokens, _LONGEST_SHARED_ROW), tokens, _SHORTEST_ROW)
    return 1 << (wanted - 1).bit_length()
