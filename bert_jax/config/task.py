"""Settings for fine-tuning, and the description of a fine-tuned head."""

from typing import Literal

from bert_jax.config.base import Positive, PositiveFloat, Section

TaskName = Literal["classify", "regress", "qa", "tag"]
Activation = Literal["none", "tanh", "relu", "gelu", "gelu_norm"]
Pooling = Literal["cls", "mean"]


class TaskConfig(Section):
    """What to fine-tune for, and where its files keep what. Columns that are left unset are detected."""

    name: TaskName | None = None
    epochs: Positive | None = None
    metric: str | None = None
    text_column: str | None = None
    second_column: str | None = None
    label_column: str | None = None
    no_answer_threshold: float | None = None


class Head(Section):
    """What a fine-tuned model has above its encoder. It follows from the data, and is stored with a model."""

    task: TaskName
    labels: tuple[str, ...] = ()
    activation: Activation = "none"  # Of a dense layer before the output layer; with "none", there is none.
    pooling: Pooling = "cls"
    # A regression's output layer works in standard units, so that labels of any size train alike.
    mean: float = 0.0
    spread: PositiveFloat = 1.0
    max_answer_tokens: Positive = 30
    no_answer_threshold: float | None = None  # With None, every question is answered.
    seq_len: Positive | None = None
    columns: tuple[str, ...] = ()  # Where the training file had its text.

    @property
    def outputs(self) -> int:
        return {"regress": 1, "qa": 2}.get(self.task, len(self.labels))

    @property
    def per_token(self) -> bool:
        return self.task in ("qa", "tag")
