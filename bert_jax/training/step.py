"""The training step and the scoring step. They open no data, so they compile for devices that are absent."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from bert_jax.config import Config
from bert_jax.devices import compiler_options
from bert_jax.model.blueprint import Params
from bert_jax.model.dropout import Noise
from bert_jax.sharding import constrain, for_each_replica, parts, place, sharding
from bert_jax.tasks import FROZEN, PretrainingTask, Scores, Sums, Task
from bert_jax.training.optimizer import Optimizer
from bert_jax.training.schedule import learning_rate_schedule


class State(TypedDict):
    """Everything that a checkpoint holds, the same for any mesh and any speed setting."""

    params: Params
    optimizer: Params
    counters: Params  # seed, step, skipped, skipped_in_a_row


class Stepper:
    def __init__(self, task: Task, config: Config, mesh: Mesh) -> None:
        self.task, self.config, self.mesh = task, config, mesh
        self._optimizer = Optimizer(config.train, _trained(task.blueprint.weights))
        self._schedule = learning_rate_schedule(config)
        self.replicated = sharding(mesh)
        self.batch_sharding = sharding(mesh, "batch")
        self.request_sharding = sharding(mesh, "device")
        params = param_shardings(task, mesh)
        mirrors = self._optimizer.mirrors
        self.shardings = State(
            params=params,
            optimizer={
                name: params[weight] if weight else self.replicated for name, weight in mirrors.items()
            },
            counters=dict.fromkeys(("seed", "step", "skipped", "skipped_in_a_row"), self.replicated),
        )

    @property
    def parameters(self) -> int:
        """Those that train."""
        return sum(math.prod(weight.shape) for weight in _trained(self.task.blueprint.weights).values())

    def initial_state(self, params: Params) -> State:
        start = jax.jit(self._start, out_shardings=self.shardings, donate_argnums=0)
        return start(place(params, self.shardings["params"]))

    def state_shapes(self) -> State:
        weights = self.task.blueprint.weights
        return jax.eval_shape(
            self._start, {n: jax.ShapeDtypeStruct(w.shape, "float32") for n, w in weights.items()}
        )

    def lower(self, rows: int, seq_len: int, microbatches: int) -> jax.stages.Lowered:
        """The step, `(state, batch, requests) -> (state, metrics)`, ready to compile."""

        def train_step(state: State, batch: Any, requests: jax.Array) -> tuple[State, Sums]:
            new_state, metrics = self._step(state, batch, microbatches)
            # Riding on the step, a wish to save or stop reaches all hosts at the same step, for free.
            return new_state, metrics | {"request": requests.max()}

        step = jax.jit(
            train_step,
            in_shardings=(self.shardings, self.batch_sharding, self.request_sharding),
            out_shardings=(self.shardings, self.replicated),
            donate_argnums=0,
            compiler_options=compiler_options(self.task.execution.platform),
        )
        requests = jax.ShapeDtypeStruct((self.mesh.size,), "int32")
        return step.lower(self.state_shapes(), self.task.batch_shapes(rows, seq_len), requests)

    def gradients(self, params: Params, batch: Any, noise: Noise, microbatches: int) -> tuple[Params, Sums]:
        """The gradient of the whole batch's loss, and each term's mean."""
        task, mesh = self.task, self.mesh
        counts = {name: jnp.maximum(count, 1) for name, count in task.counts(batch).items()}

        trained = _trained(params)

        def loss(trained: Params, rows: tuple[Any, Noise]) -> tuple[jax.Array, Sums]:
            terms = {
                name: total / counts[name] for name, total in task.losses(params | trained, *rows).items()
            }
            return self._total(terms), terms

        def replica_gradients(rows: Any) -> tuple[Params, Sums]:
            gradients, terms = for_each_replica(partial(jax.grad(loss, has_aux=True), trained), mesh)(rows)
            weights = task.blueprint.weights
            return {n: constrain(g, mesh, "replica", *weights[n].axes) for n, g in gradients.items()}, terms

        if microbatches == 1:
            totals = replica_gradients((batch, noise))
        else:
            # Row r goes to microbatch r mod n, which leaves every row on its own device.
            split = jax.tree.map(
                lambda x: x.reshape(-1, microbatches, *x.shape[1:]).swapaxes(0, 1), (batch, noise)
            )
            replicas = parts(mesh, "replica")
            zeros = jax.tree.map(lambda x: jnp.zeros((replicas, *x.shape), "float32"), (trained, counts))
            totals, _ = jax.lax.scan(
                lambda total, rows: (optax.tree.add(total, replica_gradients(rows)), None), zeros, split
            )
        # The only sum across replicas: once a step, in float32, with the tied table's two parts joined.
        return jax.tree.map(lambda x: x.sum(0), totals)

    def _start(self, params: Params) -> State:
        counters = {name: jnp.zeros((), "int32") for name in self.shardings["counters"]}
        counters["seed"] = jnp.uint32(self.config.seed)
        return State(params=params, optimizer=self._optimizer.initialize(_trained(params)), counters=counters)

    def _step(self, state: State, batch: Any, microbatches: int) -> tuple[State, Sums]:
        params, counters = _trained(state["params"]), state["counters"]
        noise = Noise.for_step(counters["seed"], counters["step"], len(batch.tokens.ids))
        gradients, terms = self.gradients(state["params"], batch, noise, microbatches)
        loss, norm = self._total(terms), optax.tree.norm(gradients)
        finite = jnp.isfinite(loss) & jnp.isfinite(norm)
        with jax.named_scope("optimizer"):
            if (limit := self.config.train.clip_norm) is not None:
                gradients = optax.tree.scale(limit / jnp.maximum(norm, limit), gradients)
            rate = jnp.asarray(self._schedule(counters["step"]), "float32")
            directions, optimizer = self._optimizer.directions(gradients, state["optimizer"], params)
            updated = optax.tree.add_scale(params, -rate, directions), optimizer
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

    def _total(self, terms: Sums) -> jax.Array:
        return jnp.stack([self.task.loss_weights.get(name, 1.0) * term for name, term in terms.items()]).sum()


def _trained(weights: Params) -> Params:
    return {name: weight for name, weight in weights.items() if not name.startswith(FROZEN)}


def scoring_step(task: PretrainingTask, mesh: Mesh) -> Callable[[Params, Any], Scores]:
    def score(params: Params, batch: Any) -> Scores:
        scores = for_each_replica(lambda rows: task.scores(params, rows), mesh)(batch)
        return jax.tree.map(lambda x: x.sum(0), scores)

    inputs = param_shardings(task, mesh), sharding(mesh, "batch")
    options = compiler_options(task.execution.platform)
    return jax.jit(score, in_shardings=inputs, out_shardings=sharding(mesh), compiler_options=options)


def param_shardings(task: Task, mesh: Mesh) -> Params:
    return {name: sharding(mesh, *weight.axes) for name, weight in task.blueprint.weights.items()}
