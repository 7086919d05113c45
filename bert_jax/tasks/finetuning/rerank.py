"""A cross-encoder: the probability that a passage answers a query, from reading the two together."""

import dataclasses
import logging
import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from bert_jax.arrays.probabilities import sigmoid
from bert_jax.config import Config, Head
from bert_jax.config.embedder import RerankerConfig
from bert_jax.data.labelled.examples import Chunks, Example, Examples, Outputs, Prediction
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.matches import Matches, distinct, read_matches
from bert_jax.data.labelled.reading import Reader
from bert_jax.data.lexical import BM25
from bert_jax.data.readers import Data
from bert_jax.data.shuffle import key_of, shuffled
from bert_jax.errors import InputError
from bert_jax.evaluation.reranking import RerankingEvaluator, candidates
from bert_jax.evaluation.similarity import Judged, are_scored
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.kinds import scores_pairs
from bert_jax.tasks.parts.epochs import LabelFormat
from bert_jax.tasks.parts.model import HubNames, TaskModel
from bert_jax.tasks.parts.search_data import SearchData
from bert_jax.tasks.parts.transfer import SearchTransfer, is_query, query_from
from bert_jax.tasks.screening import MULTILINGUAL_RERANKER
from bert_jax.tasks.task import Task, TaskSettings

log = logging.getLogger(__name__)

_USUAL_NEGATIVES = 3
_HITS = 10  # Of BM25, from which a passage is drawn for the teacher to label.
_NEEDS_QUERIES = (
    "A cross-encoder needs queries, and these are only documents. Give pairs, or use --task embed."
)


class CandidateReader(Reader):
    def __call__(self, data: Data) -> Iterator[Example]:
        if not self.labelled:
            return super().__call__(data)
        matches = read_matches(self.config, data, "--data", "test")
        return iter(_examples_to_score(matches, matches, ()))


class CandidateData(SearchData):
    """An example is a query and a passage. Its label is a whole grade of relevance, or a float score."""

    reader = CandidateReader
    label_format = LabelFormat(dtype="float32")
    wider_model = MULTILINGUAL_RERANKER
    most_dev_queries = 200  # Fewer, since the model reads a query once for each of its candidates.
    learns_from_mismatches = True

    @staticmethod
    def fields_from(train: Matches, config: Config, start: Pretrained) -> dict[str, Any]:
        if train.kind == "corpus":
            raise InputError(_NEEDS_QUERIES)
        if start.reranker and start.reranker.prompt:
            log.warning(f"The prompt of {start.name} is not used, in training or by the new model.")
        pooling = {"pooling": start.head.pooling} if start.head and scores_pairs(start) else {}
        return {"columns": ("query", "passage")} | pooling

    @staticmethod
    def usual_negatives(train: Matches) -> int:
        has_negatives = train.mismatches or any(len(example.parts) > 2 for example in train.examples)
        return _USUAL_NEGATIVES if train.kind == "pairs" and not has_negatives else 0

    @staticmethod
    def examples_of(train: Matches, dev: Matches) -> tuple[list[Example], list[Example]]:
        examples = train.examples if train.kind == "scored" else _with_random_negatives(train)
        return _judged(examples, train), _examples_to_score(dev, train, train.passages)

    def target(self, example: Example) -> float:
        return cast(Judged, example).relevance


def _with_random_negatives(train: Matches) -> list[Example]:
    """Each pair also gets a random negative, or the model would never see an unrelated passage."""
    pool, examples = train.passages, []
    drawn = shuffled(np.arange(len(train.examples)) % len(pool), len(pool), key_of(0))
    for example, n in zip(train.examples, drawn, strict=True):
        query, positive, *negatives = example.parts
        known = train.known[folded(query)]
        negatives = [text for text in distinct([*negatives, pool[n]]) if folded(text) not in known]
        labelled = (positive, 1), *((text, 0) for text in negatives)
        examples += [dataclasses.replace(example, parts=(query, x), label=y) for x, y in labelled]
    examples += [dataclasses.replace(example, label=0) for example in train.mismatches]
    if all(example.label for example in examples):
        raise InputError("Every query matches every passage, so none has a negative. Check the columns.")
    return examples


def _judged(examples: Examples, train: Matches) -> list[Example]:
    """A score is trained on as its share of the range of the training scores."""
    scores = [example.label for example in train.examples] if train.kind == "scored" else [0, 1]
    low, high = min(scores), max(scores)
    shares = (min(max((x.label - low) / (high - low), 0), 1) for x in examples)
    return [
        Judged(x.location, x.parts, x.label, x.id, x.row, relevance=share)
        for x, share in zip(examples, shares, strict=True)
    ]


def _examples_to_score(dev: Matches, train: Matches, others: Sequence[str]) -> list[Example]:
    if dev.kind == "corpus":
        raise InputError(_NEEDS_QUERIES)
    if dev.mismatches:
        log.info(f"{len(dev.mismatches):,} pairs are not scored, as their query has no positive to rank.")
    return _judged(dev.examples, train) if dev.kind == "scored" else [*candidates(dev, others)]


class RelevanceModel(TaskModel):
    """Its config.json is like a regression's, so only an export from here is recognised as this task."""

    fixed_outputs = 1
    hub = HubNames(pipeline_tag="text-ranking", label="relevance")

    def keeps_output_layer(self, start: Pretrained) -> bool:
        return scores_pairs(start)

    def declare(self, model: Pretrained) -> Pretrained:
        declared = RerankerConfig(seq_len=self.head.seq_len, activation="sigmoid")
        return dataclasses.replace(model, reranker=declared)

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        return {"relevance": float(sigmoid(float(outputs[0][0])))}


class CandidateTransfer(SearchTransfer):
    """A query is paired with BM25's hits for it, as those are what a reranker meets."""

    @classmethod
    def head_of(cls, model: Pretrained, task: str) -> Head | None:
        """A published cross-encoder loads as a regression."""
        return Head(**dict(model.head) | {"task": task}) if model.head and scores_pairs(model) else None

    def real_inputs(self) -> list[Example]:
        rng, pairs = random.Random(0), [x for x in self.extra if len(x.parts) == 2]
        queries = [text for text in self._single_texts if is_query(text)]
        own = [(query_from(text, rng), text) for text in self._single_texts if not is_query(text)]
        hits = [(query, text) for query in queries for text in self._hits(query)[:_USUAL_NEGATIVES]]
        return [*self.train.examples, *pairs, *(Example("", parts) for parts in (*own, *hits))]

    def variant(self, example: Example, other: Example, rng: random.Random) -> Example:
        if are_scored(self.train.examples):
            return super().variant(example, other, rng)
        query = rng.choice([example.parts[0], query_from(other.parts[1], rng)])
        return Example("", (query, rng.choice(self._hits(query) or [other.parts[1]])))

    @cached_property
    def _single_texts(self) -> list[str]:
        return [piece.parts[0] for x in self.extra if len(x.parts) == 1 for piece in self.pieces(x)]

    @cached_property
    def _index(self) -> tuple[list[str], BM25]:
        pool = [*self.pool, *(text for text in self._single_texts if not is_query(text))]
        return pool, BM25.of(pool)

    def _hits(self, query: str) -> list[str]:
        pool, bm25 = self._index
        return [pool[row] for row in bm25.top(query, _HITS)]


TASK = Task(
    settings=TaskSettings(keys=("task.hard_negatives", "task.miner", "task.unlabelled"), has_new_head=False),
    data=CandidateData,
    model=RelevanceModel,
    loss_name="bert_jax.tasks.parts.loss:RelevanceLoss",
    evaluator=RerankingEvaluator,
    transfer=CandidateTransfer,
)
