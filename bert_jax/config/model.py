"""The architecture. Every member of the BERT family is a choice of these fields."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bert_jax.config.base import Positive, PositiveFloat, Section, Share

FamilyName = Literal["bert", "distilbert", "roberta", "xlm-roberta", "albert", "electra", "modernbert"]


class ModelConfig(Section):
    """The defaults are BERT-Base."""

    family: FamilyName | None = None  # Its type in transformers. Left unset, it is the nearest.
    vocab_size: Positive | None = None  # Taken from the tokenizer.
    hidden_size: Positive = 768
    embedding_size: Positive | None = None  # When set, a dense layer maps embeddings to `hidden_size`.
    num_layers: Positive = 12
    shared_layers: bool = False
    num_heads: Positive = 12
    intermediate_size: Positive = 3072
    max_positions: Positive = 512
    type_vocab_size: Annotated[int, Field(ge=0)] = 2
    positions: Literal["learned", "sinusoidal", "rope", "alibi"] = "learned"
    norm: Literal["post", "pre"] = "post"
    feed_forward: Literal["gelu", "gelu_tanh", "geglu"] = "gelu"
    bias: bool = True
    local_window: Positive | None = None
    global_every: Positive | None = 3
    rope_theta: PositiveFloat = 160_000.0
    local_rope_theta: PositiveFloat = 10_000.0
    norm_eps: PositiveFloat = 1e-12
    dropout: Share = 0.1
    attention_dropout: Share = 0.1
    init_std: PositiveFloat = 0.02

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_heads

    @property
    def embedding_width(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def distinct_layers(self) -> int:
        return 1 if self.shared_layers else self.num_layers

    @property
    def nearest_family(self) -> FamilyName:
        if self.family:
            return self.family
        if self.norm == "pre":
            return "modernbert"
        if self.shared_layers or self.embedding_size:
            return "albert" if self.shared_layers else "electra"
        return ("distilbert", "roberta", "bert")[min(self.type_vocab_size, 2)]

    @property
    def pair_separators(self) -> int:
        """RoBERTa has no second segment type, and marks the middle of a pair with two separators."""
        return 2 if self.nearest_family in ("roberta", "xlm-roberta") else 1

    def is_local(self, layer: int) -> bool:
        return self.local_window is not None and not (self.global_every and layer % self.global_every == 0)

    def theta(self, *, local: bool) -> float:
        return self.local_rope_theta if local else self.rope_theta

    def generator(self, share: float) -> "ModelConfig":
        """ELECTRA's: as deep, narrower, and reading the same embeddings."""
        heads = max(round(share * self.num_heads), 1)
        width = heads * self.head_size
        narrower = {
            "num_heads": heads,
            "hidden_size": width,
            "intermediate_size": max(self.intermediate_size * heads // self.num_heads, 1),
            "embedding_size": None if width == self.embedding_width else self.embedding_width,
        }
        return self.model_copy(update=narrower)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.hidden_size % self.num_heads:
            raise ValueError(
                f"model.hidden_size ({self.hidden_size}) must be a multiple of "
                f"model.num_heads ({self.num_heads}); set the two together"
            )
        if self.positions == "rope" and self.head_size % 2:
            raise ValueError("rotary positions need model.hidden_size / model.num_heads to be even")
        if self.shared_layers and self.local_window and self.global_every:
            raise ValueError(
                "one shared layer cannot be both local and global; "
                "set model.local_window or model.global_every to null"
            )
        return self


class Teacher(Section):
    """The model that a student is distilled from."""

    model: ModelConfig
    fills_masks: bool
