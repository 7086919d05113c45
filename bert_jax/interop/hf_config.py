"""Our model config and head to and from transformers' `config.json`."""

from typing import Any

from pydantic import ValidationError

from bert_jax.config import Head, ModelConfig
from bert_jax.config.task import TaskName
from bert_jax.errors import InputError
from bert_jax.interop.families import ALBERT, ELECTRA, FAMILIES, MODERNBERT, Family
from bert_jax.tokenization import Tokenizer

TASK_CLASSES: dict[TaskName, str] = {
    "classify": "ForSequenceClassification",
    "regress": "ForSequenceClassification",
    "qa": "ForQuestionAnswering",
    "tag": "ForTokenClassification",
}
_ALBERT_ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu_new"}
_MODERN_BIASES = ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias")


def to_hf_config(
    config: ModelConfig, family: Family, architecture: str, tokenizer: Tokenizer
) -> dict[str, Any]:
    stored = {theirs: getattr(config, ours) for ours, theirs in family.keys.items()}
    stored |= {key: value for key, value in family.required.items() if value}
    stored |= {
        "architectures": [architecture],
        "model_type": family.model_type,
        "pad_token_id": tokenizer.pad_id,
        "tie_word_embeddings": True,
        "dtype": "float32",
    }
    if family.counts_from_padding:
        stored["max_position_embeddings"] += unused_positions(stored, family)
    if family.counts_from_padding or family in (ALBERT, MODERNBERT):
        stored |= {"bos_token_id": tokenizer.cls_id, "eos_token_id": tokenizer.sep_id}
    if family is ALBERT:
        stored["hidden_act"] = _ALBERT_ACTIVATIONS[config.feed_forward]
    if family is ELECTRA:
        stored["embedding_size"] = config.embedding_width
    return stored | _to_modern(config, tokenizer) if family is MODERNBERT else stored


def unused_positions(stored: dict[str, Any], family: Family) -> int:
    """The rows at the start of RoBERTa's position table, which only padding reads. Our table has none."""
    return stored.get("pad_token_id", 1) + 1 if family.counts_from_padding else 0


def to_hf_head(head: Head, family: Family) -> dict[str, Any]:
    labels = ("value",) if head.task == "regress" else head.labels
    stored: dict[str, Any] = {"classifier_pooling": head.pooling} if family is MODERNBERT else {}
    if labels:
        stored |= {"id2label": dict(enumerate(labels)), "label2id": {x: n for n, x in enumerate(labels)}}
    if not head.per_token:
        stored["problem_type"] = "regression" if head.task == "regress" else "single_label_classification"
    return stored


def from_hf_config(stored: dict[str, Any], name: str) -> tuple[ModelConfig, Family]:
    kind = stored.get("model_type", "bert")  # Early conversions of Google's checkpoints name none.
    if kind not in FAMILIES:
        raise InputError(f"{name} is a {kind} model. bert-jax loads these types: {', '.join(FAMILIES)}.")
    family = FAMILIES[kind]
    for key, value in family.required.items():
        if stored.get(key, value) != value:
            raise InputError(f"{name} has {key}={stored[key]}, and bert-jax computes only {key}={value}.")
    fields = {"family": kind, "init_std": 0.02} | family.defaults | family.fixed
    fields |= {ours: stored[theirs] for ours, theirs in family.keys.items() if theirs in stored}
    try:
        if absent := [theirs for ours, theirs in family.keys.items() if ours not in fields]:
            problem = f"lacks {absent[0]!r}"
        else:
            return ModelConfig(**fields | _peculiar_fields(stored, family, name)), family
    except ValidationError as error:
        problem = f"has a bad value: {error.errors()[0]['msg']}"
    raise InputError(f"The config.json of {name} {problem}. Restore it from a good copy.")


def from_hf_head(stored: dict[str, Any], family: Family, name: str) -> Head | None:
    """None for a model that is not fine-tuned, or is for a task that we do not have, such as many labels."""
    architecture = str((stored.get("architectures") or [""])[0])
    task = next((task for task, ending in TASK_CLASSES.items() if architecture.endswith(ending)), None)
    named = stored.get("id2label") or {str(n): f"LABEL_{n}" for n in range(stored.get("num_labels", 2))}
    problem = stored.get("problem_type")
    if (
        task is None
        or problem == "multi_label_classification"
        or (problem == "regression" and len(named) > 1)
    ):
        return None
    if task == "classify" and len(named) == 1:
        task = "regress"
    labels = tuple(named.get(str(n)) for n in range(len(named))) if task in ("classify", "tag") else ()
    if None in labels or len(set(labels)) < len(labels):
        raise InputError(f"id2label in the config.json of {name} does not name each class once. Correct it.")
    pooling = stored.get("classifier_pooling", "cls") if family is MODERNBERT else "cls"
    return Head(task=task, labels=labels, activation=family.heads[task].activation, pooling=pooling)


def _peculiar_fields(stored: dict[str, Any], family: Family, name: str) -> dict[str, Any]:
    if family.counts_from_padding:
        return {"max_positions": stored["max_position_embeddings"] - unused_positions(stored, family)}
    if family is ELECTRA:
        width = stored.get("embedding_size", 128)
        return {"embedding_size": None if width == stored["hidden_size"] else width}
    if family is ALBERT:
        known, activation = (
            {b: a for a, b in _ALBERT_ACTIVATIONS.items()},
            stored.get("hidden_act", "gelu_new"),
        )
        if activation not in known:
            raise InputError(
                f"{name} has hidden_act={activation}, and bert-jax computes only {' or '.join(known)}."
            )
        return {"feed_forward": known[activation]}
    return _from_modern(stored, name) if family is MODERNBERT else {}


def _to_modern(config: ModelConfig, tokenizer: Tokenizer) -> dict[str, Any]:
    return dict.fromkeys(_MODERN_BIASES, config.bias) | {
        "cls_token_id": tokenizer.cls_id,
        "sep_token_id": tokenizer.sep_id,
        "embedding_dropout": config.dropout,
        "decoder_bias": True,
        "local_attention": config.local_window or 2 * config.max_positions,
        "global_attn_every_n_layers": config.global_every if config.local_window else 1,
        "global_rope_theta": config.rope_theta,
        "local_rope_theta": config.local_rope_theta,
    }


def _from_modern(stored: dict[str, Any], name: str) -> dict[str, Any]:
    biases = {stored.get(key, False) for key in _MODERN_BIASES}
    every = stored.get("global_attn_every_n_layers", 3)
    if layers := stored.get("layer_types"):
        every = [*layers, "full_attention"].index("full_attention", 1)
    irregular = any((kind == "full_attention") != (i % every == 0) for i, kind in enumerate(layers or ()))
    ropes = stored.get("rope_parameters") or {}
    if (
        len(biases) > 1
        or irregular
        or any(rope.get("rope_type", "default") != "default" for rope in ropes.values())
    ):
        raise InputError(
            f"{name} mixes biases, layer types or rotary scaling in a way that bert-jax does not compute."
        )

    def theta(layer_type: str, old_key: str, default: float) -> float:
        return float(ropes.get(layer_type, {}).get("rope_theta", stored.get(old_key) or default))

    rope_theta = theta("full_attention", "global_rope_theta", 160_000)
    return {
        "bias": biases.pop(),
        "rope_theta": rope_theta,
        "local_rope_theta": theta("sliding_attention", "local_rope_theta", 10_000),
    } | ({"local_window": stored.get("local_attention", 128), "global_every": every} if every > 1 else {})
