"""Fits a linear layer above a frozen embedder, so that its vectors rank a corpus as hybrid search does."""

import logging
import math
import random
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bert_jax.config import Config
from bert_jax.data.hybrid import EMBEDDER_WEIGHT, fused
from bert_jax.data.keywords import Keywords
from bert_jax.data.labelled.examples import INPUTS_AT_ONCE, Chunks, Example, Examples, Outputs
from bert_jax.data.lexical import WORD
from bert_jax.data.nearest import normalized
from bert_jax.distributed import hosts
from bert_jax.model.embedder import normalize
from bert_jax.progress import progress_bar
from bert_jax.tasks.parts.dataset import Dataset

log = logging.getLogger(__name__)

# These were chosen on dev sets: see "Training for search" in docs/performance.md.
_QUERY_WORDS = 3, 5, 8, 11, 14
_PASSES, _MOST_STEPS, _QUERIES_IN_A_STEP = 3, 200, 384
_RATE_TIMES_WIDTH, _TEACHER_SHARPNESS = 0.3, 1.5
_MOST_PASSAGES = 10_000  # Embedding them takes most of the time.
_PASSAGES_AROUND = 8
_NEVER = -1e30


def fitted_layer(dataset: Dataset, config: Config, encode: Callable[[Chunks], Outputs]) -> np.ndarray:
    """The kernel. `encode` gives the vectors that it will take."""
    some, rng = dataset.train.some(_MOST_PASSAGES), random.Random(config.seed)
    asked = [(row, x) for row, example in enumerate(some.examples) for x in _queries(example, rng)]
    log.info(
        f"Embedding {len(some.examples):,} passages, and {len(asked):,} titles and spans of them as queries."
    )
    queries = dataset.data.chunks([Example("", (text,), ()) for _, text in asked])
    chunks, vectors = [of_example[0] for of_example in (*some.chunks, *queries)], []
    with progress_bar("frozen vectors", sum(len(x.ids) for x in chunks), unit=" tokens") as bar:
        for start in range(0, len(chunks), INPUTS_AT_ONCE):
            vectors.append(normalized(np.stack(encode(part := chunks[start : start + INPUTS_AT_ONCE]))))
            bar.update(sum(len(x.ids) for x in part))
    passages, of_queries = np.split(np.concatenate(vectors), [len(some.examples)])
    kernel = hosts.on_leader(lambda: _fit(some.examples, passages, asked, of_queries, config).tolist())
    return np.array(kernel, np.float32)


def _queries(example: Example, rng: random.Random) -> list[str]:
    title, text = example.parts
    words, found = [x.span() for x in WORD.finditer(text)], [title.strip()]
    for count in (min(count, len(words)) for count in _QUERY_WORDS if words):
        first = rng.randint(0, len(words) - count)
        found.append(text[words[first][0] : words[first + count - 1][1]])
    return list(dict.fromkeys(filter(None, found)))


def _fit(
    examples: Examples,
    passages: np.ndarray,
    asked: Sequence[tuple[int, str]],
    queries: np.ndarray,
    config: Config,
) -> np.ndarray:
    """A query's own passage and those around it are left out, as a real query quotes nothing."""
    texts = [" ".join(example.parts).strip() for example in examples]
    keywords, width = Keywords.of(lambda: texts, len(texts)), passages.shape[1]
    steps = min(math.ceil(_PASSES * len(asked) / _QUERIES_IN_A_STEP), _MOST_STEPS)
    optimizer = optax.adam(optax.linear_schedule(_RATE_TIMES_WIDTH / width, 0, steps))
    widths = sorted({*config.task.dimensions, width})

    def loss(kernel: jax.Array, batch: jax.Array, corpus: jax.Array, teacher: jax.Array) -> jax.Array:
        batch, corpus, total = batch @ kernel, corpus @ kernel, jnp.zeros(())
        for n in widths:
            logits = normalize(batch[:, :n]) @ normalize(corpus[:, :n]).T / config.task.temperature
            logits = jnp.where(teacher > _NEVER, logits, _NEVER)
            total += optax.softmax_cross_entropy(logits, jax.nn.softmax(teacher)).mean()
        return total

    gradient, update, corpus = jax.jit(jax.grad(loss)), jax.jit(optimizer.update), jnp.asarray(passages)
    kernel, rng = jnp.eye(width), np.random.default_rng(config.seed)
    state = optimizer.init(kernel)
    with progress_bar("linear layer", steps, unit=" steps") as bar:
        for _ in range(steps):
            drawn = rng.choice(len(asked), min(_QUERIES_IN_A_STEP, len(asked)), replace=False)
            teacher = queries[drawn] @ passages.T
            for scores, (row, text) in zip(teacher, (asked[n] for n in drawn), strict=True):
                scores[:] = _TEACHER_SHARPNESS * fused(scores, keywords.scores(text), EMBEDDER_WEIGHT)
                around = range(max(row - _PASSAGES_AROUND, 0), min(row + _PASSAGES_AROUND + 1, len(texts)))
                scores[[n for n in around if examples[n].location == examples[row].location]] = _NEVER
            change, state = update(gradient(kernel, queries[drawn], corpus, teacher), state)
            kernel += change
            bar.update()
    return np.asarray(kernel)
