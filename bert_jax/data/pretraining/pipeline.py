"""Makes batches ahead of the loop: with tf.data, or on a plain thread where TensorFlow is not installed."""

import collections
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bert_jax.arrays.batch import Batch
from bert_jax.data.pretraining.batches import Batches

log = logging.getLogger(__name__)

_CHUNK_TOKENS = 2**17  # Small batches travel several at a time, to spread the cost of a call.
# All of a host's virtual shards pack new text at the same step, which can take a second. Hosts with
# large batches have fast devices, and need more tokens at hand to cover that pause.
_STEPS_AHEAD, _LEAST_AHEAD, _MOST_AHEAD = 128, 2**21, 2**24


def batch_stream(batches: Batches, start: int, rows: NDArray[np.int64]) -> Iterator[Batch]:
    """This host's `rows` of each batch, from step `start` to the end of the stage."""
    try:
        from bert_jax.data.pretraining.tf_data import prefetched
    except ImportError as error:
        if error.name != "tensorflow":  # It is usual not to have it, and odd that it is broken.
            log.info("Making the same batches without tf.data, as TensorFlow cannot be imported (%s).", error)
        prefetched = _prefetched
    batch_tokens = len(rows) * batches.stage.seq_len
    chunk = max(_CHUNK_TOKENS // batch_tokens, 1)
    tokens_ahead = min(max(_STEPS_AHEAD * batch_tokens, _LEAST_AHEAD), _MOST_AHEAD)
    ahead = max(tokens_ahead // (chunk * batch_tokens), 2)
    return prefetched(partial(batches.at, rows=rows), range(start, batches.stage.stop), chunk, ahead)


def _prefetched(make: Callable[[int], Batch], steps: range, chunk: int, ahead: int) -> Iterator[Batch]:
    worker = ThreadPoolExecutor(1, "batches")  # One thread, since `make` caches what it has read.
    pending: collections.deque[Future[Batch]] = collections.deque()
    try:
        for step in steps:
            pending.append(worker.submit(make, step))
            if len(pending) > chunk * ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        worker.shutdown(cancel_futures=True)
