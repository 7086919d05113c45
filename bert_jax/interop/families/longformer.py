"""Longformer (Beltagy et al. 2020): RoBERTa with a sliding window, and projections for global tokens."""

import re

from bert_jax.config import ModelConfig
from bert_jax.errors import InputError
from bert_jax.interop.families import Settings, Tensors
from bert_jax.interop.families.roberta import Roberta


class Longformer(Roberta):
    name, class_prefix, prefix = "longformer", "Longformer", "longformer."
    fixed = {key: x for key, x in Roberta.fixed.items() if key != "local_window"} | {"global_tokens": True}
    keys = Roberta.keys | {"local_window": "attention_window"}
    encoder = Roberta.encoder | {
        "layers.#.attention.global_qkv": [
            f"encoder.layer.#.attention.self.{x}_global" for x in ("query", "key", "value")
        ]
    }
    token_keys = Roberta.token_keys | {"sep_token_id": "sep"}

    def from_hf(self, stored: Settings, name: str) -> Settings:
        windows = stored["attention_window"]
        window, *others = set(windows) if isinstance(windows, list) else [windows]
        if others:
            raise InputError(f"The layers of {name} have different windows, which bert-jax does not compute.")
        return super().from_hf(stored | {"attention_window": window}, name)

    def unmet(self, config: ModelConfig) -> list[str]:
        return super().unmet(config) + ["an even model.local_window"] * ((config.local_window or 0) % 2)

    def exported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        """A model that has had no global tokens gets copies of its other projections, as in the paper."""
        copies = {re.sub(r"(\.self\.\w+)(?<!_global)\.", r"\1_global.", n): x for n, x in tensors.items()}
        return copies | tensors
