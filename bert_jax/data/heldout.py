"""Fixed rows and masks for scoring, the same for every run, recipe and batch size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_jax.batch import Batch, Targets, Tokens
from bert_jax.config import ObjectiveConfig
from bert_jax.data.masking import Masker
from bert_jax.data.rows import Rows, pack
from bert_jax.data.shuffle import key_of
from bert_jax.data.store import TokenStream
from bert_jax.data.strands import Text, read_text
from bert_jax.hashing import fold
from bert_jax.tokenization import Tokenizer

SCORING = ObjectiveConfig(pairs="none", masking="token", mask_rate=0.15, short_share=0)
_SAMPLE_BLOCKS = 32
_PASSAGES, _PASSAGE_REACH = 6, 12


def heldout_batch(
    streams: Sequence[TokenStream],
    tokenizer: Tokenizer,
    seq_len: int,
    pairs: str,
    max_tokens: int,
    seed: int = 0,
) -> Batch:
    """Masked rows of running text and then, if the model has a pair head, unmasked rows of pairs."""
    texts = [_sample(stream, max_tokens // len(streams)) for stream in streams]

    def rows_for(objective: ObjectiveConfig) -> Rows:
        return Rows.concatenate([pack(text, seq_len, objective, tokenizer, seed) for text in texts])

    rows = rows_for(SCORING)
    batch = Masker(SCORING, tokenizer)(rows, fold(key_of(seed), np.arange(len(rows), dtype=np.uint32)))
    if pairs == "none":
        return batch
    rows = rows_for(SCORING.model_copy(update={"pairs": pairs}))
    rows = rows.select(rows.pairs().weights.any(axis=1))
    nothing = [np.zeros((len(rows), part.shape[1]), part.dtype) for part in batch.masked]

    def joined(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.concatenate(both) for both in zip(first, second, strict=True)]

    return Batch(
        Tokens(*joined(batch.tokens, rows.tokens())),
        Targets(*joined(batch.masked, nothing)),
        Targets(*joined(batch.pairs, rows.pairs())),
    )


def unigram_log_probabilities(counts: np.ndarray) -> np.ndarray:
    """What word frequencies alone predict, with one added to every count."""
    return np.log((counts + 1) / (counts + 1).sum()).astype(np.float32)


def unigram_loss(batch: Batch, counts: np.ndarray) -> float:
    """The baseline: the loss on the masked tokens of a model that knows only their frequencies."""
    losses = -unigram_log_probabilities(counts)[batch.masked.labels]
    return float((losses * batch.masked.weights).sum() / max(batch.masked.weights.sum(), 1))


def masked_samples(rows: Batch, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """A few short passages with one token masked, for a report to try the model on."""
    samples = []
    scored = np.flatnonzero(rows.masked.weights.any(axis=1))
    for row in scored[:: max(len(scored) // _PASSAGES, 1)][:_PASSAGES]:
        ids, segments = rows.tokens.ids[row].copy(), rows.tokens.segment_ids[row]
        places, labels = (part[row][rows.masked.weights[row] > 0] for part in rows.masked[:2])
        ids[places] = labels
        place = places[len(places) // 2]
        is_near = (segments == segments[place]) & (abs(np.arange(len(ids)) - place) <= _PASSAGE_REACH)
        is_text = ~np.isin(ids, [tokenizer.cls_id, tokenizer.sep_id])
        label, ids[place] = tokenizer.decode([ids[place]]).strip(), tokenizer.mask_id
        samples.append({"parts": [tokenizer.decode(ids[is_near & is_text])], "label": label})
    return samples


def _sample(stream: TokenStream, max_tokens: int) -> Text:
    """The whole stream, or evenly spaced blocks of a long one."""
    if stream.tokens <= max_tokens:
        return read_text(stream, [(0, stream.size)])
    count = min(max(max_tokens // 2048, 1), _SAMPLE_BLOCKS)
    length = max(max_tokens * stream.size // stream.tokens // count, 2)
    starts = [n * stream.size // count for n in range(count)]
    return read_text(stream, [(start, start + length) for start in starts])
