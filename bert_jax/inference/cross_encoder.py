"""Scores a query and a passage together, with a cross-encoder."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from bert_jax.arrays.probabilities import sigmoid
from bert_jax.config import Head
from bert_jax.config.embedder import RerankerConfig
from bert_jax.data.labelled.beir import Judgements
from bert_jax.data.labelled.examples import Example, truncated_chunks
from bert_jax.evaluation.evaluator import Metrics
from bert_jax.evaluation.reranking import RerankingEvaluator
from bert_jax.inference.loaded import LoadedModel, run_over
from bert_jax.progress import counted
from bert_jax.tasks.screening import MULTILINGUAL_RERANKER, Screen
from bert_jax.tasks.task import model_of

_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.array([math.erf(y / 2**0.5) for y in x], x.dtype)) / 2,
    "sigmoid": sigmoid,
}


class CrossEncoder:
    def __init__(
        self,
        model: LoadedModel,
        head: Head,
        settings: RerankerConfig,
        relevant: int | None,
        overrides: dict[str, Any],
    ) -> None:
        """`relevant` is the class whose probability is the score, if the head has two and not one output."""
        self._model, self._settings, self._relevant = model, settings, relevant
        shared = {key: x for key, x in overrides.items() if key.startswith(("speed.", "text.allow_unknown"))}
        self._config = model.settings(shared, "search", settings.seq_len)
        self._run = model.backend.head(model_of(head), self._config.speed)

    def __call__(self, pairs: Iterable[tuple[str, ...]]) -> list[tuple[float, float]]:
        """Each pair's score, and its logit, which still orders the scores that a sigmoid rounds to 1."""
        examples = (Example("", (self._settings.prompt + query, passage)) for query, passage in pairs)
        screen = Screen(self._model, self._config, "pairs to rerank", MULTILINGUAL_RERANKER, repeats=True)
        seq_len = self._config.data.seq_len
        split = partial(truncated_chunks, tokenizer=self._model.tokenizer, seq_len=seq_len)
        results = run_over(self._run, screen(examples), split, seq_len, 1)
        results = counted(results, "reranking", unit=" pairs")
        logits = np.array([self._logit(output) for *_, (output,) in results], np.float32)
        activation = self._settings.activation if self._relevant is None else "sigmoid"
        scores = _ACTIVATIONS[activation](logits)
        return list(zip(scores.tolist(), logits.tolist(), strict=True))

    def score_collection(self, judgements: Judgements) -> Metrics:
        evaluator = RerankingEvaluator.of(judgements)
        scores = evaluator([{"relevance": logit} for _, logit in self(x.parts for x in evaluator.examples)])
        return scores | {"queries": evaluator.size, "documents": len(judgements.documents)}

    def _logit(self, output: np.ndarray) -> float:
        """The sigmoid of the difference of two logits is the softmax probability of the first."""
        return output[0] if self._relevant is None else output[self._relevant] - output[1 - self._relevant]
