"""The training step and the scoring step. They open no data, so the planner can compile them too."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from bert_jax.config import Config
from bert_jax.distributed.devices import compiler_options
from bert_jax.distributed.sharding import constrain, for_each_replica, jit_over_batch, parts, place, sharding
from bert_jax.distributed.tpu_flags import compile_with_flags
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.weights import TOKENS, Params
from bert_jax.training.loss import Loss, Scores, Sums, WholeBatchLoss
from bert_jax.training.optimizer import Optimizer
from bert_jax.training.schedule import layers_schedule, learning_rate_schedule

_OF_THE_VOCABULARY = TOKENS, "mlm.", "lm."


class State(TypedDict):
    """Everything that a checkpoint holds, the same for any mesh and any speed setting."""

    params: Params
    optimizer: Params
    counters: Params  # seed, step, skipped, skipped_in_a_row


class TrainStep:
    def __init__(self, loss_def: Loss, config: Config, mesh: Mesh) -> None:
        self.loss_def, self.config, self.mesh = loss_def, config, mesh
        self._optimizer = Optimizer(config.train, loss_def.trainable(loss_def.model_def.weights))
        self._schedule = learning_rate_schedule(config)
        self._compiled: dict[tuple[int, int, int], Any] = {}
        self.replicated = sharding(mesh)
        self.batch_sharding = sharding(mesh, "batch")
        self.request_sharding = sharding(mesh, "device")
        params = param_shardings(loss_def, mesh)
        mirrors = self._optimizer.mirrors
        self.shardings = State(
            params=params,
            optimizer={
                name: params[weight] if weight else self.replicated for name, weight in mirrors.items()
            },
            counters=dict.fromkeys(("seed", "step", "skipped", "skipped_in_a_row"), self.replicated),
        )
        self._compiled_start = jax.jit(self._start, out_shardings=self.shardings, donate_argnums=0)

    @property
    def parameters(self) -> int:
        """The number of trainable parameters."""
        return sum(
            math.prod(w.shape) for w in self.loss_def.trainable(self.loss_def.model_def.weights).values()
        )

    def initial_state(self, params: Params) -> State:
        """`params` may be on the host, or on these devices under any mesh. They are left as they are."""

        def own_copy(x: Any, to: Any) -> jax.Array:
            return jnp.copy(jax.device_put(x, to)) if getattr(x, "committed", False) else place(x, to)

        return self._compiled_start(jax.tree.map(own_copy, params, self.shardings["params"]))

    def state_shapes(self) -> State:
        weights = self.loss_def.model_def.weights
        return jax.eval_shape(
            self._start, {n: jax.ShapeDtypeStruct(w.shape, "float32") for n, w in weights.items()}
        )

    def lower(self, rows: int, seq_len: int, microbatches: int) -> jax.stages.Lowered:
        """The step, `(state, batch, requests) -> (state, metrics)`, ready to compile."""

        def train_step(state: State, batch: Any, requests: jax.Array) -> tuple[State, Sums]:
            new_state, metrics = self._step(state, batch, microbatches)
            # The maximum over devices gives a request to save or stop to all hosts at the same step.
            return new_state, metrics | {"request": requests.max()}

        step = jax.jit(
            train_step,
            in_shardings=(self.shardings, self.batch_sharding, self.request_sharding),
            out_shardings=(self.shardings, self.replicated),
            donate_argnums=0,
            compiler_options=compiler_options(self.loss_def.compute.platform),
        )
        requests = jax.ShapeDtypeStruct((self.mesh.size,), "int32")
        return step.lower(self.state_shapes(), self.loss_def.batch_shapes(rows, seq_len), requests)

    def compiled(self, rows: int, seq_len: int, microbatches: int) -> Any:
        """The last one is kept for a loop that runs again. Earlier ones would only hold device memory."""
        if (key := (rows, seq_len, microbatches)) not in self._compiled:
            self._compiled.clear()
            lowered, devices = self.lower(*key), list(self.mesh.devices.flat)
            has_flags = self.config.speed.compiler_flags
            self._compiled[key] = compile_with_flags(lowered, devices) if has_flags else lowered.compile()
        return self._compiled[key]

    def gradients(
        self, params: Params, batch: Any, rng: DropoutKeys, microbatches: int
    ) -> tuple[Params, Sums]:
        """The gradient of the whole batch's loss, and each term's mean."""
        loss_def, trainable = self.loss_def, self.loss_def.trainable(params)
        counts = {name: jnp.maximum(count, 1) for name, count in loss_def.counts(batch).items()}

        def mean_loss(sums: Sums) -> tuple[jax.Array, Sums]:
            terms = {name: total / counts[name] for name, total in sums.items()}
            return self._total(terms), terms

        if not isinstance(loss_def, WholeBatchLoss):
            grad = jax.grad(lambda p, rows: mean_loss(loss_def.losses(params | p, *rows)), has_aux=True)
            return self._accumulate(partial(grad, trainable), (batch, rng), microbatches, (trainable, counts))

        def loss_of(encoded: Any) -> tuple[jax.Array, Sums]:
            return mean_loss(loss_def.batch_losses(encoded, batch))

        def encode_all(trainable: Params) -> Any:
            encode = for_each_replica(lambda rows: loss_def.encode(params | trainable, *rows), self.mesh)
            return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), encode((batch, rng)))

        if microbatches == 1:  # The activations fit, so nothing is encoded twice.
            return jax.grad(lambda p: loss_of(encode_all(p)), has_aux=True)(trainable)

        # Gradient caching (Gao et al. 2021): encode all rows without keeping activations, differentiate the
        # loss by the encodings, then encode each microbatch again to backpropagate its share of that.
        def backpropagate(rows: Any) -> tuple[Params, Sums]:
            inputs, cotangent = rows
            return jax.vjp(lambda p: loss_def.encode(params | p, *inputs), trainable)[1](cotangent)[0], {}

        encode = for_each_replica(lambda rows: loss_def.encode(params, *rows), self.mesh)
        encoded = jax.tree.map(_join, jax.lax.map(encode, _split((batch, rng), microbatches)))
        cotangents, terms = jax.grad(loss_of, has_aux=True)(encoded)
        rows = (batch, rng), cotangents
        return self._accumulate(backpropagate, rows, microbatches, (trainable, {}))[0], terms

    def _accumulate(self, grad: Callable[[Any], Any], rows: Any, microbatches: int, like: Any) -> Any:
        """The sum of `grad`, whose result has the shapes of `like`, over microbatches and replicas."""
        mesh, weights = self.mesh, self.loss_def.model_def.weights

        def replica_gradients(rows: Any) -> tuple[Params, Sums]:
            gradients, terms = for_each_replica(grad, mesh)(rows)
            return {n: constrain(g, mesh, "replica", *weights[n].axes) for n, g in gradients.items()}, terms

        if microbatches == 1:
            totals = replica_gradients(rows)
        else:
            split = _split(rows, microbatches)
            zeros = jax.tree.map(lambda x: jnp.zeros((parts(mesh, "replica"), *x.shape), "float32"), like)
            totals, _ = jax.lax.scan(
                lambda total, rows: (optax.tree.add(total, replica_gradients(rows)), None), zeros, split
            )
        # Replicas are summed only here: once a step, in float32, after the tied table's gradients are added.
        return jax.tree.map(lambda x: x.sum(0), totals)

    def _start(self, params: Params) -> State:
        counters = {name: jnp.zeros((), "int32") for name in self.shardings["counters"]}
        counters["seed"] = jnp.uint32(self.config.seed)
        optimizer = self._optimizer.initialize(self.loss_def.trainable(params))
        return State(params=params, optimizer=optimizer, counters=counters)

    def _step(self, state: State, batch: Any, microbatches: int) -> tuple[State, Sums]:
        params, counters = self.loss_def.trainable(state["params"]), state["counters"]
        rng = DropoutKeys.for_step(counters["seed"], counters["step"], len(batch.tokens.ids))
        gradients, terms = self.gradients(state["params"], batch, rng, microbatches)
        loss, norm = self._total(terms), optax.tree.norm(gradients)
        finite = jnp.isfinite(loss) & jnp.isfinite(norm)
        with jax.named_scope("optimizer"):
            if (limit := self.config.train.clip_norm) is not None:
                gradients = optax.tree.scale(limit / jnp.maximum(norm, limit), gradients)
            rate = jnp.asarray(self._schedule(counters["step"]), "float32")
            directions, optimizer = self._optimizer.directions(gradients, state["optimizer"], params)
            updated = self._moved(params, directions, rate, counters["step"]), optimizer
            params, optimizer = optax.tree.where(finite, updated, (params, state["optimizer"]))
        skips = {
            "skipped": counters["skipped"] + ~finite,
            "skipped_in_a_row": jnp.where(finite, 0, counters["skipped_in_a_row"] + 1),
        }
        metrics = {f"{name}_loss": term for name, term in terms.items()} | {
            "loss": loss,
            "gradient_norm": norm,
            "learning_rate": rate,
            "tokens": (batch.tokens.segment_ids > 0).sum(),
        }
        counters = counters | skips | {"step": counters["step"] + 1}
        return State(params=state["params"] | params, optimizer=optimizer, counters=counters), metrics | skips

    def _moved(self, params: Params, directions: Params, rate: jax.Array, step: jax.Array) -> Params:
        of_layers = layers_schedule(self.config.train)(step) * rate
        return {
            name: x - (rate if name.startswith(_OF_THE_VOCABULARY) else of_layers) * directions[name]
            for name, x in params.items()
        }

    def _total(self, terms: Sums) -> jax.Array:
        return jnp.stack(
            [self.loss_def.loss_weights.get(name, 1.0) * term for name, term in terms.items()]
        ).sum()


def _split(rows: Any, microbatches: int) -> Any:
    """Row r goes to microbatch r mod n, which leaves every row on its own device."""
    return jax.tree.map(lambda x: x.reshape(-1, microbatches, *x.shape[1:]).swapaxes(0, 1), rows)


def _join(x: jax.Array) -> jax.Array:
    """From [microbatch, replica, row, ...] back to the rows of the batch, in their order."""
    return jnp.moveaxis(x, 0, 2).reshape(-1, *x.shape[3:])


def scoring_step(loss_def: Loss, mesh: Mesh) -> Callable[[Params, Any], Scores]:
    def score(params: Params, batch: Any) -> Scores:
        scores = for_each_replica(lambda rows: loss_def.scores(params, rows), mesh)(batch)
        return jax.tree.map(lambda x: x.sum(0), scores)

    return jit_over_batch(score, param_shardings(loss_def, mesh), mesh, loss_def.compute.platform)


def param_shardings(loss_def: Loss, mesh: Mesh) -> Params:
    return {name: sharding(mesh, *weight.axes) for name, weight in loss_def.model_def.weights.items()}
