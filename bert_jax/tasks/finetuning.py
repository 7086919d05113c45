"""Classification, regression, question answering and tagging: one head, and a loss for each."""

import jax
import jax.numpy as jnp
import optax

from bert_jax.batch import Labelled, Tokens, empty_labels
from bert_jax.config import Head, ModelConfig
from bert_jax.model.blueprint import Blueprint, Params
from bert_jax.model.dropout import Noise
from bert_jax.model.execution import Execution
from bert_jax.model.task_head import FineTunedModel, members
from bert_jax.tasks import Sums, encoder_multiplies


class FineTuning:
    def __init__(self, config: ModelConfig, head: Head, execution: Execution) -> None:
        self.config, self.head, self.execution = config, head, execution
        self.loss_weights: dict[str, float] = {}
        self.blueprint = Blueprint(FineTunedModel(config, head, execution))

    def batch_shapes(self, rows: int, seq_len: int) -> Labelled:
        tokens = Tokens(*[jax.ShapeDtypeStruct((rows, seq_len), "int32")] * 4)
        labels = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in empty_labels(self.head.task, rows, seq_len))
        return Labelled(tokens, *labels)

    def counts(self, batch: Labelled) -> Sums:
        return {self.head.task: batch.weights.sum()}

    def losses(self, params: Params, batch: Labelled, noise: Noise) -> Sums:
        outputs = self.blueprint.bind(params)(batch.tokens, noise)
        if self.head.task == "regress":
            losses = jnp.square((outputs[..., 0] - batch.labels) / self.head.spread)
        elif self.head.task == "qa":
            losses = _span_losses(outputs, batch)
        else:
            losses = optax.softmax_cross_entropy_with_integer_labels(outputs, batch.labels)
        return {self.head.task: (losses * batch.weights).sum()}

    def flops_per_row(self, seq_len: int) -> float:
        return 6 * seq_len * encoder_multiplies(self.config, seq_len)


def _span_losses(logits: jax.Array, batch: Labelled) -> jax.Array:
    """The mean of the start's and the end's cross-entropy, each over the tokens of one segment."""
    own = members(batch.tokens)[..., None]
    is_label = own & (batch.tokens.positions[:, None, :, None] == batch.labels[:, :, None, :])
    log_chances = jax.nn.log_softmax(jnp.where(own, logits[:, None], -1e30), axis=2)
    return -jnp.where(is_label, log_chances, 0).sum(2).mean(-1)
