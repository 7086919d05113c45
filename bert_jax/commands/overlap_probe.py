"""The examples of `--probe overlap`, which needs no labels: by how much do two passages overlap?

Counting words solves it. A model that learns it slowly does badly on pairs of texts, whatever its loss.
"""

import random
from collections.abc import Sequence
from typing import Any

from bert_jax.config.task import OVERLAP
from bert_jax.data.pretraining.heldout import sample_text
from bert_jax.data.store import TokenStream
from bert_jax.errors import InputError
from bert_jax.tokenization import Tokenizer

_PASSAGE_TOKENS, _MOST_TOKENS = 16, 250_000
_LEAST_DOCUMENTS = 2

Records = list[dict[str, Any]]


def overlap_records(
    streams: Sequence[TokenStream], tokenizer: Tokenizer, counts: tuple[int, int]
) -> tuple[Records, Records]:
    """That many for training and for scoring, from different held-out documents."""
    length, generator = _PASSAGE_TOKENS, random.Random(0)
    texts = [sample_text(stream, _MOST_TOKENS // len(streams)) for stream in streams]
    documents = [
        x.tokens[start:stop] for x in texts for start, stop, _ in x.spans if stop - start > 2 * length
    ]
    if len(documents) < _LEAST_DOCUMENTS:
        raise InputError(
            f"--probe {OVERLAP} needs {_LEAST_DOCUMENTS} held-out documents of over {2 * length} tokens, and "
            f"there are {len(documents)}. Give --eval-data, or a labelled file as --probe."
        )

    def record(among: Sequence[Any]) -> dict[str, Any]:
        tokens, shift = generator.choice(among), generator.randrange(length + 1)
        start = generator.randrange(len(tokens) - 2 * length)
        passages = [tokenizer.decode(tokens[at : at + length]) for at in (start, start + shift)]
        generator.shuffle(passages)
        return {"sentence1": passages[0], "sentence2": passages[1], "label": 1 - shift / length}

    cut = len(documents) * 3 // 4
    train, dev = documents[:cut], documents[cut:]
    return [record(train) for _ in range(counts[0])], [record(dev) for _ in range(counts[1])]
