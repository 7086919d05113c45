"""A cross-encoder: the probability that a passage answers a query, from reading the two together."""

import copy
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np
import optax
from scipy.special import expit

from bert_jax.config import Config, TaskConfig
from bert_jax.config.embedder import Reranker
from bert_jax.data.labelled.epochs import LabelFormat, LabelledBatch
from bert_jax.data.labelled.examples import Chunks, Example
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.matches import Matches, distinct, read_matches
from bert_jax.data.labelled.reading import Data, Reader
from bert_jax.data.shuffle import key_of, shuffled
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.candidates import candidate_scores, candidates
from bert_jax.tasks.ranking import correlations
from bert_jax.tasks.search_spec import SearchSpec, are_scored, overlap_correlations
from bert_jax.tasks.task_spec import Examples, Metrics, Outputs, Prediction, hf_labels, with_baseline

log = logging.getLogger(__name__)

_USUAL_NEGATIVES = 3
_NEEDS_QUERIES = (
    "A cross-encoder needs queries, and these are only documents. Give pairs, or use --task embed."
)


class CandidateReader(Reader):
    def __call__(self, data: Data) -> Iterator[Example]:
        if not self.labelled:
            return super().__call__(data)
        return iter(_examples_to_score(read_matches(self.config, data, "--data", "test"), ()))


class Reranking(SearchSpec):
    """An example is a query and a passage. Its label is a whole grade of relevance, or a float score."""

    reader = CandidateReader
    label_format = LabelFormat(dtype="float32")
    fixed_outputs = 1
    pipeline_tag = "text-ranking"
    most_dev_queries = 200  # Each is read with every one of its candidates.
    learns_from_mismatches = True

    _range = 0.0, 1.0  # Of the scores, which are trained on as shares of it.

    @staticmethod
    def model_fields(config: Config, start: Pretrained, training: Matches) -> dict[str, Any]:
        if training.kind == "corpus":
            raise InputError(_NEEDS_QUERIES)
        if start.reranker and start.reranker.prompt:
            log.warning(f"The prompt of {start.name} is not used, in training or by the new model.")
        pooling = {"pooling": start.head.pooling} if start.head and start.scores_pairs else {}
        return {"columns": ("query", "passage")} | pooling

    @staticmethod
    def usual_negatives(training: Matches) -> int:
        has_negatives = training.mismatches or any(len(example.parts) > 2 for example in training.examples)
        return _USUAL_NEGATIVES if training.kind == "pairs" and not has_negatives else 0

    @classmethod
    def accepts(cls, problem_type: str | None, labels: int) -> bool:
        return False  # Nothing in a config.json tells it from a regression.

    def keeps_output_layer(self, start: Pretrained) -> bool:
        return start.scores_pairs

    def as_model(self, model: Pretrained) -> Pretrained:
        return dataclasses.replace(model, reranker=Reranker(seq_len=self.head.seq_len, activation="sigmoid"))

    def adapted(self, settings: TaskConfig, labelled: Examples = ()) -> Self:
        spec = copy.copy(self)
        if are_scored(labelled):
            spec._range = min(x.label for x in labelled), max(x.label for x in labelled)
        return spec

    def training_examples(self, training: Matches) -> list[Example]:
        """Each pair also gets a random negative, or the model would never see an unrelated passage."""
        if training.kind == "scored":
            return training.examples
        pool, examples = training.passages, []
        drawn = shuffled(np.arange(len(training.examples)) % len(pool), len(pool), key_of(0))
        for example, n in zip(training.examples, drawn, strict=True):
            query, positive, *negatives = example.parts
            negatives = [
                x for x in distinct([*negatives, pool[n]]) if folded(x) not in training.known[folded(query)]
            ]
            labelled = (positive, 1), *((text, 0) for text in negatives)
            examples += [dataclasses.replace(example, parts=(query, x), label=y) for x, y in labelled]
        examples += [dataclasses.replace(example, label=0) for example in training.mismatches]
        if all(example.label for example in examples):
            raise InputError("Every query matches every passage, so none has a negative. Check the columns.")
        return examples

    def dev_examples(self, dev: Matches, others: Sequence[str]) -> list[Example]:
        return _examples_to_score(dev, others)

    def target(self, example: Example) -> float:
        low, high = self._range if isinstance(example.label, float) else (0, 1)
        return min(max((example.label - low) / (high - low), 0.0), 1.0)

    def losses(self, outputs: jax.Array, batch: LabelledBatch) -> jax.Array:
        return optax.sigmoid_binary_cross_entropy(outputs[..., 0], batch.labels)

    def dev_loss(self, chunks: Chunks, outputs: Outputs) -> float:
        logits = np.hstack(outputs)
        return float(np.mean(np.logaddexp(0, logits) - logits * [chunk.label for chunk in chunks]))

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        return {"relevance": float(expit(float(outputs[0][0])))}

    def score(self, examples: Examples, predictions: Sequence[Prediction]) -> Metrics:
        predicted = np.array([prediction["relevance"] for prediction in predictions])
        if are_scored(examples):
            scores = correlations(np.array([example.label for example in examples]), predicted)
        else:
            scores = candidate_scores(examples, predicted)
        return with_baseline(scores, self.baseline(examples))

    def baseline(self, examples: Examples) -> Metrics:
        return overlap_correlations(examples) if are_scored(examples) else candidate_scores(examples)

    def error(self, example: Example, prediction: Prediction) -> float | None:
        return miss if (miss := abs(prediction["relevance"] - self.target(example))) > 0.5 else None

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> tuple[list[str], str, str]:
        return parts, f"{label:.4g}", f"{prediction['relevance']:.3f}"

    def to_hf(self) -> dict[str, Any]:
        return hf_labels(["relevance"])


def _examples_to_score(dev: Matches, others: Sequence[str]) -> list[Example]:
    if dev.kind == "corpus":
        raise InputError(_NEEDS_QUERIES)
    if dev.mismatches:
        log.info(f"{len(dev.mismatches):,} pairs are not scored, as their query has no positive to rank.")
    return dev.examples if dev.kind == "scored" else [*candidates(dev, others)]


SPEC = Reranking
