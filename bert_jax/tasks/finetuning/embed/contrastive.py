"""The losses of an embedding model. Each compares all the texts of a batch, or of the dev set."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp

from bert_jax.config import Config
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.data.labelled.examples import Chunks, Outputs
from bert_jax.data.nearest import normalized
from bert_jax.evaluation.similarity import are_scored
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.embedder import Vectors, normalize
from bert_jax.model.weights import Params
from bert_jax.pretrained import EMBEDDER
from bert_jax.sizing.workload import multiplications
from bert_jax.tasks.finetuning.embed.epochs import PairBatch, PairEpochs
from bert_jax.tasks.finetuning.embed.linear_layer import fitted_layer
from bert_jax.tasks.parts.data import Split
from bert_jax.tasks.parts.dataset import Dataset
from bert_jax.tasks.parts.loss import TaskLoss, shapes_of
from bert_jax.training.loss import Sums, WholeBatchLoss

_TERM = "contrastive"
_QUERIES_AT_ONCE = 256


class Contrastive(TaskLoss, WholeBatchLoss):
    """InfoNCE over in-batch and hard negatives; or, for scored pairs, CoSENT (Su 2022).

    The loss is the mean over the whole vector and its first `task.dimensions`, as in Matryoshka (Kusupati
    et al. 2022).
    """

    epochs: PairEpochs

    def __init__(self, dataset: Dataset, config: Config, compute: ComputeConfig, epochs: PairEpochs) -> None:
        super().__init__(dataset, config, compute, epochs)
        embedder = dataset.model.head.embedder or EmbedderConfig()
        width, self._added = embedder.width(config.model.hidden_size), list[str]()
        if config.task.method == "linear":  # It has added the last dense layer, and trains only that.
            *older, last = (f"{EMBEDDER}dense.{n}." for n in range(len(embedder.dense)))
            self.frozen, self._added = tuple(older), [f"{last}kernel"]
        self._widths, self._temperature = sorted({*config.task.dimensions, width}), config.task.temperature
        self._scored = are_scored(dataset.train.examples)

    def neutral_weights(self) -> Params:
        return dict.fromkeys(self._added, np.eye(self._widths[-1], dtype=np.float32))

    def fitted_weights(self, encode: Callable[[Chunks], Outputs]) -> Params:
        return {name: fitted_layer(self.dataset, self.config, encode) for name in self._added}

    def batch_shapes(self, rows: int, seq_len: int) -> PairBatch:
        return PairBatch(*shapes_of(rows, seq_len, self.epochs.shape.zeros(rows)))

    def counts(self, batch: PairBatch) -> Sums:
        return {_TERM: jnp.ones(()) if self._scored else batch.weights.sum()}

    def encode(self, params: Params, batch: PairBatch, rng: DropoutKeys) -> Vectors:
        return self.model_def.bind(params)(batch.tokens, rng)[:, : self.epochs.shape.slots]

    def batch_losses(self, encoded: Vectors, batch: PairBatch) -> Sums:
        vectors = jax.lax.collapse(encoded, 0, 2)
        of_queries = batch.query_slots, batch.targets, batch.candidates, batch.scores, batch.weights
        slots, targets, candidates, scores, weights = (
            jax.lax.collapse(x, 0, 2)[: self.epochs.shape.queries] for x in of_queries
        )
        queries, passages = vectors[slots], vectors[batch.passage_slots.ravel()[: self.epochs.shape.passages]]

        def loss(width: int) -> jax.Array:
            asked, found = normalize(queries[:, :width]) / self._temperature, normalize(passages[:, :width])
            positive = (asked * found[targets]).sum(-1)
            if self._scored:
                is_ordered = (scores[:, None] < scores) & (weights[:, None] * weights > 0)
                return jax.nn.softplus(_logsumexp(positive[:, None] - positive, is_ordered, axis=None))
            logits = jnp.einsum("qe,pe->qp", asked, found, precision="highest")
            return ((_logsumexp(logits, candidates, axis=1) - positive) * weights).sum()

        return {_TERM: jnp.stack([loss(width) for width in self._widths]).mean()}

    def soft_terms(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        widths = (jnp.square(normalize(outputs[..., :n]) - normalize(targets[..., :n])) for n in self._widths)
        return jnp.stack([x.sum(-1) for x in widths]).mean(0)

    def dev_loss(
        self, dev: Split, outputs: Outputs, params: Params, after_batch: Callable[[], None]
    ) -> float:
        """The whole dev set is one batch, so this is computed on the host, in memory linear in its size."""
        vectors = normalized(np.stack(outputs))
        if are_scored(dev.examples):
            cosines = (vectors[::2] * vectors[1::2]).sum(1)
            return _cosent(np.array([example.label for example in dev.examples]), cosines / self._temperature)
        queries, losses = [example for example in dev.examples if example.label is not None], []
        passages, asked = np.split(vectors, [len(vectors) - len(queries)])
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            logits = asked[start : start + _QUERIES_AT_ONCE] @ passages.T / self._temperature
            for query, row in zip(queries[start:], logits, strict=False):
                losses.append(logsumexp(row) - logsumexp(row[[positive for positive, _ in query.label]]))
        return float(np.mean(losses))

    def flops_per_row(self, seq_len: int) -> float:
        """Without the second forward pass of gradient caching, which like rematerialisation is overhead."""
        return 6 * seq_len * multiplications(self.config.model, seq_len)


def _logsumexp(x: jax.Array, counted: jax.Array, axis: int | None) -> jax.Array:
    return jax.nn.logsumexp(jnp.where(counted, x, -1e30), axis)


def _cosent(gold: np.ndarray, logits: np.ndarray) -> float:
    """In time linear in the pairs: each is set against the running total of all with lower scores."""
    order = np.argsort(gold, kind="stable")
    below = np.append(-np.inf, np.logaddexp.accumulate(logits[order].astype(float)))
    return float(np.logaddexp(0, logsumexp(below[np.searchsorted(gold[order], gold)] - logits)))
