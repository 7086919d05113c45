"""Runs a model over windows of any lengths, packed into batches of a few shapes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from bert_jax.batch import Tokens
from bert_jax.devices import compiler_options
from bert_jax.downstream.examples import Window
from bert_jax.downstream.rows import Row, fill_rows, seats, tokens_of
from bert_jax.model.blueprint import Blueprint, Params
from bert_jax.model.execution import Execution
from bert_jax.model.self_check import check_kernel
from bert_jax.sharding import for_each_replica, parts, place, sharding

_SHORTEST_ROW = 64
_LONGEST_SHARED_ROW = 512
_TOKENS_ON_A_CPU, _TOKENS_ON_AN_ACCELERATOR = 2048, 16_384


class Engine:
    def __init__(
        self,
        blueprint: Blueprint[Any],
        forward: Callable[[Any, Tokens], jax.Array],
        execution: Execution,
        *,
        per_token: bool,
    ) -> None:
        """`forward(model, tokens)` gives a vector for each token, or else for each segment."""
        assert execution.mesh is not None
        self._mesh: Mesh = execution.mesh
        self._execution, self._per_token = execution, per_token
        self._config = blueprint.bind(dict(blueprint.weights)).encoder.config
        self._compiled_rows: dict[int, set[int]] = {}
        self.shardings = {name: sharding(self._mesh, *w.axes) for name, w in blueprint.weights.items()}

        def run(params: Params, tokens: Tokens) -> jax.Array:
            outputs = for_each_replica(lambda own: forward(blueprint.bind(params), own), self._mesh)(tokens)
            return outputs.reshape(-1, *outputs.shape[2:]).astype("float32")

        self._run = jax.jit(
            run,
            in_shardings=(self.shardings, sharding(self._mesh, "batch")),
            out_shardings=sharding(self._mesh),
            compiler_options=compiler_options(execution.platform),
        )

    def __call__(
        self, params: Params, windows: Sequence[Window], after_batch: Callable[[], None] = lambda: None
    ) -> list[np.ndarray]:
        """Each window's outputs. Every host gives the same windows, and gets all the outputs."""
        results: dict[int, np.ndarray] = {}

        def collect(rows: Sequence[Row], outputs: jax.Array) -> None:
            values = np.asarray(outputs)
            for index, row, slot, columns in seats(rows, windows):
                results[index] = values[row, columns if self._per_token else slot].copy()
            after_batch()

        in_flight = []
        for rows, count in self._batches(windows):
            tokens = tokens_of(rows, windows, count, typed=self._config.type_vocab_size > 1)
            in_flight.append(
                (rows, self._run(params, place(tokens, Tokens(*[sharding(self._mesh, "batch")] * 4))))
            )
            if len(in_flight) > 1:
                collect(*in_flight.pop(0))
        for pending in in_flight:
            collect(*pending)
        return [results[index] for index in range(len(windows))]

    def _batches(self, windows: Sequence[Window]) -> Iterator[tuple[list[Row], int]]:
        filled = fill_rows([len(window.ids) for window in windows], _row_length)
        for length, group in itertools.groupby(filled, lambda row: row.length):
            rows = list(group)
            count = self._rows_in_a_batch(length, len(rows))
            yield from ((rows[start : start + count], count) for start in range(0, len(rows), count))

    def _rows_in_a_batch(self, length: int, waiting: int) -> int:
        """A full batch; for few inputs a quarter or one row, unless a larger shape is compiled already."""
        if length not in self._compiled_rows:
            check_kernel(self._config, length, self._execution)
        tokens = _TOKENS_ON_A_CPU if self._execution.platform == "cpu" else _TOKENS_ON_AN_ACCELERATOR
        shards, compiled = parts(self._mesh, "batch"), self._compiled_rows.setdefault(length, set())
        sizes = [shards * max(rows, 1) for rows in (1, tokens // length // 4, tokens // length)]
        roomy = [size for size in sizes if size >= waiting] or sizes[-1:]
        compiled.add(count := next((size for size in roomy if size in compiled), roomy[0]))
        return count


def _row_length(tokens: int) -> int:
    """A power of two. Room for a second window keeps rows full, but attention makes long rows dear."""
    wanted = max(min(2 * tokens, _LONGEST_SHARED_ROW), tokens, _SHORTEST_ROW)
    return 1 << (wanted - 1).bit_length()
