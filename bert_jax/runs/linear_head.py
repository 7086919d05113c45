"""The first weights of the `linear` and `few_shot` methods: a head that is fitted to the frozen encoder."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bert_jax.arrays.batch import Tokens
from bert_jax.data.labelled.examples import by_example
from bert_jax.distributed import hosts
from bert_jax.distributed.sharding import place
from bert_jax.engines.encoding import EncodingEngine
from bert_jax.model.weights import Params
from bert_jax.tasks.parts.data import Split
from bert_jax.tasks.parts.loss import TaskLoss

# By a head's activation, the gain and the bias that keep its dense layer where that is nearly linear.
_NEARLY_LINEAR = dict.fromkeys(("relu", "gelu", "biased_gelu"), (1.0, 3.0))
_AROUND_ZERO = 0.25, 0.0


class LinearHead:
    def __init__(self, loss: TaskLoss) -> None:
        self._dataset, self._model_def, self._width = (
            loss.dataset,
            loss.model_def,
            loss.config.model.hidden_size,
        )
        self._engine = EncodingEngine(loss.model_def, loss.compute, _vectors_and_logits, per_token=False)
        self._trains_against_it = loss.config.task.method == "few_shot"
        self._gain, self._bias = _NEARLY_LINEAR.get(loss.dataset.model.head.activation, _AROUND_ZERO)

    def passing_weights(self) -> Params:
        """The layers below the output layer, set to pass the encoder's vector on."""
        shapes = {name: x for name, x in self._model_def.weights.items() if name.startswith("head.")}
        weights = {name: np.full(x.shape, x.mean, np.float32) for name, x in shapes.items()}
        dense = {
            "head.dense.kernel": self._gain * np.eye(self._width, dtype=np.float32),
            "head.dense.bias": np.full(self._width, self._bias, np.float32),
        }
        return weights | {name: x for name, x in dense.items() if name in weights}

    def run(
        self, weights: Params, split: Split, after_batch: Callable[[], None] = lambda: None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each example, what the output layer takes and what it gives."""
        placed = place(weights, self._engine.shardings)
        outputs = by_example(lambda chunks: self._engine(placed, chunks, after_batch), split.chunks)
        pooled = np.stack([np.mean(of_example, 0) for of_example in outputs])
        return pooled[:, : self._width], pooled[:, self._width :]

    def fitted(self, vectors: np.ndarray, rows: np.ndarray) -> Params:
        """The output layer for these rows of the training examples, whose vectors are all given."""

        def fit() -> list[Any]:
            scale = float(np.linalg.norm(vectors[rows] - self._bias, axis=1).mean())
            linear = self._dataset.fit_linear(vectors[rows], rows, scale, soft=self._trains_against_it)
            return [x.tolist() for x in linear]

        kernel, bias = (np.array(x, np.float32) for x in hosts.on_leader(fit))
        return {"head.output.kernel": kernel, "head.output.bias": bias}


def _vectors_and_logits(model: Any, tokens: Tokens) -> jax.Array:
    """One program gives both, since compiling takes longer than running a few examples."""
    vectors = model.vectors(tokens)
    return jnp.concatenate([vectors, model.head.output(vectors)], axis=-1)
