"""Training batches, as a pure function of the corpora, the config, the seed and the step."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from bert_jax.batch import Batch
from bert_jax.config import ObjectiveConfig
from bert_jax.config.stages import Stage
from bert_jax.data.lanes import Lanes
from bert_jax.data.masking import Masker
from bert_jax.data.mixture import Mixture
from bert_jax.data.rows import Rows
from bert_jax.data.shuffle import key_of
from bert_jax.data.store import TokenStream
from bert_jax.hashing import fold
from bert_jax.tokenization import Tokenizer

_READER_THREADS = 16


class Batches:
    """The batches of one stage. It caches the windows in use, so one thread at a time may call it."""

    def __init__(
        self,
        streams: Sequence[TokenStream],
        tokenizer: Tokenizer,
        objective: ObjectiveConfig,
        stage: Stage,
        seed: int,
        weights: Sequence[float] = (),
    ) -> None:
        self.stage = stage
        self._seed = seed
        self._mask = Masker(objective, tokenizer)
        reader = ThreadPoolExecutor(_READER_THREADS, "corpus-reader")
        self._corpora = [
            Lanes(
                stream, tokenizer, objective, stage.seq_len, stage.batch_size, (seed, stage.index, n), reader
            )
            for n, stream in enumerate(streams)
        ]
        self._mixture = Mixture(weights or [lanes.rows_in_epoch for lanes in self._corpora], stage.batch_size)

    @property
    def steps_in_epoch(self) -> float:
        return sum(lanes.rows_in_epoch for lanes in self._corpora) / self.stage.batch_size

    def at(self, step: int, rows: NDArray[np.int64] | None = None) -> Batch:
        """The given rows of the global batch, in rising order; by default, all of them."""
        rows = np.arange(self.stage.batch_size) if rows is None else rows
        turn = step - self.stage.start
        corpus_of_row = self._mixture.corpora(turn)
        wanted = np.zeros(self.stage.batch_size, bool)
        wanted[rows] = True
        reads, filled = [], []
        for corpus, lanes in enumerate(self._corpora):
            drawn = (corpus_of_row == corpus).reshape(lanes.count, -1)
            needed = drawn & (drawn & wanted.reshape(drawn.shape)).any(axis=1, keepdims=True)
            starts = self._mixture.taken(corpus, turn).reshape(drawn.shape).sum(axis=1)
            for lane, (start, count) in enumerate(
                zip(starts.tolist(), needed.sum(axis=1).tolist(), strict=True)
            ):
                if count:
                    lanes.start_reading(lane, start)
                    reads.append((lanes, lane, start, start + count))
            filled.append(np.flatnonzero(needed))
        packed = Rows.concatenate([lanes.rows(*where) for lanes, *where in reads])
        places = np.concatenate(filled)
        if not np.array_equal(places, rows):
            order = np.argsort(places)
            packed = packed.select(order[wanted[places[order]]])
        return self._mask(packed, fold(key_of(self._seed, step), rows.astype(np.uint32)))
