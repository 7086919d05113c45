"""An endless, shuffled supply of rows from one corpus, with random access.

Each epoch divides the corpus's shuffled blocks among shuffle groups, and every group packs into the same
number of rows. A virtual shard is a sequence of groups that feeds fixed rows of the batch. The number of
virtual shards does not depend on the number of hosts, and a host reads only the shards that feed its rows.
"""

import math
from concurrent.futures import Executor, Future

import numpy as np

from bert_jax.arrays.hashing import fold
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.pretraining.rows import Rows
from bert_jax.data.pretraining.spans import TokenizedText, read_text
from bert_jax.data.shuffle import key_of, shuffled
from bert_jax.data.store import TokenStream

# These decide which rows a step gets: changing one changes the batches of runs that are under way.
_MAX_SHARDS = 64
_BLOCKS_IN_GROUP = 16
_MIN_GROUPS = 4  # For each shard in an epoch, so that prefetching one costs little.
_MIN_GROUP_IDS = 2**16  # A corpus that is too small for these two has fewer shards.
_MAX_GROUP_IDS = 2**19
_SPARE_ROWS = 1.005  # Groups differ a little in the room they need; text that does not fit is not seen.


class VirtualShards:
    def __init__(
        self,
        stream: TokenStream,
        row_format: RowFormat,
        batch_size: int,
        seed: tuple[int, ...],
        reader: Executor,
    ) -> None:
        self._stream, self._format, self._seed, self._reader = stream, row_format, seed, reader
        most = min(max(stream.size // (_MIN_GROUPS * _MIN_GROUP_IDS), 1), _MAX_SHARDS)
        self.count = max(n for n in range(1, most + 1) if batch_size % n == 0)
        fewest = min(stream.size // (self.count * _MIN_GROUP_IDS), _MIN_GROUPS)
        self._groups_in_shard = max(math.ceil(stream.size / (self.count * _MAX_GROUP_IDS)), fewest)
        groups = self.count * self._groups_in_shard
        self._blocks_in_group = min(
            max(stream.size // (groups * 8 * row_format.seq_len), 1), _BLOCKS_IN_GROUP
        )
        self._blocks = groups * self._blocks_in_group
        slots, in_a_row = row_format.capacity(stream.tokens, stream.documents + self._blocks)
        self._rows_in_group = math.ceil(_SPARE_ROWS * slots / (groups * in_a_row))
        self.rows_in_epoch = groups * self._rows_in_group
        self._current: dict[int, tuple[int, Rows]] = {}
        self._prefetched: dict[int, tuple[int, Future[TokenizedText]]] = {}

    def prefetch(self, shard: int, row: int) -> None:
        """Starts to read the text of a row in the background, so that shards are read in parallel."""
        group = row // self._rows_in_group
        if group not in (self._current.get(shard, (None,))[0], self._prefetched.get(shard, (None,))[0]):
            self._prefetched[shard] = group, self._reader.submit(self._read, shard, group)

    def rows(self, shard: int, start: int, stop: int) -> Rows:
        """Rows `start` to `stop` of a shard, counted from the beginning of the first epoch."""
        parts = []
        while start < stop:
            group, offset = divmod(start, self._rows_in_group)
            count = min(stop - start, self._rows_in_group - offset)
            parts.append(self._group(shard, group).select(slice(offset, offset + count)))
            start += count
        self.prefetch(shard, stop + self._rows_in_group // 4)
        return parts[0] if len(parts) == 1 else Rows.concatenate(parts)

    def _group(self, shard: int, group: int) -> Rows:
        if self._current.get(shard, (None,))[0] != group:
            self.prefetch(shard, group * self._rows_in_group)
            text = self._prefetched.pop(shard)[1].result()
            key, count = key_of(*self._seed, shard, group), self._rows_in_group
            order = np.argsort(fold(key, np.arange(count, dtype=np.uint32)))
            self._current[shard] = group, self._format.pack(text, int(key[0]), count).select(order)
        return self._current[shard][1]

    def _read(self, shard: int, group: int) -> TokenizedText:
        epoch, in_epoch = divmod(group, self._groups_in_shard)
        first = (in_epoch * self.count + shard) * self._blocks_in_group
        indices = np.arange(first, first + self._blocks_in_group)
        size, total = self._stream.size, self._blocks
        blocks = shuffled(indices, total, key_of(*self._seed, epoch)).tolist()
        return read_text(self._stream, [(n * size // total, (n + 1) * size // total) for n in blocks])
