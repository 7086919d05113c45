"""Frozen, typed settings, and how presets, files and `--set` combine into them. Imports no JAX."""

from bert_jax.config.loading import load_config, preset_names
from bert_jax.config.model import ModelConfig, Teacher
from bert_jax.config.objective import ObjectiveConfig
from bert_jax.config.sections import (
    CheckpointConfig,
    Config,
    DataConfig,
    EvalConfig,
    MeshConfig,
    Phase,
    SpeedConfig,
    TrainConfig,
)
from bert_jax.config.task import Head, TaskConfig
from bert_jax.config.text import TextConfig, TokenizerConfig

__all__ = [
    "CheckpointConfig",
    "Config",
    "DataConfig",
    "EvalConfig",
    "Head",
    "MeshConfig",
    "ModelConfig",
    "ObjectiveConfig",
    "Phase",
    "SpeedConfig",
    "TaskConfig",
    "Teacher",
    "TextConfig",
    "TokenizerConfig",
    "TrainConfig",
    "load_config",
    "preset_names",
]
