"""Longformer and BigBird, with random weights, give the probabilities that transformers does."""

import jax
import numpy as np
import pytest

from bert_jax import export, load_model
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.heads import PretrainingModel
from bert_jax.tasks.task import model_of
from tests.support import exhaustive, packed

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
SIZES |= {"max_position_embeddings": 160, "initializer_range": 0.2}
SIZES |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
PATTERNS = {
    "Longformer": {"attention_window": 16, "type_vocab_size": 1},
    "BigBird": {"block_size": 8, "num_random_blocks": 2},  # It attends in full up to 72 tokens.
}
HEADS = ["MaskedLM", "QuestionAnswering"]
HEADS += [pytest.param(x, marks=pytest.mark.slow) for x in ("SequenceClassification", "TokenClassification")]


def pairs_of(tokenizer):
    rng, examples = np.random.default_rng(0), []
    for question, context in ((5, 120), (21, 70), (3, 20), (9, 83)):
        first, second = (rng.integers(5, tokenizer.vocab_size, n).tolist() for n in (question, context))
        first = [tokenizer.cls_id, *first, *[tokenizer.sep_id] * tokenizer.separators]
        examples.append(([*first, *second, tokenizer.sep_id], [0] * len(first) + [1] * (context + 1)))
    return examples


def expected_for(torch, kind, folder, examples):
    """Loaded for each example, since a short one turns BigBird's sparse attention off for good."""
    for ids, types in examples:
        model = kind.from_pretrained(folder).eval()
        typed = {"token_type_ids": torch.tensor([types])} if model.config.type_vocab_size > 1 else {}
        with torch.no_grad():
            outputs = model(torch.tensor([ids]), **typed)
        if "start_logits" in outputs:
            yield torch.stack([outputs.start_logits[0], outputs.end_logits[0]], -1).softmax(0).numpy()
        else:
            yield outputs.logits[0].softmax(-1).numpy()


def ours_for(model, rows):
    task, tokens = model.head and model_of(model.head), packed(rows)
    compute = ComputeConfig()
    model_def = ModelDef(
        task.network.module(model.config, compute)
        if task
        else PretrainingModel(model.config, compute, pairs=False)
    )

    @jax.jit
    def forward(params):
        bound = model_def.bind(params)
        return bound(tokens) if task else bound.token_logits(bound.encoder(tokens))

    for outputs, segments, row in zip(
        np.asarray(forward(model.params)), tokens.segment_ids, rows, strict=True
    ):
        for n in range(len(row)):
            kind = task.head_kind if task else "token"
            own = outputs[n] if kind == "sequence" else outputs[segments == n + 1]
            yield np.asarray(jax.nn.softmax(own, axis=0 if kind == "span" else -1))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", PATTERNS)
@pytest.mark.slow
def test_import_and_export_packed_and_unpacked(torch, story_corpus, tmp_path, family, head):
    check_import_and_export(torch, story_corpus, tmp_path, family, head, PATTERNS[family])


@pytest.mark.parametrize("head", ["QuestionAnswering", *exhaustive("MaskedLM", "SequenceClassification")])
@pytest.mark.slow
def test_longformer_with_a_window_for_each_layer(torch, story_corpus, tmp_path, head):
    pattern = PATTERNS["Longformer"] | {"attention_window": [8, 32]}
    check_import_and_export(torch, story_corpus, tmp_path, "Longformer", head, pattern)
    assert load_model(tmp_path / "b").config.layer_windows == (8, 32)


def check_import_and_export(torch, story_corpus, tmp_path, family, head, pattern):
    import transformers

    torch.manual_seed(0)
    kind, vocab_size = getattr(transformers, f"{family}For{head}"), story_corpus.tokenizer.vocab_size
    kind(kind.config_class(vocab_size=vocab_size, **SIZES, **pattern)).save_pretrained(tmp_path / "a")
    story_corpus.tokenizer.save(tmp_path / "a")
    model = load_model(tmp_path / "a")
    examples = pairs_of(model.tokenizer)
    expected = list(expected_for(torch, kind, tmp_path / "a", examples))
    results = (
        ours_for(model, [[x] for x in examples]),
        ours_for(model, [examples[:1], examples[1:]]),
        expected_for(torch, kind, export(model, tmp_path / "b"), examples),
    )
    errors = [max(abs(a - b).max() for a, b in zip(own, expected, strict=True)) for own in results]
    print(family, head, errors)
    assert max(errors) < 1e-5
