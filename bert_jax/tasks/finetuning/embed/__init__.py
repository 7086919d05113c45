"""An embedding model: texts that match get vectors with a high cosine."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_jax.config import Config, Head
from bert_jax.config.embedder import DenseLayer, EmbedderConfig
from bert_jax.data.labelled.beir import Judgements
from bert_jax.data.labelled.examples import (
    Chunk,
    Chunks,
    Example,
    Examples,
    Outputs,
    Prediction,
    text_capacity,
)
from bert_jax.data.labelled.matches import Matches
from bert_jax.data.nearest import normalized
from bert_jax.data.shuffle import key_of, shuffled
from bert_jax.errors import InputError
from bert_jax.evaluation.retrieval import RetrievalEvaluator, retrieval_examples
from bert_jax.evaluation.similarity import are_scored
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.finetuning.embed.epochs import PairEpochs
from bert_jax.tasks.finetuning.embed.pairs import chunks_of, pairs_of
from bert_jax.tasks.finetuning.embed.transfer import VectorTransfer
from bert_jax.tasks.parts.data import Split
from bert_jax.tasks.parts.model import HubNames, TaskModel
from bert_jax.tasks.parts.search_data import SearchData
from bert_jax.tasks.screening import MULTILINGUAL_EMBEDDER
from bert_jax.tasks.task import Task, TaskSettings

_LEAST_DEV_PASSAGES = 1000


class PairData(SearchData):
    wider_model = MULTILINGUAL_EMBEDDER

    @staticmethod
    def fields_from(train: Matches, config: Config, start: Pretrained) -> dict[str, Any]:
        if start.unsupported and not start.head:
            raise InputError(f"{start.unsupported} To train its encoder alone, `export` it first.")
        old, task = start.embedder or EmbedderConfig(normalize=True), config.task
        given = {"query": task.query_prompt, "document": task.document_prompt}
        changes: dict[str, Any] = {"seq_len": config.data.seq_len, "dimensions": None, "similarity": "cosine"}
        changes["prompts"] = old.prompts | {name: x for name, x in given.items() if x is not None}
        if train.kind == "scored" and task.query_prompt is not None:
            changes["default_prompt"] = "query"
        embedder = old.model_copy(update=changes)
        if train.kind == "corpus" and task.method == "linear":
            outputs = embedder.width(start.config.hidden_size)
            layer = DenseLayer(outputs=outputs, bias=False, activation="identity")
            embedder = embedder.model_copy(update={"dense": (*embedder.dense, layer)})
        if not embedder.pool_prompt and any(embedder.prompts.values()):
            raise InputError(
                f"{start.name} leaves its prompt out of the pooling, which training does not support. "
                "Start from another model."
            )
        longest = max(map(len, start.tokenizer.encode_inputs(["", *embedder.prompts.values()])))
        if longest >= text_capacity(start.tokenizer, config.data.seq_len, 1):
            raise InputError(f"A prompt leaves no room for text in {config.data.seq_len} tokens. Shorten it.")
        if max(task.dimensions, default=0) > (width := embedder.width(start.config.hidden_size)):
            raise InputError(f"The vectors of {start.name} have {width} dimensions. Lower task.dimensions.")
        return {"embedder": embedder}

    @staticmethod
    def examples_of(train: Matches, dev: Matches) -> tuple[list[Example], list[Example]]:
        if train.kind != "scored" and len(train.passages) < 2:
            raise InputError("Every query has the same match, so none has a negative. Check the columns.")
        return train.examples, dev.examples if dev.kind == "scored" else _collection(dev, train.passages)

    def chunks(self, examples: Examples) -> list[list[Chunk]]:
        return chunks_of(examples, _settings(self.head), self.tokenizer, self.config.data.seq_len)

    def epoch_size(self, split: Split) -> int:
        return len(split.examples)

    def epochs(self, split: Split, config: Config) -> PairEpochs:
        pairs, known = pairs_of(split.examples, split.chunks)
        needs_others = are_scored(split.examples) or any(len(pair.passages) < 2 for pair in pairs)
        if needs_others and config.train.batch_size < 2:
            raise InputError("A batch of one pair has nothing to compare it with. Raise --batch-size.")
        return PairEpochs(pairs, known, config.train.batch_size, config.seed, config.train.steps)


def _collection(dev: Matches, others: Sequence[str]) -> list[Example]:
    """The dev set's queries and passages, with enough `others` to make the search hard."""
    judged, pool = dataclasses.replace(dev, others=()), dev.others or others
    count = min(max(_LEAST_DEV_PASSAGES - len(judged.passages), 0), len(pool))
    drawn = shuffled(np.arange(count), max(len(pool), 1), key_of(0))
    documents, queries, qrels = judged.as_collection(pool[n] for n in drawn)
    for id_, query in queries.items():  # Each gets its first positive, for the report to show.
        positive = documents[next(iter(qrels[id_]))]
        queries[id_] = dataclasses.replace(query, parts=(*query.parts, *positive.parts))
    return retrieval_examples(Judgements(documents, queries, qrels), list(documents))


def _settings(head: Head) -> EmbedderConfig:
    return head.embedder or EmbedderConfig()


class VectorModel(TaskModel):
    fixed_outputs = 0
    hub = HubNames("Model", "sentence-similarity")
    network_name = "bert_jax.tasks.finetuning.embed.network:VectorNetwork"

    @classmethod
    def declared_length(cls, start: Pretrained) -> int | None:
        return start.embedder.seq_len if start.embedder else None

    @classmethod
    def accepts(cls, problem_type: str | None, labels: int) -> bool:
        return False  # Its export has no head, and declares its pooling instead.

    def declare(self, model: Pretrained) -> Pretrained:
        return dataclasses.replace(model, head=None, embedder=_settings(self.head))

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        """The vector of one text, or the cosine of a scored pair."""
        first, *second = normalized(np.stack(outputs))
        return {"relevance": (first * second[0]).sum()} if second else {"vector": first}


_KEYS = (
    *("task.hard_negatives", "task.miner", "task.unlabelled", "task.dimensions", "task.temperature"),
    *("task.query_prompt", "task.document_prompt", "task.method", "text.layout"),
)
TASK = Task(
    settings=TaskSettings(
        keys=_KEYS,
        batch_size=64,
        usage="search {} --data YOUR_TEXT --query QUERY",
        has_new_head=False,
        starts_from_embedder=True,
    ),
    data=PairData,
    model=VectorModel,
    loss_name="bert_jax.tasks.finetuning.embed.contrastive:Contrastive",
    evaluator=RetrievalEvaluator,
    transfer=VectorTransfer,
)
