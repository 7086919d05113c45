"""What the loop needs to fine-tune: a train step, first weights and batches. It opens no folder."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from bert_jax.config import Config, load_config
from bert_jax.config.stages import Stage
from bert_jax.distributed.sharding import build_mesh, place
from bert_jax.errors import InputError
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.kernel_check import check_kernel
from bert_jax.model.kernel_trial import after_trial
from bert_jax.model.weights import Params
from bert_jax.pretrained import Pretrained
from bert_jax.runs.linear_head import LinearHead
from bert_jax.runs.precision import training_precision
from bert_jax.runs.recipe import NARROW
from bert_jax.tasks.dev_scoring import DevScorer
from bert_jax.tasks.parts.dataset import Dataset
from bert_jax.tasks.parts.distillation import Distillation
from bert_jax.tasks.parts.epochs import BaseEpochs
from bert_jax.tasks.parts.pooled_loss import pooled_if_long
from bert_jax.tasks.parts.transfer_set import StudentEpochs, TransferSet
from bert_jax.tasks.task import task_named
from bert_jax.training.layout import check_memory, layout_for
from bert_jax.training.loop import Ending, Loop
from bert_jax.training.loss import WholeBatchLoss
from bert_jax.training.monitor import Monitor
from bert_jax.training.step import TrainStep
from bert_jax.transforms.pooling_layer import last_layer, pooling_weights

log = logging.getLogger(__name__)

FirstWeights = Callable[[np.ndarray], Params]


class Trainer:
    def __init__(
        self,
        config: Config,
        dataset: Dataset,
        devices: Sequence[Any],
        precision: str | None = None,
        transfer_set: TransferSet | None = None,
    ) -> None:
        """Nothing is compiled until it is used. `precision` is that of the steps, if a run has chosen it."""
        self.precision = precision or training_precision(config, devices[0])
        self.config, self.dataset = config, dataset
        taught = transfer_set and StudentEpochs(transfer_set, config)
        self.epochs = taught or dataset.data.epochs(dataset.train, config)
        # The mesh is laid out for packed rows, where the run's config counts examples.
        shape = {
            "train.batch_size": self.epochs.most_rows(config.train.steps),
            "data.seq_len": self.epochs.row_length,
        }
        check_memory(packed := load_config(config, shape), devices)
        mesh = build_mesh(layout_for(packed, devices), devices)
        compute = ComputeConfig.choose(after_trial(packed, devices).speed, mesh)
        if compute.scan_layers and 0 < config.task.frozen_layers < config.model.num_layers:
            log.info("The layers are unrolled, since a scan would compute gradients for the frozen ones too.")
            compute = dataclasses.replace(compute, scan_layers=False)
        # Scores, thresholds and calibrations then hold for the model as `predict` and `evaluate` run it.
        self.predicting, compute = compute, dataclasses.replace(compute, dtype=getattr(jnp, self.precision))
        loss = task_named(config.task.name).loss(dataset, config, compute, self.epochs)
        loss = self.loss = Distillation(loss) if taught else pooled_if_long(loss)
        self.layout = layout_for(packed, devices, whole_batch=isinstance(loss, WholeBatchLoss))
        loss.frozen = (*frozen_prefixes(config), *loss.frozen)
        if not loss.trainable(loss.model_def.weights):
            raise InputError(
                "With every layer frozen, this model has nothing to train. Lower task.frozen_layers."
            )
        self.train_step = TrainStep(loss, config, mesh)
        self.check_kernel = cache(partial(check_kernel, config.model, self.epochs.row_length, compute))

    @cached_property
    def score(self) -> DevScorer:
        return DevScorer(self.loss, self.predicting)

    @cached_property
    def linear_head(self) -> LinearHead:
        return LinearHead(self.loss)

    def initial_weights(self, start: Pretrained, *, quiet: bool = False) -> Params:
        return self.first_weights(start, quiet=quiet)(self.dataset.train.all_rows)

    def unchanged_weights(self, start: Pretrained) -> Params:
        """Those with which an embedder gives the vectors of `start`: any new layer passes its input on."""
        inherited = self.dataset.model.network.inherited_weights(start, model_def := self.loss.model_def)
        return model_def.initialize(self.config.seed, inherited | self.loss.neutral_weights())

    def first_weights(self, start: Pretrained, *, quiet: bool = False) -> FirstWeights:
        """Gives the weights from which training on some rows of the examples starts."""
        config = self.config
        if self.dataset.unlabelled and config.task.method == "linear":
            unchanged = self.unchanged_weights(start)
            encode = partial(self.score.engine, place(unchanged, self.train_step.shardings["params"]))
            return lambda _: unchanged | self.loss.fitted_weights(encode)
        inherited = self.dataset.model.network.inherited_weights(start, model_def := self.loss.model_def)
        if config.task.method in (None, "full"):
            new = [name for name in model_def.weights if name not in inherited]
            if new and inherited and not quiet:
                log.info("These weights are new: %s.", ", ".join(new))
            return lambda _: model_def.initialize(config.seed, self.loss.new_weights() | inherited)
        inherited |= pooling_weights(config.model) if config.task.pooling_layer else {}
        weights = model_def.initialize(config.seed, inherited | self.linear_head.passing_weights())
        vectors = self.linear_head.run(weights, self.dataset.train)[0]
        return lambda rows: weights | self.linear_head.fitted(vectors, rows)

    def source(self, stage: Stage, start: int, rows: NDArray[np.int64]) -> Iterator[Any]:
        return self._batches(self.epochs, stage, start, rows)

    def fit(
        self,
        weights: Params,
        trained: np.ndarray | None = None,
        after_batch: Callable[[], None] = lambda: None,
    ) -> tuple[Ending, Params]:
        """Takes all steps with nothing written, and learns only from the `trained` rows if they are given.

        Later calls reuse the compiled programs. The `weights` may be on the devices, and are kept.
        """
        data, train = self.dataset.data, self.dataset.train
        epochs = self.epochs if trained is None else data.epochs(train.weighing_only(trained), self.config)

        def source(stage: Stage, start: int, rows: NDArray[np.int64]) -> Iterator[Any]:
            for batch in self._batches(epochs, stage, start, rows):
                yield batch
                after_batch()

        self.check_kernel()
        state = self.train_step.initial_state(weights)
        monitor = Monitor(self.loss, None, 0, self.config.train.steps, None)
        loop = Loop(self.train_step, self.layout, source, None, None, monitor, state, 0)
        return loop.run(), loop.state["params"]

    def fit_and_score(
        self, start: Pretrained, after_batch: Callable[[], None] = lambda: None
    ) -> dict[str, float]:
        """The dev scores after the last step. Empty if it was stopped, or diverged."""
        ending, params = self.fit(self.initial_weights(start, quiet=True), None, after_batch)
        scores = self.score(params, after_batch).scores if ending is Ending.FINISHED else {}
        return scores if self.dataset.metric in scores else {}

    def _batches(
        self, epochs: BaseEpochs, stage: Stage, start: int, rows: NDArray[np.int64]
    ) -> Iterator[Any]:
        typed = self.config.model.reads_type_ids
        for step, members in enumerate(epochs.members(start, stage.stop), start):
            batch = epochs.batch(members, step, stage.batch_size, typed=typed)
            yield jax.tree.map(lambda x: x[rows], batch)


def frozen_prefixes(config: Config) -> tuple[str, ...]:
    """The lowest layers and all that feeds them, so that the backward pass ends above them."""
    task, model = config.task, config.model
    if task.method == "linear":
        return "encoder.", "head.dense.", "head.norm."
    frozen = task.frozen_layers
    layers = (f"encoder.layers.{n}." for n in range(min(frozen, model.distinct_layers)))
    below = "encoder.embeddings.", "encoder.projection.", "encoder.positions."
    lowest = (*below, *layers, *["encoder."] * (frozen == model.num_layers)) if frozen else ()
    # A wide model gains nothing from moving the few words that it sees, and its table is slow to update.
    table = ["encoder.embeddings."] * (model.hidden_size > NARROW)
    if task.method != "few_shot":
        return (*lowest, *table) if task.teacher else lowest
    return *lowest, *table, *[last_layer(model)] * bool(task.pooling_layer), "head."
