import json
import math
from collections import Counter

import pytest

import bert_jax


def test_an_export_is_scored_beside_word_frequencies_and_by_character(small_bert, stories, caplog):
    scores = bert_jax.evaluate(small_bert, stories)
    texts = [json.loads(line)["text"] for line in stories.read_text().splitlines()]
    counts = Counter(id_ for ids in bert_jax.load_tokenizer(small_bert).encode_batch(texts) for id_ in ids)
    entropy = -sum(n * math.log(n / counts.total()) for n in counts.values()) / counts.total()
    assert scores["baseline_mlm_loss"] == pytest.approx(entropy, abs=0.1)
    assert scores["baseline_mlm_accuracy"] == pytest.approx(max(counts.values()) / counts.total(), abs=0.04)
    for prefix in ("", "baseline_"):
        total = scores[f"{prefix}mlm_loss"] * counts.total()
        assert scores[f"{prefix}loss_per_character"] == pytest.approx(total / len("".join(texts)), rel=0.05)
    assert "unmasked tokens of --data" in caplog.text
    assert "do not compare across tokenizers" in caplog.text
