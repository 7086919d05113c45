"""The models that a pretraining run starts from or learns from, and the config that follows from them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bert_jax.config import Config, Teacher, load_config
from bert_jax.errors import InputError
from bert_jax.interop.loading import load_model
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder import RunFolder
from bert_jax.runs.student import with_student
from bert_jax.runs.warm_start import with_architecture

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origins:
    """A run that has a checkpoint needs neither model again."""

    start: Pretrained | None = None
    teacher: Pretrained | None = None
    teacher_facts: Teacher | None = None


def load_origins(config: Config, overrides: Mapping[str, Any]) -> tuple[Config, Origins]:
    start = load_model(config.init) if config.init else None
    if start:
        config = with_architecture(config, start.config, start.objective, overrides)
    if not config.objective.teacher:
        return config, Origins(start)
    teacher = load_model(config.objective.teacher)
    config = config if start else with_student(config, teacher.config)
    if config.longest_row > (limit := min(teacher.config.max_positions, config.model.max_positions)):
        raise InputError(
            f"Rows of {config.longest_row} tokens are longer than the {limit} that both {teacher.name} and "
            "its student take. Lower data.seq_len, or the seq_len in train.phases."
        )
    facts = Teacher(model=teacher.config, fills_masks="mlm.bias" in teacher.params)
    if not facts.fills_masks:
        log.warning("%s has no masked-language head, so only its hidden states are taught.", teacher.name)
    return config, Origins(start, teacher, facts)


def stored_origins(config: Config, folder: RunFolder, overrides: Mapping[str, Any]) -> tuple[Config, Origins]:
    stored = folder.config()
    if config.init:
        objective = stored.objective.model_dump(include={"pairs", "generator_share"})
        config = with_architecture(config, stored.model, objective, overrides)
    names = {"init": stored.init, "objective.teacher": stored.objective.teacher}
    return load_config(config, names | {"model": stored.model.model_dump()}), Origins(
        teacher_facts=folder.facts().teacher
    )
