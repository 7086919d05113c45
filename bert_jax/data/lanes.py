"""An endless, shuffled supply of rows from one corpus, readable at any place.

Each epoch deals the corpus's shuffled blocks out to windows, and every window packs into the same number of
rows. A lane is a sequence of windows that feeds fixed rows of the batch, so a host reads only its own lanes.
"""

import math
from concurrent.futures import Executor, Future

import numpy as np

from bert_jax.config import ObjectiveConfig
from bert_jax.data.packing import specials_per_segment, tokens_per_row
from bert_jax.data.rows import Rows, pack
from bert_jax.data.shuffle import key_of, shuffled
from bert_jax.data.store import TokenStream
from bert_jax.data.strands import Text, read_text
from bert_jax.hashing import fold
from bert_jax.tokenization import Tokenizer

# These decide which rows a step gets: changing one changes the batches of runs that are under way.
_MOST_LANES = 64
_BLOCKS_IN_WINDOW = 16
_FEWEST_WINDOWS = 4  # For each lane in an epoch, so that reading one ahead adds little.
_SMALLEST_WINDOW = 2**16  # In stored ids. A corpus that is too small for these two has fewer lanes.
_LARGEST_WINDOW = 2**19
_SPARE_ROWS = 1.005  # Windows differ a little in the room they need; text that does not fit is not seen.


class Lanes:
    def __init__(
        self,
        stream: TokenStream,
        tokenizer: Tokenizer,
        objective: ObjectiveConfig,
        seq_len: int,
        batch_size: int,
        seed: tuple[int, ...],
        reader: Executor,
    ) -> None:
        self._stream, self._tokenizer, self._objective = stream, tokenizer, objective
        self._seq_len, self._seed, self._reader = seq_len, seed, reader
        most = min(max(stream.size // (_FEWEST_WINDOWS * _SMALLEST_WINDOW), 1), _MOST_LANES)
        self.count = max(n for n in range(1, most + 1) if batch_size % n == 0)
        fewest = min(stream.size // (self.count * _SMALLEST_WINDOW), _FEWEST_WINDOWS)
        self._windows_in_lane = max(math.ceil(stream.size / (self.count * _LARGEST_WINDOW)), fewest)
        windows = self.count * self._windows_in_lane
        self._blocks_in_window = min(max(stream.size // (windows * 8 * seq_len), 1), _BLOCKS_IN_WINDOW)
        self._blocks = windows * self._blocks_in_window
        slots = stream.tokens + specials_per_segment(objective) * (stream.documents + self._blocks)
        self._rows_in_window = math.ceil(_SPARE_ROWS * slots / (windows * tokens_per_row(seq_len, objective)))
        self.rows_in_epoch = windows * self._rows_in_window
        self._current: dict[int, tuple[int, Rows]] = {}
        self._ahead: dict[int, tuple[int, Future[Text]]] = {}

    def start_reading(self, lane: int, row: int) -> None:
        """Begins to fetch the text behind a row in the background, so that lanes do not wait in turn."""
        window = row // self._rows_in_window
        if window not in (self._current.get(lane, (None,))[0], self._ahead.get(lane, (None,))[0]):
            self._ahead[lane] = window, self._reader.submit(self._read, lane, window)

    def rows(self, lane: int, start: int, stop: int) -> Rows:
        """Rows `start` to `stop` of a lane, counted from the beginning of the first epoch."""
        parts = []
        while start < stop:
            window, offset = divmod(start, self._rows_in_window)
            count = min(stop - start, self._rows_in_window - offset)
            parts.append(self._window(lane, window).select(slice(offset, offset + count)))
            start += count
        self.start_reading(lane, stop + self._rows_in_window // 4)
        return parts[0] if len(parts) == 1 else Rows.concatenate(parts)

    def _window(self, lane: int, window: int) -> Rows:
        if self._current.get(lane, (None,))[0] != window:
            self.start_reading(lane, window * self._rows_in_window)
            text = self._ahead.pop(lane)[1].result()
            key, count = key_of(*self._seed, lane, window), self._rows_in_window
            rows = pack(text, self._seq_len, self._objective, self._tokenizer, int(key[0]), count)
            self._current[lane] = (
                window,
                rows.select(np.argsort(fold(key, np.arange(count, dtype=np.uint32)))),
            )
        return self._current[lane][1]

    def _read(self, lane: int, window: int) -> Text:
        epoch, turn = divmod(window, self._windows_in_lane)
        first = (turn * self.count + lane) * self._blocks_in_window
        places = np.arange(first, first + self._blocks_in_window)
        size, total = self._stream.size, self._blocks
        blocks = shuffled(places, total, key_of(*self._seed, epoch)).tolist()
        return read_text(self._stream, [(n * size // total, (n + 1) * size // total) for n in blocks])
