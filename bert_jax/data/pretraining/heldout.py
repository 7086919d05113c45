"""Fixed rows and masks for scoring, the same for every run, recipe and batch size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_jax.arrays.batch import Batch, CausalBatch, PretrainingBatch, Seq2SeqBatch, Targets, Tokens
from bert_jax.arrays.hashing import fold
from bert_jax.config import Config, ObjectiveConfig
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.pretraining.rows import Rows
from bert_jax.data.pretraining.spans import TokenizedText, read_text
from bert_jax.data.shuffle import key_of
from bert_jax.data.store import TokenStream
from bert_jax.tokenization import Tokenizer

SCORING = ObjectiveConfig(pairs="none", masking="token", mask_rate=0.15, short_share=0)
_SAMPLE_BLOCKS = 32
_PASSAGES, _PASSAGE_RADIUS = 6, 12


def heldout_batch(
    streams: Sequence[TokenStream], tokenizer: Tokenizer, config: Config, seed: int = 0
) -> PretrainingBatch:
    """Rows of running text. With a pair head or split segments, unmasked rows of pairs follow those."""
    objective = config.objective
    texts = [sample_text(stream, config.eval.max_tokens // len(streams)) for stream in streams]

    def packed(**changes: Any) -> tuple[RowFormat, Rows]:
        scoring = SCORING.model_copy(update={"kind": objective.kind} | changes)
        row_format = RowFormat(scoring, config.model, tokenizer, config.data.seq_len, scoring=True)
        return row_format, Rows.concatenate([row_format.pack(text, seed) for text in texts])

    row_format, rows = packed()
    batch = row_format.batch(rows, fold(key_of(seed), np.arange(len(rows), dtype=np.uint32)))
    if not isinstance(batch, Batch) or (objective.pairs == "none" and not objective.split_share):
        return batch
    _, rows = packed(pairs=objective.pairs, split_share=float(objective.split_share > 0))
    return _with_pairs(batch, rows.select(np.flatnonzero(rows["type_ids"].any(axis=1))))


def _with_pairs(batch: Batch, rows: Rows) -> Batch:
    unmasked = [np.zeros((len(rows), part.shape[1]), part.dtype) for part in batch.masked]

    def joined(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.concatenate(both) for both in zip(first, second, strict=True)]

    return Batch(
        Tokens(*joined(batch.tokens, rows.tokens())),
        Targets(*joined(batch.masked, unmasked)),
        Targets(*joined(batch.pairs, rows.pairs())),
    )


def unigram_log_probabilities(counts: np.ndarray) -> np.ndarray:
    """What word frequencies alone predict, with one added to every count."""
    return np.log((counts + 1) / (counts + 1).sum()).astype(np.float32)


def unigram_loss(batch: PretrainingBatch, counts: np.ndarray) -> float:
    """The baseline: the loss on the predicted tokens of a model that knows only their frequencies."""
    losses = -unigram_log_probabilities(counts)[batch.labels]
    return float((losses * batch.weights).sum() / max(batch.weights.sum(), 1))


def frequency_baseline(rows: PretrainingBatch, tokenizer: Tokenizer) -> tuple[float, float, int]:
    """The loss and accuracy of the token frequencies in these rows, and how many tokens were counted.

    A token is never counted towards its own prediction.
    """
    labels = rows.labels[rows.weights > 0]
    if isinstance(rows, CausalBatch):
        counts = np.bincount(labels, minlength=tokenizer.vocab_size)
        loss = float(-np.log(counts[labels] / (len(labels) - 1 + len(counts))).mean())
    else:
        counts = _visible_counts(rows, tokenizer)
        loss = unigram_loss(rows, counts)
    return loss, float((labels == counts.argmax()).mean()), int(counts.sum())


def _visible_counts(batch: Batch | Seq2SeqBatch, tokenizer: Tokenizer) -> np.ndarray:
    """How often each id occurs in the scored inputs, apart from the tokens that are to be predicted."""
    is_counted, ignored = batch.tokens.segment_ids > 0, list(tokenizer.special_ids)
    if isinstance(batch, Batch):
        is_scored, ignored = batch.masked.weights > 0, [tokenizer.cls_id, tokenizer.sep_id]
        is_counted &= is_scored.any(axis=1, keepdims=True)
        is_counted[is_scored.nonzero()[0], batch.masked.indices[is_scored]] = False
    counts = np.bincount(batch.tokens.ids[is_counted], minlength=tokenizer.vocab_size)
    counts[ignored] = 0
    return counts


def samples_of(rows: PretrainingBatch, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    """A few short inputs with their answers, for a report to try the model on."""
    if isinstance(rows, Batch):
        return _masked_samples(rows, tokenizer)
    samples = []
    for row in _sampled_rows(rows):
        segments = (rows.tokens if isinstance(rows, CausalBatch) else rows.target).segment_ids[row]
        longest = np.bincount(segments, rows.weights[row]).argmax()
        ids = rows.tokens.ids[row][rows.tokens.segment_ids[row] == longest]
        labels = rows.labels[row][segments == longest]
        if isinstance(rows, CausalBatch):
            cut = min(_PASSAGE_RADIUS, (len(ids) + 1) // 2)
            ids, labels = ids[:cut], labels[cut - 1 :][:_PASSAGE_RADIUS]
        text = tokenizer.decode(ids[~np.isin(ids, tokenizer.bounds)])
        samples.append({"parts": [text], "label": tokenizer.text(labels)})
    return samples


def _sampled_rows(rows: PretrainingBatch) -> np.ndarray:
    scored = np.flatnonzero(rows.weights.any(axis=1))
    return scored[:: max(len(scored) // _PASSAGES, 1)][:_PASSAGES]


def _masked_samples(rows: Batch, tokenizer: Tokenizer) -> list[dict[str, Any]]:
    samples = []
    for row in _sampled_rows(rows):
        ids, segments = rows.tokens.ids[row].copy(), rows.tokens.segment_ids[row]
        indices, labels = (part[row][rows.masked.weights[row] > 0] for part in rows.masked[:2])
        ids[indices] = labels
        target = indices[len(indices) // 2]
        is_near = (segments == segments[target]) & (abs(np.arange(len(ids)) - target) <= _PASSAGE_RADIUS)
        is_text = ~np.isin(ids, [tokenizer.cls_id, tokenizer.sep_id])
        label, ids[target] = tokenizer.decode([ids[target]]).strip(), tokenizer.mask_id
        samples.append({"parts": [tokenizer.decode(ids[is_near & is_text])], "label": label})
    return samples


def sample_text(stream: TokenStream, max_tokens: int) -> TokenizedText:
    """The whole stream, or evenly spaced blocks of a long one."""
    if stream.tokens <= max_tokens:
        return read_text(stream, [(0, stream.size)])
    count = min(max(max_tokens // 2048, 1), _SAMPLE_BLOCKS)
    length = max(max_tokens * stream.size // stream.tokens // count, 2)
    starts = [n * stream.size // count for n in range(count)]
    return read_text(stream, [(start, start + length) for start in starts])
