"""A dev set in `finetune` and the same file in `evaluate` get the same scores, from one evaluator."""

import jax
import pytest

import bert_jax
from bert_jax.pretrained import Pretrained
from bert_jax.runs.trainer import Trainer
from tests.support import numbered_tokenizer, untrained
from tests.task_parts import config_of, dataset_of

TEXTS = [(f"w{5 + n} w{20 + n % 4}", f"w{5 + n % 7} w{20 + n % 3} w{30 + n}") for n in range(12)]
PAIRS = [{"query": a, "positive": b} for a, b in TEXTS]
SCORED = [{"sentence1": a, "sentence2": b, "score": n % 5 / 2} for n, (a, b) in enumerate(TEXTS)]
CASES = {
    "reranking": ("rerank", PAIRS),
    "retrieval": ("embed", PAIRS),
    "similarity of vectors": ("embed", SCORED),
    "similarity by a cross-encoder": ("rerank", SCORED),
    "regression": ("regress", SCORED),
    "classification": ("classify", [{"text": a, "label": "xyz"[n % 3]} for n, (a, _) in enumerate(TEXTS)]),
    "label sets": ("multilabel", [{"text": a, "labels": [*"xy"[: n % 3]]} for n, (a, _) in enumerate(TEXTS)]),
    "tagging": ("tag", [{"tokens": b.split(), "tags": ["B-X", "O", "B-Y"]} for _, b in TEXTS]),
    "answers": ("qa", [{"question": a, "context": b, "answer": b.split()[1]} for a, b in TEXTS]),
}


@pytest.fixture(scope="module")
def start():
    return untrained(numbered_tokenizer(50), settings={"model.num_layers": 1})


@pytest.mark.parametrize(
    "protocol", [x if x == "reranking" else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
)
def test_finetune_and_evaluate_give_the_same_scores(start, protocol):
    task, rows = CASES[protocol]
    dataset = dataset_of(start, rows, rows, task)
    trainer = Trainer(config_of(start, task, dataset=dataset), dataset, jax.devices()[:1])
    weights = trainer.initial_weights(start)
    in_finetune = trainer.score(weights, lambda: None).scores
    del in_finetune["loss"]

    model = Pretrained("model", trainer.config.model, weights, start.tokenizer, head=dataset.model.head)
    in_evaluate = bert_jax.evaluate(dataset.model.declare(model), rows)
    assert {dataset.metric, f"baseline_{dataset.metric}"} <= in_finetune.keys()
    assert {name: in_evaluate[name] for name in in_finetune} == pytest.approx(in_finetune, abs=1e-5)
