"""The architecture. Every member of the Transformer family is a choice of these fields."""

from collections.abc import Container
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bert_jax.config.base import Positive, PositiveFloat, Section, Share
from bert_jax.config.registry import module_names

Kind = Literal["mlm", "causal", "span_corruption", "infilling"]  # Of pretraining objective.
TRAINING_FIELDS = "dropout", "attention_dropout", "activation_dropout", "init_std"  # They change no output.
DISENTANGLED = "disentangled", "learned_disentangled"  # DeBERTa's values of `positions`.
# Relative positions set no limit, but attention's memory grows with the square of the length.
_LONGEST_RELATIVE = 8192
# What `interop/formats/onnx/graph.py` computes: any value of these fields, and the listed values of the next.
_ONNX_FIELDS = (
    *("family", "vocab_size", "hidden_size", "embedding_size", "num_layers", "shared_layers", "num_heads"),
    *("intermediate_size", "max_positions", "type_vocab_size", "embedding_norm", "lm_head", "start_token"),
    *("bias", "local_window", "global_every", "random_blocks", "rope_theta", "local_rope_theta", "norm_eps"),
    *("rms_norm", "key_value_heads", "position_buckets", "max_distance", "convolution_size"),
    *TRAINING_FIELDS,
)
_ONNX_VALUES = {
    "positions": ("learned", "sinusoidal", "rope", "alibi", "learned_relative", *DISENTANGLED),
    "norm": ("post", "pre"),
    "feed_forward": ("gelu", "gelu_tanh", "geglu", "swiglu"),
}


class ModelConfig(Section):
    """The defaults are BERT-Base."""

    # The model's type in transformers. If it is unset, the nearest family is used.
    family: Literal[*module_names("interop.families")] | None = None  # type: ignore[valid-type]
    vocab_size: Positive | None = None  # Taken from the tokenizer.
    hidden_size: Positive = 768
    embedding_size: Positive | None = None  # When set, a dense layer maps embeddings to `hidden_size`.
    num_layers: Positive = 12
    decoder_layers: Annotated[int, Field(ge=0)] = 0  # With any, it is an encoder-decoder.
    causal: bool = False  # Whether a token sees only those before it, as in GPT-2.
    shared_layers: bool = False
    num_heads: Positive = 12
    key_value_heads: Positive | None = None  # If groups of heads share their keys and values.
    attention_size: Positive | None = None  # Of all heads together, if that is not `hidden_size`.
    intermediate_size: Positive = 3072
    max_positions: Positive = 512
    type_vocab_size: Annotated[int, Field(ge=0)] = 2
    positions: Literal[
        "learned",
        "sinusoidal",
        "rope",
        "alibi",
        "learned_relative",
        "relative",
        "disentangled",
        "learned_disentangled",
    ] = "learned"
    # Disentangled positions have this many buckets in each direction, or with None one for each distance.
    position_buckets: Annotated[int, Field(ge=2)] | None = 256
    max_distance: Positive = 512  # Tokens that are further apart than this share the last bucket.
    convolution_size: Positive | None = None  # The tokens that DeBERTa-v2's convolution spans.
    norm: Literal["post", "pre"] = "post"
    rms_norm: bool = False
    embedding_norm: bool = True
    scale_embeddings: bool = False  # By the square root of their width, as in the 2017 paper.
    feed_forward: Literal["gelu", "gelu_tanh", "geglu", "geglu_tanh", "relu", "swish", "swiglu"] = "gelu"
    lm_head: Literal["dense", "tied", "biased", "untied"] = "dense"
    start_token: bool = True  # Whether a text begins with [CLS].
    bias: bool = True
    local_window: Positive | None = None
    layer_windows: tuple[Positive, ...] | None = None  # Longformer's window in each layer, if they differ.
    global_every: Positive | None = 3
    global_tokens: bool = False  # Longformer: every layer has the window, and a task's head global tokens.
    block_size: Positive | None = None  # BigBird.
    random_blocks: Annotated[int, Field(ge=0)] = 3
    rope_theta: PositiveFloat = 160_000.0
    local_rope_theta: PositiveFloat = 10_000.0
    norm_eps: PositiveFloat = 1e-12
    dropout: Share = 0.1
    attention_dropout: Share = 0.1
    activation_dropout: Share = 0.0
    init_std: PositiveFloat = 0.02

    @property
    def head_size(self) -> int:
        return self.attention_width // self.num_heads

    @property
    def attention_width(self) -> int:
        return self.attention_size or self.hidden_size

    @property
    def key_value_width(self) -> int:
        return self.key_value_heads * self.head_size if self.key_value_heads else self.attention_width

    @property
    def is_gated(self) -> bool:
        return "glu" in self.feed_forward

    @property
    def is_disentangled(self) -> bool:
        return self.positions in DISENTANGLED

    @property
    def buckets_each_way(self) -> int:
        """Half of the rows in the table of disentangled positions."""
        return self.position_buckets or self.max_distance

    @property
    def shape(self) -> str:
        return "encoder-decoder" if self.decoder_layers else "decoder" if self.causal else "encoder"

    @property
    def shape_in_words(self) -> str:
        return f"{'a' if self.causal else 'an'} {self.shape}"

    @property
    def is_sparse(self) -> bool:
        return self.global_tokens or self.block_size is not None

    @property
    def length_limit(self) -> int:
        """The most tokens in an input or an output. T5's `max_positions` is only its usual length."""
        is_relative = self.positions == "relative"
        return max(self.max_positions, _LONGEST_RELATIVE) if is_relative else self.max_positions

    @property
    def window_radius(self) -> int | None:
        """How far a token sees to each side, in a local layer."""
        return self.local_window and self.local_window // 2

    @property
    def longest_dense(self) -> int:
        """Under block-sparse attention, a text of this many tokens or fewer attends in full."""
        return (5 + 2 * self.random_blocks) * (self.block_size or 0)

    @property
    def reads_type_ids(self) -> bool:
        """Type ids serve segment embeddings, and let sparse attention tell a question from its context."""
        return self.type_vocab_size > 1 or self.is_sparse

    @property
    def decoder(self) -> "ModelConfig":
        """The causal stack: an encoder-decoder's second, or else the only one."""
        return self.model_copy(update={"causal": True, "num_layers": self.decoder_layers or self.num_layers})

    @property
    def stacks(self) -> tuple["ModelConfig", ...]:
        return (self, self.decoder) if self.decoder_layers else (self,)

    @property
    def has_cross_attention(self) -> bool:
        """For one of `stacks`, whether it is an encoder-decoder's second."""
        return self.causal and self.decoder_layers > 0

    @property
    def usual_objective(self) -> Kind:
        if self.decoder_layers:
            return "infilling" if self.start_token else "span_corruption"
        return "causal" if self.causal else "mlm"

    @property
    def beyond_onnx(self) -> list[str]:
        """The fields whose values the graph of an ONNX export does not compute."""
        unknown = self.fields_beyond((*_ONNX_FIELDS, *_ONNX_VALUES))
        return unknown + [name for name, values in _ONNX_VALUES.items() if getattr(self, name) not in values]

    @property
    def embedding_width(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def distinct_layers(self) -> int:
        return 1 if self.shared_layers else self.num_layers

    @property
    def has_position_bias(self) -> bool:
        """Whether the position scheme adds to attention scores, which not every backend supports."""
        return self.positions in ("alibi", "learned_relative", "relative", *DISENTANGLED)

    @property
    def idle_fields(self) -> set[str]:
        """The fields whose values change no output, outside training, given the other fields."""
        has_window = any(self.is_local(layer) for layer in range(self.num_layers))
        is_idle = {
            "attention_size": self.attention_width == self.hidden_size,
            "start_token": not self.stacks[-1].causal,  # Only a causal stack can do without [CLS].
            "local_window": not has_window,
            "global_every": not has_window or self.global_tokens,
            "random_blocks": not self.block_size,
            "position_buckets": not self.is_disentangled,
            "max_distance": not self.is_disentangled,
            "rope_theta": self.positions != "rope",
            "local_rope_theta": self.positions != "rope" or not has_window,
        }
        return {*TRAINING_FIELDS, *(name for name, idle in is_idle.items() if idle)}

    def fields_beyond(self, understood: Container[str]) -> list[str]:
        """The fields that are neither `understood` nor at their defaults.

        Code that restates the model lists the fields that it understands, and so refuses a new one.
        """
        fields = type(self).model_fields
        return [name for name, value in self if name not in understood and value != fields[name].default]

    def differences(self, other: "ModelConfig") -> list[str]:
        """The fields by which the two would compute different outputs from the same weights."""
        ignored = {"family", *(self.idle_fields & other.idle_fields)}
        return [name for name, value in self if name not in ignored and value != getattr(other, name)]

    def is_local(self, layer: int) -> bool:
        is_global = self.global_every and layer % self.global_every == 0 and not self.global_tokens
        return self.local_window is not None and not is_global

    def of_layer(self, layer: int) -> "ModelConfig":
        """The config whose `local_window` is that layer's."""
        if self.layer_windows is None:
            return self
        return self.model_copy(update={"local_window": self.layer_windows[layer], "layer_windows": None})

    def theta(self, *, local: bool) -> float:
        return self.local_rope_theta if local else self.rope_theta

    def with_layers(self, count: int) -> "ModelConfig":
        """Only the lowest layers."""
        windows = self.layer_windows and self.layer_windows[:count]
        return self.model_copy(update={"num_layers": count, "layer_windows": windows})

    def generator(self, share: float) -> "ModelConfig":
        """ELECTRA's generator, which has the same depth and embeddings, and is narrower."""
        heads = max(round(share * self.num_heads), 1)
        width = heads * self.head_size
        narrower = {
            "num_heads": heads,
            "hidden_size": width,
            "attention_size": None,
            "key_value_heads": None,
            "lm_head": "dense",
            "intermediate_size": max(self.intermediate_size * heads // self.num_heads, 1),
            "embedding_size": None if width == self.embedding_width else self.embedding_width,
        }
        return self.model_copy(update=narrower)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.attention_width % self.num_heads:
            raise ValueError(
                f"model.{'attention' if self.attention_size else 'hidden'}_size ({self.attention_width}) "
                f"must be a multiple of model.num_heads ({self.num_heads}); set the two together"
            )
        if (shared := self.key_value_heads) and (self.num_heads % shared or self.num_heads == shared):
            raise ValueError(
                f"model.key_value_heads ({shared}) must divide model.num_heads "
                f"({self.num_heads}) and be smaller; set it to null for as many"
            )
        if self.positions == "rope" and self.head_size % 2:
            raise ValueError("rotary positions need model.hidden_size / model.num_heads to be even")
        if self.shared_layers and self.local_window and self.global_every and not self.global_tokens:
            raise ValueError(
                "one shared layer cannot be both local and global; "
                "set model.local_window or model.global_every to null"
            )
        return self

    @model_validator(mode="after")
    def _parts_go_together(self) -> Self:
        if self.global_tokens and not self.local_window:
            raise ValueError("model.global_tokens needs a model.local_window, such as 512")
        unsuited = {
            "decoder_layers": ("causal", "shared_layers", "embedding_size", "local_window", "block_size"),
            "causal": ("global_tokens", "block_size"),
            "block_size": ("local_window",),
            "convolution_size": ("causal", "decoder_layers", "shared_layers"),
            "layer_windows": ("shared_layers",),
        }
        for key, others in unsuited.items():
            if getattr(self, key) and (other := next((x for x in others if getattr(self, x)), None)):
                raise ValueError(f"model.{key} and model.{other} exclude each other; turn one off")
        if self.is_sparse and self.has_position_bias:
            raise ValueError(f"sparse attention does not take model.positions={self.positions}; use learned")
        if self.lm_head != "dense" and self.embedding_size:
            raise ValueError("model.embedding_size needs model.lm_head=dense")
        return self

    @model_validator(mode="after")
    def _windows_fit(self) -> Self:
        if (windows := self.layer_windows) is None:
            return self
        if len(windows) != self.num_layers:
            raise ValueError(
                f"model.layer_windows has {len(windows)} windows for {self.num_layers} layers; "
                "give one for each layer"
            )
        if not self.global_tokens or max(windows) > (self.local_window or 0):
            raise ValueError(
                "model.layer_windows needs model.global_tokens=true, and its widest window as "
                f"model.local_window={max(windows)}"
            )
        return self

    @model_validator(mode="after")
    def _debertas_parts_fit(self) -> Self:
        if self.convolution_size and (self.convolution_size % 2 == 0 or self.norm != "post"):
            raise ValueError("model.convolution_size must be odd, and needs model.norm=post")
        if self.is_disentangled and (self.causal or self.decoder_layers or self.local_window):
            raise ValueError(
                f"model.positions={self.positions} needs an encoder with no model.local_window; "
                "choose other positions"
            )
        if self.is_disentangled and self.max_distance < (least := (self.position_buckets or 0) // 2 + 2):
            raise ValueError(
                f"with these model.position_buckets, model.max_distance must be at least {least}"
            )
        return self


class Teacher(Section):
    """The model that a student is distilled from."""

    model: ModelConfig
    fills_masks: bool
