"""What a corpus holds, and what training would make of it."""

from typing import Any

import numpy as np

from bert_jax.arrays.batch import Batch
from bert_jax.config import Config, ModelConfig, ObjectiveConfig
from bert_jax.config.stages import Stage
from bert_jax.data.corpus import Corpus
from bert_jax.data.pretraining.batches import Batches
from bert_jax.data.store import TokenStream
from bert_jax.tokenization import Tokenizer

_SAMPLED_IDS = 2**22  # Read in a few long pieces.
_SAMPLED_ROWS = 2048
_EXAMPLES = 3


def corpus_statistics(corpus: Corpus, config: Config) -> dict[str, Any]:
    """Counts are exact. Lengths, fill and balance come from a sample."""
    manifest, whole, seq_len = corpus.manifest, corpus.stream("all"), config.data.seq_len
    stage = Stage(0, 0, 1, seq_len, max(_SAMPLED_ROWS * 128 // seq_len, 1))
    objective, model = config.objective, config.model
    if "mask" not in corpus.tokenizer.roles:  # GPT-2's and T5's tokenizers have no mask token to show.
        objective, model = ObjectiveConfig(kind="causal"), ModelConfig(causal=True, start_token=False)
    batches = Batches([corpus.stream("train")], corpus.tokenizer, objective, stage, config.seed, model=model)
    batch = batches.at(0)
    is_masked = isinstance(batch, Batch)
    pairs = batch.pairs.weights.sum() if is_masked else 0
    shown = range(min(_EXAMPLES, stage.batch_size) if is_masked else 0)
    return {
        "documents": corpus.documents,
        "heldout_documents": corpus.heldout_documents,
        "sentences": whole.sentences,
        "tokens": corpus.tokens,
        "fingerprint": corpus.fingerprint,
        "vocab_size": corpus.tokenizer.vocab_size,
        "document_tokens": _document_lengths(whole) | {"longest": manifest.largest_document},
        "duplicates": manifest.duplicates,
        "duplicate_share": corpus.duplicate_share,
        "deduplicated": manifest.deduplicated,
        "skipped_records": manifest.skipped_records,
        **manifest.fit,
        "seq_len": seq_len,
        "row_fill": float((batch.tokens.segment_ids > 0).mean()),
        "pairs_per_row": float(pairs / stage.batch_size),
        "nsp_balance": float(batch.pairs.labels.sum() / pairs) if pairs else None,
        "examples": [_example(batch, row, corpus.tokenizer) for row in shown],
    }


def _document_lengths(stream: TokenStream) -> dict[str, int]:
    pieces = 1 if stream.size <= _SAMPLED_IDS else 8
    lengths = []
    for piece in range(pieces):
        start = piece * stream.size // pieces
        ids, _ = stream.read(start, start + _SAMPLED_IDS // pieces)
        ids = ids[ids != stream.sentence_id]
        starts = np.flatnonzero(ids == stream.document_id)
        lengths.append(np.diff(np.append(starts, len(ids)) if pieces == 1 else starts) - 1)
    found = np.concatenate(lengths)
    shares = {"p10": 10, "median": 50, "p90": 90} if found.size else {}
    return {name: int(np.percentile(found, share)) for name, share in shares.items()}


def _example(batch: Batch, row: int, tokenizer: Tokenizer) -> dict[str, Any]:
    masked, pairs = batch.masked.weights[row] > 0, batch.pairs.weights[row] > 0
    order = np.argsort(batch.masked.indices[row][masked])
    return {
        "text": tokenizer.decode(batch.tokens.ids[row][batch.tokens.segment_ids[row] > 0]),
        "answers": [tokenizer.decode([n]).strip() for n in batch.masked.labels[row][masked][order]],
        "second_follows_first": (batch.pairs.labels[row][pairs] == 0).tolist(),
    }
