"""A loss that compares all rows with each other, through the step's gradient caching."""

import jax
import numpy as np
import optax
import pytest

from bert_jax.model.definition import ModelDef
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.encoder import EncoderAlone
from bert_jax.training.loss import WholeBatchLoss
from bert_jax.training.step import TrainStep
from tests.support import SMALL_MODEL, assert_close, batch_of, lively, make_train_step, random_examples

ROWS, SEQ_LEN = 16, 16


class InBatchNegatives(WholeBatchLoss):
    """Row n of the first half should pick row n of the second, which is on another device."""

    def __init__(self, masked):
        self.masked, self.compute = masked, masked.compute
        self.model_def = ModelDef(EncoderAlone(masked.config.model, self.compute))

    def batch_shapes(self, rows, seq_len):
        return self.masked.batch_shapes(rows, seq_len)

    def counts(self, batch):
        return {"contrastive": np.float32(ROWS // 2)}

    def encode(self, params, batch, rng):
        return self.model_def.bind(params).encoder(batch.tokens, rng)[:, 1]

    def batch_losses(self, encoded, batch):
        logits = encoded[: ROWS // 2] @ encoded[ROWS // 2 :].T / 8
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, np.arange(ROWS // 2))
        return {"contrastive": losses.sum()}

    def flops_per_row(self, seq_len):
        return 0.0


def toy_step(devices=1, settings=()):
    sizes = {"model.num_layers": 1, "train.batch_size": ROWS, "data.seq_len": SEQ_LEN}
    masked = make_train_step("bert-tiny", SMALL_MODEL | sizes | dict(settings), devices)
    return TrainStep(InBatchNegatives(masked.loss_def), masked.config, masked.mesh)


@pytest.fixture(scope="module")
def one_large_batch():
    """Plain `jax.grad` on one device, with dropout."""
    task = toy_step().loss_def
    params = lively(task.model_def.initialize(0))
    batch = batch_of([[example] for example in random_examples([9, 16, 12, 8] * 4)], task, SEQ_LEN)
    rng = DropoutKeys.for_step(*np.zeros((2, 1), np.uint32), ROWS)
    mean = jax.jit(jax.value_and_grad(lambda p: task.losses(p, batch, rng)["contrastive"] / (ROWS // 2)))
    return (params, batch, rng), *mean(params)


@pytest.mark.parametrize(
    ("devices", "microbatches", "mesh"),
    [
        (4, 2, {"mesh.fsdp": 2}),
        pytest.param(1, 1, {}, marks=pytest.mark.slow),
        pytest.param(1, 8, {}, marks=pytest.mark.slow),
        pytest.param(4, 1, {}, marks=pytest.mark.slow),
        pytest.param(4, 4, {"mesh.tensor": 2}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_the_gradient_is_that_of_one_large_batch(one_large_batch, devices, microbatches, mesh):
    inputs, loss, expected = one_large_batch
    step = toy_step(devices, mesh)
    gradients, terms = jax.jit(
        lambda *inputs: step.gradients(*inputs, microbatches),
        in_shardings=(step.shardings["params"], step.batch_sharding, step.batch_sharding),
    )(*inputs)
    assert max(abs(x).max() for x in expected.values()) > 0.1
    assert_close(gradients | terms, expected | {"contrastive": loss}, 1e-5)
