"""Settings for reading text and for training a tokenizer."""

from typing import Literal

from bert_jax.config.base import Positive, Section, Share


class TextConfig(Section):
    """How files become a corpus."""

    layout: Literal["auto", "blank-lines", "lines", "files"] = "auto"
    field: str | None = None
    encoding: str | None = None
    skip_bad_records: bool = False
    deduplicate: bool = False
    heldout_share: Share = 0.02


class TokenizerConfig(Section):
    """The tokenizer to load (`source`), or how to train one."""

    source: str | None = None
    kind: Literal["wordpiece", "sentencepiece", "bpe"] = "wordpiece"
    vocab_size: Positive = 30_522
    lowercase: bool = False
    strip_accents: bool = False
