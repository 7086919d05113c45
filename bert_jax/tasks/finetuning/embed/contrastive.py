"""The losses of an embedding model. Each compares all the texts of a batch."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from bert_jax.arrays.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.config.embedder import Embedder
from bert_jax.data.labelled.pair_epochs import PairBatch, PairShape
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef, Params
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.embedder import EmbeddingModel, Vectors, normalize
from bert_jax.sizing.workload import multiplications
from bert_jax.tasks.task import Sums, WholeBatchTask

_TERM = "contrastive"


class Contrastive(WholeBatchTask):
    """InfoNCE over in-batch and hard negatives; or, for `scored` pairs, CoSENT (Su 2022).

    The loss is the mean over the first `widths` of each vector, as in Matryoshka (Kusupati et al. 2022).
    """

    def __init__(
        self,
        config: ModelConfig,
        embedder: Embedder,
        compute: ComputeConfig,
        shape: PairShape,
        *,
        widths: Sequence[int],
        temperature: float,
        scored: bool,
    ) -> None:
        self.model_def, self.compute = ModelDef(EmbeddingModel(config, embedder, compute)), compute
        self._config, self._shape = config, shape
        self._widths, self._temperature, self._scored = widths, temperature, scored

    def batch_shapes(self, rows: int, seq_len: int) -> PairBatch:
        arrays = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self._shape.zeros(rows))
        return PairBatch(Tokens(*[jax.ShapeDtypeStruct((rows, seq_len), "int32")] * 4), *arrays)

    def counts(self, batch: PairBatch) -> Sums:
        return {_TERM: jnp.ones(()) if self._scored else batch.weights.sum()}

    def encode(self, params: Params, batch: PairBatch, rng: DropoutKeys) -> Vectors:
        return self.model_def.bind(params)(batch.tokens, rng)[:, : self._shape.slots]

    def batch_losses(self, encoded: Vectors, batch: PairBatch) -> Sums:
        vectors = jax.lax.collapse(encoded, 0, 2)
        of_queries = batch.query_slots, batch.targets, batch.candidates, batch.scores, batch.weights
        slots, targets, candidates, scores, weights = (
            jax.lax.collapse(x, 0, 2)[: self._shape.queries] for x in of_queries
        )
        queries, passages = vectors[slots], vectors[batch.passage_slots.ravel()[: self._shape.passages]]

        def loss(width: int) -> jax.Array:
            asked, found = normalize(queries[:, :width]) / self._temperature, normalize(passages[:, :width])
            own = (asked * found[targets]).sum(-1)
            if self._scored:
                is_ordered = (scores[:, None] < scores) & (weights[:, None] * weights > 0)
                return jax.nn.softplus(_logsumexp(own[:, None] - own, is_ordered, axis=None))
            logits = jnp.einsum("qe,pe->qp", asked, found, precision="highest")
            return ((_logsumexp(logits, candidates, axis=1) - own) * weights).sum()

        return {_TERM: jnp.stack([loss(width) for width in self._widths]).mean()}

    def flops_per_row(self, seq_len: int) -> float:
        """Without the second forward pass of gradient caching, which like rematerialisation is overhead."""
        return 6 * seq_len * multiplications(self._config, seq_len)


def _logsumexp(x: jax.Array, counted: jax.Array, axis: int | None) -> jax.Array:
    return jax.nn.logsumexp(jnp.where(counted, x, -1e30), axis)
