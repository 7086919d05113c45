"""AdamW, LAMB and Muon from Optax's parts, with their state under names that outlive Optax's own layout."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax.contrib import MuonDimensionNumbers

from bert_jax.config import TrainConfig
from bert_jax.model.weights import TOKENS, Params, Weight

_WRAPPERS = ("inner_state", "inner_states")


class Optimizer:
    """Gives updates for a learning rate of 1. The step scales them, so a skip shifts no schedule."""

    def __init__(self, config: TrainConfig, weights: dict[str, Weight]) -> None:
        self._transform = _transform(config, weights)
        shapes = {name: jax.ShapeDtypeStruct(weight.shape, "float32") for name, weight in weights.items()}
        leaves, self._structure = jax.tree.flatten_with_path(jax.eval_shape(self._transform.init, shapes))
        self._names = [_stable_name(path) for path, _ in leaves]
        # The weight that each entry of the state has the shape of, if any.
        self.mirrors = {
            name: key if (key := getattr(path[-1], "key", None)) in weights else None
            for name, (path, _) in zip(self._names, leaves, strict=True)
        }

    def initialize(self, params: Params) -> Params:
        return self._by_name(self._transform.init(params))

    def directions(self, gradients: Params, state: Params, params: Params) -> tuple[Any, Params]:
        nested = jax.tree.unflatten(self._structure, [state[name] for name in self._names])
        directions, nested = self._transform.update(gradients, nested, params)
        return directions, self._by_name(nested)

    def _by_name(self, state: optax.OptState) -> Params:
        return dict(zip(self._names, jax.tree.leaves(state), strict=True))


def _transform(config: TrainConfig, weights: dict[str, Weight]) -> optax.GradientTransformation:
    matrices = {name: weight.is_matrix for name, weight in weights.items()}
    adam = optax.scale_by_adam(config.beta1, config.beta2, config.eps)
    spares = config.spare_rare_tokens and TOKENS in weights
    groups = {"adam": _sparing_rare_tokens(adam) if spares else adam}
    labels = dict.fromkeys(weights, "adam")
    if config.optimizer == "muon":
        hidden = {name: w for name, w in weights.items() if w.inputs and ".layers." in name}
        groups["muon"] = _muon(hidden, config.muon_learning_rate / config.learning_rate)
        labels |= dict.fromkeys(hidden, "muon")
    steps = [optax.partition(groups, labels), optax.add_decayed_weights(config.weight_decay, matrices)]
    if config.optimizer == "lamb":
        # As in the LAMB paper's code, biases and norms get neither decay nor the trust ratio.
        steps.append(optax.masked(optax.scale_by_trust_ratio(), matrices))
    return optax.chain(*steps)


def _sparing_rare_tokens(adam: optax.GradientTransformation) -> optax.GradientTransformation:
    """Adds the vocabulary's mean to each token's denominator, after Coupled Adam (Stollenwerk et al. 2025).

    The softmax pushes all absent tokens the same way, and Adam makes a full step of that faint gradient. A
    trained model would so lose what it knew of the names and words that the text seldom holds.
    """

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        directions, state = adam.update(gradients, state, params)
        size = jnp.sqrt(state.nu[TOKENS])
        share = jnp.where(size > 0, size / (size + size.mean(0)), 0)
        return directions | {TOKENS: share * directions[TOKENS]}, state

    return optax.GradientTransformation(adam.init, update)


def _muon(kernels: dict[str, Weight], relative_rate: float) -> optax.GradientTransformation:
    def matrix_axes(weight: Weight) -> MuonDimensionNumbers:
        """Query, key and value are stacked in one kernel, and are made orthogonal one by one."""
        outputs = [i for i in range(weight.inputs, len(weight.axes)) if weight.axes[i] != "stack"]
        return MuonDimensionNumbers(tuple(range(weight.inputs)), tuple(outputs))

    def axes_of(updates: Any) -> Any:
        return {
            name: matrix_axes(kernels[name]) if name in kernels else leaf for name, leaf in updates.items()
        }

    return optax.chain(
        optax.contrib.scale_by_muon(weight_dimension_numbers=axes_of), optax.scale(relative_rate)
    )


def _stable_name(path: tuple[Any, ...]) -> str:
    """Such as `adam.mu.mlm.bias`: the group, the field and the weight, without chain positions."""
    parts = (getattr(key, "key", None) or getattr(key, "name", None) for key in path)
    return ".".join(part for part in parts if part and part not in _WRAPPERS)
