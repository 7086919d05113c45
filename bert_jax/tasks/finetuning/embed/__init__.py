"""An embedding model: texts that match get vectors with a high cosine."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from bert_jax.config import Config, Head, ModelConfig, TaskConfig
from bert_jax.config.embedder import Embedder
from bert_jax.data.labelled.epochs import BaseEpochs
from bert_jax.data.labelled.examples import Chunk, Chunks, Example
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.matches import Matches
from bert_jax.data.labelled.pair_epochs import PairEpochs
from bert_jax.data.lexical import BM25
from bert_jax.data.shuffle import key_of, shuffled
from bert_jax.errors import InputError
from bert_jax.model.compute import ComputeConfig
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.finetuning.embed.contrastive import Contrastive
from bert_jax.tasks.finetuning.embed.pairs import chunks_of, pairs_of
from bert_jax.tasks.ranking import correlations, ranking_scores
from bert_jax.tasks.search_spec import RANKING, SearchSpec, are_scored, overlap_correlations
from bert_jax.tasks.task import Task
from bert_jax.tasks.task_spec import Examples, Metrics, Outputs, Prediction, with_baseline
from bert_jax.tokenization import Tokenizer

_LEAST_DEV_PASSAGES = 1000
_QUERIES_AT_ONCE = 256
_DEPTH = 10


class Embedding(SearchSpec):
    """A dev set is scored pairs; or passages with no label, then queries labelled with rows and grades."""

    own_settings = (
        *SearchSpec.own_settings,
        *("task.dimensions", "task.temperature", "task.query_prompt", "task.document_prompt", "text.layout"),
    )
    usual_batch = 64
    hf_class = "Model"
    pipeline_tag = "sentence-similarity"
    fixed_outputs = 1024  # About a vector's width. It only sizes the parts in which a dev set is encoded.

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self._embedder, self._settings, self._is_scored = head.embedder or Embedder(), TaskConfig(), False

    @classmethod
    def default_length(cls, model: Pretrained) -> int:
        return (model.embedder and model.embedder.seq_len) or super().default_length(model)

    @staticmethod
    def model_fields(config: Config, start: Pretrained, training: Matches) -> dict[str, Any]:
        if start.unsupported and not start.head:
            raise InputError(f"{start.unsupported} To train its encoder alone, `export` it first.")
        old, task = start.embedder or Embedder(normalize=True), config.task
        given = {"query": task.query_prompt, "document": task.document_prompt}
        changes: dict[str, Any] = {"seq_len": config.data.seq_len, "dimensions": None, "similarity": "cosine"}
        changes["prompts"] = old.prompts | {name: x for name, x in given.items() if x is not None}
        if training.kind == "scored" and task.query_prompt is not None:
            changes["default_prompt"] = "query"
        embedder = old.model_copy(update=changes)
        if not embedder.pool_prompt and any(embedder.prompts.values()):
            raise InputError(
                f"{start.name} leaves its prompt out of the pooling, which training does not support. "
                "Start from another model."
            )
        if max(map(len, start.tokenizer.encode_inputs(["", *embedder.prompts.values()]))) + 3 > (
            config.data.seq_len
        ):
            raise InputError(f"A prompt leaves no room for text in {config.data.seq_len} tokens. Shorten it.")
        if max(task.dimensions, default=0) > (width := embedder.width(start.config.hidden_size)):
            raise InputError(f"The vectors of {start.name} have {width} dimensions. Lower task.dimensions.")
        return {"embedder": embedder}

    @classmethod
    def accepts(cls, problem_type: str | None, labels: int) -> bool:
        return False  # Its export has no head, and declares its pooling instead.

    def as_model(self, model: Pretrained) -> Pretrained:
        return dataclasses.replace(model, head=None, embedder=self._embedder)

    def adapted(self, settings: TaskConfig, labelled: Examples = ()) -> Self:
        spec = copy.copy(self)
        spec._settings, spec._is_scored = settings, are_scored(labelled)
        return spec

    def training_examples(self, training: Matches) -> list[Example]:
        if training.kind != "scored" and len(training.passages) < 2:
            raise InputError("Every query has the same match, so none has a negative. Check the columns.")
        return training.examples

    def dev_examples(self, dev: Matches, others: Sequence[str]) -> list[Example]:
        if dev.kind == "scored":
            return dev.examples
        judged, pool = dataclasses.replace(dev, others=()), dev.others or others
        count = min(max(_LEAST_DEV_PASSAGES - len(judged.passages), 0), len(pool))
        documents, queries, qrels = judged.as_collection(
            pool[n] for n in shuffled(np.arange(count), max(len(pool), 1), key_of(0))
        )
        return [*documents.values()] + [
            Example(
                query.location,
                (*query.parts, *documents[next(iter(qrels[id_]))].parts),  # For the report to show.
                [[int(row), grade] for row, grade in qrels[id_].items()],
            )
            for id_, query in queries.items()
        ]

    def chunks(self, examples: Examples, tokenizer: Tokenizer, seq_len: int) -> list[list[Chunk]]:
        return chunks_of(examples, self._embedder, tokenizer, seq_len)

    @staticmethod
    def epoch_size(chunks: Sequence[Chunks]) -> int:
        return len(chunks)

    def epochs(self, examples: Examples, chunks: Sequence[Chunks], config: Config) -> PairEpochs:
        pairs, known = pairs_of(examples, chunks)
        if config.train.batch_size < 2 and (self._is_scored or any(len(x.passages) < 2 for x in pairs)):
            raise InputError("A batch of one pair has nothing to compare it with. Raise --batch-size.")
        return PairEpochs(pairs, known, config.train.batch_size, config.seed, config.train.steps)

    def training_task(
        self, config: ModelConfig, compute: ComputeConfig, epochs: BaseEpochs | None = None
    ) -> Task:
        assert isinstance(epochs, PairEpochs)
        widths = sorted({*self._settings.dimensions, self._embedder.width(config.hidden_size)})
        return Contrastive(
            config,
            self._embedder,
            compute,
            epochs.shape,
            widths=widths,
            temperature=self._settings.temperature,
            scored=self._is_scored,
        )

    def dev_loss(self, chunks: Chunks, outputs: Outputs) -> float:
        return 0.0  # It needs the whole dev set, so `score` gives it.

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        vectors = np.stack(outputs)
        return {"vectors": vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)}

    def score(self, examples: Examples, predictions: Sequence[Prediction]) -> Metrics:
        vectors, temperature = np.stack([x["vectors"] for x in predictions]), self._settings.temperature
        if are_scored(examples):
            gold, cosines = np.array([x.label for x in examples]), (vectors[:, 0] * vectors[:, 1]).sum(1)
            scores = {"loss": _cosent(gold, cosines / temperature)} | correlations(gold, cosines)
            return with_baseline(scores, self.baseline(examples))
        passages, queries = _sides(examples)
        found, losses = [], []
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            asked = vectors[len(passages) + start :][:_QUERIES_AT_ONCE, 0]
            logits = asked @ vectors[: len(passages), 0].T / temperature
            for query, own in zip(queries[start:], logits, strict=False):
                found.append(np.argsort(-own, kind="stable")[: _DEPTH + 1])
                losses.append(logsumexp(own) - logsumexp(own[[row for row, _ in query.label]]))
        return with_baseline(
            {"loss": float(np.mean(losses))} | _ranked(examples, found), self.baseline(examples)
        )

    def baseline(self, examples: Examples) -> Metrics:
        if are_scored(examples):
            return overlap_correlations(examples)
        passages, queries = _sides(examples)
        bm25 = BM25(passage.parts[0] for passage in passages)
        return _ranked(examples, (bm25.top(query.parts[0], _DEPTH + 1) for query in queries))

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> tuple[list[str], str, str]:
        return parts, f"{label:.4g}" if isinstance(label, float) else "a match", f"{prediction['cosine']:.3f}"


def _sides(examples: Examples) -> tuple[Examples, Examples]:
    passages = sum(example.label is None for example in examples)
    return examples[:passages], examples[passages:]


def _ranked(examples: Examples, found: Iterable[np.ndarray]) -> Metrics:
    """A query that is among the passages does not count as its own hit."""
    passages, queries = _sides(examples)
    rows_of = {folded(x.parts[0]): str(row) for row, x in enumerate(passages)}
    qrels = {str(n): {str(row): grade for row, grade in x.label} for n, x in enumerate(queries)}
    rankings = {
        id_: [row for row in map(str, rows) if row in qrels[id_] or row != rows_of.get(folded(x.parts[0]))]
        for id_, x, rows in zip(qrels, queries, found, strict=True)
    }
    return {name: x for name, x in ranking_scores(rankings, qrels).items() if name in RANKING}


def _cosent(gold: np.ndarray, logits: np.ndarray) -> float:
    """In time linear in the pairs: each is set against the running total of all with lower scores."""
    order = np.argsort(gold, kind="stable")
    below = np.append(-np.inf, np.logaddexp.accumulate(logits[order].astype(float)))
    return float(np.logaddexp(0, logsumexp(below[np.searchsorted(gold[order], gold)] - logits)))


SPEC = Embedding
