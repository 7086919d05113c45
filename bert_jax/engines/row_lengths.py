"""The lengths of the rows that a model in service compiles beforehand, so that no later call has to."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from bert_jax.arrays.batch import segment_slots
from bert_jax.config import ModelConfig
from bert_jax.data.labelled.packing import Row, fill_rows

# A longer row takes about as long to run as to compile, so it is compiled when it is first needed.
_ON_A_CPU, _ON_AN_ACCELERATOR = (16, 32, 64, 96, 128, 160, 192, 256, 320, 384, 512), (128, 256, 512)
# What either does in about a quarter of a millisecond. A length that saves less is not worth a program.
_FLOPS_ON_A_CPU, _FLOPS_ON_AN_ACCELERATOR = 5e7, 2e10
_SHARED_ROW = 192  # On a CPU, a token costs least here: weights are read for many, and attention is small.


class RowLengths:
    def __init__(
        self, config: ModelConfig, longest_input: int, platform: str, choices: Sequence[int] = ()
    ) -> None:
        """A small model gets few lengths, since padding costs it little."""
        on_cpu = platform == "cpu"
        choices = choices or (_ON_A_CPU if on_cpu else _ON_AN_ACCELERATOR)
        least_saving = _FLOPS_ON_A_CPU if on_cpu else _FLOPS_ON_AN_ACCELERATOR
        self.lengths = [next((length for length in choices if length >= longest_input), choices[-1])]
        for length in reversed(choices):
            if _flops(config, self.lengths[0]) - _flops(config, length) >= least_saving:
                self.lengths.insert(0, length)
        self.longest = self.lengths[-1]
        self._shared = min(_SHARED_ROW, self.longest) if on_cpu else self.longest

    def compile(self, warm_up: Callable[[int], object], devices: int) -> None:
        """Uses every core for one device. On several, programs started at once could wait for each other."""
        with ThreadPoolExecutor(os.cpu_count() if devices == 1 else 1) as pool:
            list(pool.map(warm_up, reversed(self.lengths)))

    def fill(self, lengths: Sequence[int]) -> list[Row]:
        """Packs chunks of these lengths. Each row is as short as its chunks allow; the longest is first."""
        rows = fill_rows(lengths, lambda length: self._holding(max(length, self._shared), 1))
        fitted = (Row(self._holding(sum(lengths[n] for n in x), len(x)), x) for _, x in rows)
        return sorted(fitted, key=lambda row: -row.length)

    def _holding(self, tokens: int, chunks: int) -> int:
        return next(x for x in self.lengths if x >= tokens and segment_slots(x) >= chunks)


def _flops(config: ModelConfig, length: int) -> float:
    width = config.hidden_size
    return 4.0 * config.num_layers * length * width * (2 * width + config.intermediate_size + length)
