"""Longformer (Beltagy et al. 2020): RoBERTa with a sliding window, and projections for global tokens."""

import re
from collections.abc import Sequence

import numpy as np

from bert_jax.config import ModelConfig
from bert_jax.interop.families import Settings, Tensors
from bert_jax.interop.families.roberta import Roberta
from bert_jax.pretrained import Pretrained


class Longformer(Roberta):
    name, class_prefix, prefix = "longformer", "Longformer", "longformer."
    fixed = {key: x for key, x in Roberta.fixed.items() if key != "local_window"} | {"global_tokens": True}
    keys = Roberta.keys | {"local_window": "attention_window"}
    varies = ("layer_windows",)
    encoder = Roberta.encoder | {
        "layers.#.attention.global_qkv": [
            f"encoder.layer.#.attention.self.{x}_global" for x in ("query", "key", "value")
        ]
    }
    token_keys = Roberta.token_keys | {"sep_token_id": "sep"}

    def from_hf(self, stored: Settings, name: str) -> Settings:
        windows = stored["attention_window"]
        return super().from_hf(stored, name) | _fields(windows if isinstance(windows, list) else [windows])

    def to_hf(self, model: Pretrained) -> Settings:
        windows = model.config.layer_windows
        return super().to_hf(model) | ({"attention_window": list(windows)} if windows else {})

    def unmet(self, config: ModelConfig) -> list[str]:
        needs = ["an even model.local_window"] * ((config.local_window or 0) % 2)
        needs += ["even model.layer_windows"] * any(window % 2 for window in config.layer_windows or ())
        return super().unmet(config) + needs

    def exported_config(self, config: ModelConfig) -> ModelConfig:
        """A model that has lost layers may have lost its widest window, or all but one size."""
        config = super().exported_config(config)
        return config.model_copy(update=_fields(config.layer_windows)) if config.layer_windows else config

    def student_settings(self, teacher: ModelConfig) -> Settings:
        """The windows of the evenly spaced layers that a student of half the depth starts from."""
        if (windows := teacher.layer_windows) is None:
            return {}
        layers = np.linspace(0, len(windows) - 1, max(len(windows) // 2, 1)).round().astype(int)
        return _fields([windows[layer] for layer in layers])

    def exported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        """A model that has had no global tokens gets copies of its other projections, as in the paper."""
        copies = {re.sub(r"(\.self\.\w+)(?<!_global)\.", r"\1_global.", n): x for n, x in tensors.items()}
        return copies | tensors


def _fields(windows: Sequence[int]) -> Settings:
    differ = len(set(windows)) > 1
    return {"local_window": max(windows, default=None), "layer_windows": tuple(windows) if differ else None}
