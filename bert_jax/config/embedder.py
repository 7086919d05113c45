"""What an embedding model and a cross-encoder declare beside their weights."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bert_jax.config.base import Positive, Section

PoolingMode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
Activation = Literal["identity", "tanh", "relu", "gelu", "sigmoid"]
Similarity = Literal["cosine", "dot", "euclidean", "manhattan"]


class DenseLayer(Section):
    outputs: Positive
    bias: bool = True
    activation: Activation = "tanh"


class EmbedderConfig(Section):
    """How a text becomes a vector, in the order of the fields. The defaults suit a plain encoder."""

    prompts: dict[str, str] = Field(default_factory=dict)  # By name. One of them goes before the text.
    default_prompt: str | None = None  # A name.
    lowercase: bool = False
    seq_len: Positive | None = None
    pooling: Annotated[tuple[PoolingMode, ...], Field(min_length=1)] = ("mean",)  # Concatenated.
    pool_prompt: bool = True  # Otherwise pooling leaves out [CLS] and the prompt.
    dense: tuple[DenseLayer, ...] = ()  # Their weights are `embedder.dense.N.kernel` and `.bias`.
    normalize: bool = False
    dimensions: Positive | None = None  # Keeps only the first, as Matryoshka models allow.
    similarity: Similarity = "cosine"

    def __hash__(self) -> int:
        return hash(self.model_dump_json(exclude={"prompts"}))

    def widths(self, hidden_size: int) -> list[int]:
        """Of the pooled vector, and of each dense layer's output."""
        return [len(self.pooling) * hidden_size, *(layer.outputs for layer in self.dense)]

    def width(self, hidden_size: int) -> int:
        full = self.widths(hidden_size)[-1]
        return min(self.dimensions or full, full)

    def cased(self, text: str) -> str:
        """Letter by letter, as tokenizers lower-cases: Python would give a final sigma its own form."""
        return text.replace("Σ", "σ").lower() if self.lowercase else text

    @property
    def query_prompt(self) -> str:
        return self.prompts.get("query", "")

    @property
    def document_prompt(self) -> str:
        return next(filter(None, map(self.prompts.get, ("document", "passage", "corpus"))), "")

    @model_validator(mode="after")
    def _default_is_declared(self) -> Self:
        if self.default_prompt is not None and self.default_prompt not in self.prompts:
            raise ValueError(f"the default prompt `{self.default_prompt}` is not among the prompts")
        return self


class RerankerConfig(Section):
    """How a model with one output for a pair of texts scores a query and a passage."""

    prompt: str = ""  # Before the query.
    seq_len: Positive | None = None
    activation: Activation = "identity"
