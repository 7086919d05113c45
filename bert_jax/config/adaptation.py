"""How `adapt` changes a model before it trains, and what it found afterwards."""

from typing import Literal

from bert_jax.config.base import Positive, Section

PRESET = "adapt"


class AdaptConfig(Section):
    enabled: bool = False
    vocabulary: Literal["extend", "trim", "keep"] = "extend"  # `trim` adds characters, but no words.
    layers: Positive | None = None

    @property
    def changes_vocabulary(self) -> bool:
        return self.enabled and self.vocabulary != "keep"


class Figures(Section):
    """Of one model, on the run's text. One that cannot be measured is None."""

    parameters: int
    characters_per_token: float
    characters_per_second: float | None = None  # That its encoder reads.
    loss_per_character: float | None = None  # Of whole masked words, so that tokenizers compare.
    retrieval: float | None = None  # Of a sentence embedder: the mean reciprocal rank of a passage's rest.
    probe: float | None = None


class ProbeFacts(Section):
    metric: str
    examples: int  # That were scored.


class Outcome(Section):
    """The model that a run began from, beside the one that it made."""

    step: int
    before: Figures
    after: Figures
    probe: ProbeFacts | None = None
