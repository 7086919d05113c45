"""The last layers of a run's config: the facts of its models and its tokenizer. Imports no JAX."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bert_jax.config import Config, ModelConfig, ObjectiveConfig, TaskConfig, Teacher, load_config
from bert_jax.errors import InputError
from bert_jax.interop.families import family_of

MOST_STEPS = 2**31 - 1  # The step counter is an int32.
NOT_ARCHITECTURE = ("dropout", "attention_dropout", "activation_dropout")
_BLOCK_TYPE = {"family", "positions", "norm", "feed_forward", "shared_layers"}


@dataclass(frozen=True)
class ModelFacts:
    """What the models of `--init` and `--teacher` decide of a run, known without their weights."""

    start: ModelConfig | None = None
    head_settings: Mapping[str, Any] = field(default_factory=dict)  # Those of `start`.
    teacher: Teacher | None = None


def check_request(settings: Config, typed: Mapping[str, Any], epochs: float | None) -> None:
    """Refuses flags of `pretrain` that do not go together. `typed` are the keys that the command sets."""
    if epochs is not None and "train.steps" in typed:
        raise InputError("Both --epochs and --steps give the length of the run. Leave one out.")
    if epochs is not None and not (isinstance(epochs, numbers.Real) and 0 < epochs < math.inf):
        raise InputError(f"--epochs is {epochs!r}, but it should be a number above 0.")
    if settings.train.steps > MOST_STEPS:
        raise InputError(f"--steps is {settings.train.steps:,}, but a run takes {MOST_STEPS:,} at most.")
    if settings.eval.probe is None:
        if settings.task != TaskConfig():
            raise InputError("The `task` settings are for `bert-jax finetune`. Leave them out, or run that.")
        if given := [key for key, x in typed.items() if key.startswith("eval.probe_") and x is not None]:
            raise InputError(f"{given[0]} is set, but there is no probe. Give its file as --probe.")
    elif settings.task.name or settings.task.epochs:
        raise InputError(
            "A probe takes --probe-task and eval.probe_steps. Leave out task.name and task.epochs."
        )


def resolve_config(
    config: Config, overrides: Mapping[str, Any], facts: ModelFacts, vocab_size: int | None = None
) -> Config:
    """The final config. Without the tokenizer's `vocab_size`, it assumes that of a new tokenizer."""
    if facts.start:
        start = _under_objective(facts.start, config.objective)
        config = with_architecture(config, start, facts.head_settings, overrides)
    if facts.teacher:
        teacher = facts.teacher.model
        config = config if config.init else _as_student(config, teacher)
        if config.longest_row > (limit := min(teacher.max_positions, config.model.max_positions)):
            raise InputError(
                f"Rows of {config.longest_row} tokens are longer than the {limit} that both "
                f"{config.objective.teacher} and its student take. "
                "Lower data.seq_len, or the seq_len in train.phases."
            )
    _check_objective(config)
    return with_vocab_size(config, vocab_size)


def with_vocab_size(config: Config, vocab_size: int | None) -> Config:
    size = config.model.vocab_size or vocab_size or config.tokenizer.vocab_size
    if vocab_size and size < vocab_size and config.init:
        raise InputError(
            f"{config.init} has embeddings for {size:,} of its tokenizer's {vocab_size:,} entries, so it "
            "cannot be pretrained further. Start from the model that it was fine-tuned from."
        )
    if vocab_size and size < vocab_size:
        raise InputError(
            f"model.vocab_size is {size:,}, but the tokenizer has {vocab_size:,} entries. Leave it unset; "
            "tokenizer.vocab_size sets the size of a new tokenizer."
        )
    return load_config(config, {"model.vocab_size": size})


def with_whitespace(config: Config, is_kept: bool) -> Config:
    """A decoder's run records whether its corpora have line breaks, so that `evaluate` reads text alike."""
    return load_config(config, {"text.keep_whitespace": is_kept}) if config.model.causal else config


def with_architecture(
    config: Config, model: ModelConfig, head_settings: Mapping[str, Any], overrides: Mapping[str, Any]
) -> Config:
    """Takes the architecture of `model`, and also its dropout and heads unless the config sets them."""
    chosen = config.model.model_dump(exclude_unset=True)
    fields = model.model_dump() | {name: chosen[name] for name in NOT_ARCHITECTURE if name in chosen}
    fields |= _made_sparse(config, model)
    # A preset's larger max_positions applies only if its rows need it.
    if "model.max_positions" in overrides or config.longest_row > model.max_positions:
        fields["max_positions"] = max(model.max_positions, chosen.get("max_positions", 0))
    if model.max_positions < config.longest_row <= model.length_limit:  # T5 has no table of positions.
        fields["max_positions"] = max(fields["max_positions"], config.longest_row)
    for name, value in fields.items():
        if f"model.{name}" in overrides and getattr(config.model, name) != value:
            raise InputError(
                f"model.{name} cannot change with --init: {config.init} has {value}. Leave that setting out."
            )
    if config.longest_row > fields["max_positions"]:
        raise InputError(
            f"Rows of {config.longest_row} tokens are longer than the {model.max_positions} that "
            f"{config.init} takes. Lower data.seq_len or the seq_len in train.phases, "
            f"or stretch the model with --set model.max_positions={config.longest_row}."
        )
    unset = {key: x for key, x in head_settings.items() if key not in config.objective.model_fields_set}
    if fields["type_vocab_size"] == 1 and "pairs" in unset:
        unset["pairs"] = "none"
    return load_config(config, {"model": fields, "objective": unset})


def _under_objective(model: ModelConfig, objective: ObjectiveConfig) -> ModelConfig:
    """One stack is a decoder or an encoder by its mask alone, so a run may go on as the other."""
    is_other = objective.kind == ("mlm" if model.causal else "causal")
    if not is_other or model.decoder_layers or "kind" not in objective.model_fields_set:
        return model
    changes = {"causal": not model.causal, "lm_head": "dense", "start_token": True, "family": None}
    return model.model_copy(update=changes)


def _made_sparse(config: Config, model: ModelConfig) -> dict[str, Any]:
    """What changes in a model with full attention, if the config asks for a sparse pattern."""
    asked = config.model
    if not asked.is_sparse or model.is_sparse:
        return {}
    if model.local_window or model.generates:
        raise InputError(
            f"Only an encoder with full attention can be made sparse, and {config.init} is none. "
            "Leave out model.global_tokens and model.block_size."
        )
    pattern = asked.model_dump(include={"local_window", "global_tokens", "block_size", "random_blocks"})
    # In transformers, Longformer has one segment type and BigBird two.
    types = model.type_vocab_size and (1 if asked.global_tokens else 2)
    return pattern | {"type_vocab_size": types, "family": None}


def _check_objective(config: Config) -> None:
    model, objective = config.model, config.objective
    if (model.causal, model.decoder_layers > 0) != (objective.kind == "causal", objective.denoises):
        kinds = "span_corruption or infilling" if model.decoder_layers else model.usual_objective
        raise InputError(
            f"objective.kind={objective.kind} does not suit a model with model.causal={model.causal} and "
            f"model.decoder_layers={model.decoder_layers}. Set objective.kind to {kinds}, or change those."
        )
    if objective.kind == "mlm" and (model.lm_head != "dense" or config.train.label_smoothing):
        key = "train.label_smoothing" if config.train.label_smoothing else "model.lm_head"
        raise InputError(
            f"{key} is for models that write text, and not for objective.kind=mlm. Leave it out."
        )
    if objective.softmax_samples and model.lm_head in ("tied", "untied"):
        raise InputError(
            "objective.softmax_samples draws by an output bias, and this model has none. Set it to null."
        )


def _as_student(config: Config, teacher: ModelConfig) -> Config:
    """Unset `model` keys are the teacher's, at half its depth, unless the config chooses a block type."""
    chosen = config.model.model_dump(exclude_unset=True)
    if chosen.keys() & _BLOCK_TYPE:
        return load_config(config, {"model": {"vocab_size": teacher.vocab_size} | chosen})
    fields = teacher.model_dump() | {"num_layers": max(teacher.num_layers // 2, 1)}
    if config.objective.pairs == "none" and "type_vocab_size" not in chosen:
        fields |= family_of(teacher).student_settings(teacher)
    return load_config(config, {"model": fields | chosen})
