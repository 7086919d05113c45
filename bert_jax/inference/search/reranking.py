"""Scores a query and a passage together, with a cross-encoder."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bert_jax.config import Head
from bert_jax.config.embedder import Reranker
from bert_jax.data.labelled.examples import Example, truncated_chunks
from bert_jax.errors import InputError
from bert_jax.inference.screening import Screen
from bert_jax.inference.session import run_over, settings_for
from bert_jax.model.embedder import ACTIVATIONS
from bert_jax.pretrained import Pretrained
from bert_jax.progress import progress_bar
from bert_jax.tasks.finetuning import spec_of


class CrossEncoder:
    def __init__(self, model: Pretrained, overrides: dict[str, Any]) -> None:
        if not (model.scores_pairs or (model.can_rerank and _picks_one_of_two(model.head))):
            raise _cannot_rerank(model)
        if model.unsupported:
            raise InputError(f"{model.unsupported} Give --rerank another model.")
        self._model, self._settings = model, model.reranker or Reranker()
        declared = {"data.seq_len": self._settings.seq_len} if self._settings.seq_len else {}
        shared = {key: x for key, x in overrides.items() if key.startswith(("speed.", "text.allow_unknown"))}
        self._config = settings_for(model, declared | shared, "search")

    def __call__(self, pairs: Iterable[tuple[str, str]]) -> list[tuple[float, float]]:
        """Each pair's score, and its logit, which still orders the scores that a sigmoid rounds to 1."""
        examples = (Example("", (self._settings.prompt + query, passage)) for query, passage in pairs)
        screened = Screen(self._model, self._config, "pairs to rerank", reranking=True)(examples)
        results = run_over(self._model, "head", self._config, screened, truncated_chunks)
        with progress_bar("reranking", None, unit=" pairs", iterable=results) as bar:
            logits = np.array([self._logit(output) for *_, (output,) in bar], np.float32)
        activation = self._settings.activation if self._model.scores_pairs else "sigmoid"
        scores = ACTIVATIONS[activation](logits)  # type: ignore[arg-type]
        return list(zip(scores.tolist(), logits.tolist(), strict=True))

    def _logit(self, output: np.ndarray) -> float:
        """The sigmoid of the difference of two logits is the softmax probability of the first."""
        relevant = self._model.relevant_class
        return output[0] if relevant is None else output[relevant] - output[1 - relevant]


def _picks_one_of_two(head: Head | None) -> bool:
    if head is None or len(head.labels) != 2:
        return False
    return spec_of(head).problem_type == "single_label_classification"


def _cannot_rerank(model: Pretrained) -> InputError:
    head, otherwise = model.head, ""
    if head and _picks_one_of_two(head) and len(head.columns) != 1:
        otherwise = (
            f" If its classes {' and '.join(head.labels)} do say whether a passage answers a query, call "
            "them irrelevant and relevant in id2label, in the config.json of a copy or an export."
        )
    return InputError(
        f"{model.name} does not give one score for a pair of texts, so it cannot rerank. "
        f"Give --rerank a cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2.{otherwise}"
    )
