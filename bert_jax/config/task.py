"""Settings for fine-tuning, and the description of a fine-tuned head."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator

from bert_jax.config.base import Positive, PositiveFloat, Section
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.config.generation import MOST_BEAMS, Generation
from bert_jax.config.registry import module_names

TASK_NAMES = tuple(module_names("tasks.finetuning"))
if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[TASK_NAMES]
HeadKind = Literal["sequence", "token", "span"]  # What a head labels.
# With "biased_gelu", the dense layer has a bias even if the encoder's layers have none.
Activation = Literal["none", "tanh", "relu", "gelu", "biased_gelu", "gelu_norm", "feed_forward"]
Pooling = Literal["cls", "mean", "late"]  # "late" takes the mean of the head's outputs for each token.
# What a tagger's training data took for a word, and so how raw text is split for it.
WordUnit = Literal["word", "unspaced_word", "unspaced_character", "character", "character_or_space"]
# With fewer, an accuracy has a standard error of up to 9 points, and the best of many epochs is mostly luck.
LEAST_DEV_EXAMPLES = 30
MOST_QUESTION_TOKENS = 64
Method = Literal["linear", "few_shot", "full"]  # Of training a classifier or an embedder.
LongTexts = Literal["whole", "truncate"]
_FEW_FOR_A_CLASS, _MOST_FEW, _MOST_CLASSES_FOR_FEW = 64, 5000, 500
OVERLAP = "overlap"  # As `--probe`, it names the probe that makes its own examples.


def are_few(examples: int, classes: int) -> bool:
    """Whether a classifier cannot spare a tenth of them, or that tenth is too small to pick an epoch."""
    is_few_for_each = (
        examples <= min(_FEW_FOR_A_CLASS * classes, _MOST_FEW) and classes <= _MOST_CLASSES_FOR_FEW
    )
    return is_few_for_each or examples < 10 * LEAST_DEV_EXAMPLES


class TaskConfig(Section):
    """What to fine-tune for, and where its files keep what. Columns that are left unset are detected."""

    name: TaskName | None = None
    epochs: Positive | None = None
    metric: str | None = None
    text_column: str | None = None
    second_column: str | None = None
    label_column: str | None = None
    no_answer_threshold: float | None = None
    labels: tuple[str, ...] = ()  # The names of the class numbers 0, 1 and so on.
    unlabelled: tuple[str, ...] | None = None  # The labels that mark a row as having none.
    # A new run fills in the next three. One that stored none of them is `full`, and truncates.
    method: Method | None = None
    pooling_layer: bool | None = None  # Whether a last layer is added that takes the mean of the tokens.
    long_texts: LongTexts | None = None
    class_weights: Literal["balanced"] | None = None
    patience: Positive | None = None  # The run stops after this many dev scores with no new best.
    keep_last: bool = False  # The dev set is only scored: it picks no epoch, threshold or seed.
    frozen_layers: Annotated[int, Field(ge=0)] = 0  # The lowest ones, and with them the embeddings.
    layers: Positive | Literal["half"] | None = None  # How many of the starting model's are kept.
    teacher: str | None = None  # A model for this task, whose outputs are learned.
    extra_text: tuple[str, ...] = ()  # The paths of more inputs for it to label.
    hard_negatives: Annotated[int, Field(ge=0, le=100)] | None = None  # Mined for each pair.
    miner: str | None = None  # The embedding model that finds them; otherwise BM25 does.
    dimensions: tuple[Positive, ...] = ()  # The shorter vectors that are trained beside the whole one.
    temperature: Annotated[float, Field(ge=1e-3, le=1)] = 0.05  # Cosines are divided by it.
    query_prompt: str | None = None
    document_prompt: str | None = None
    prefix: str | None = None  # Goes before each source text, as T5 expects.
    beams: Annotated[int, Field(gt=0, le=MOST_BEAMS)] | None = None

    @field_validator("labels", "unlabelled", "dimensions", mode="before")
    @classmethod
    def _without_brackets(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str | int):
            names = [name.strip() for name in str(value).split(",") if name.strip()]
            return [int(x) if info.field_name == "dimensions" and x.isdecimal() else x for x in names]
        return value

    @field_validator("prefix")
    @classmethod
    def _parted_from_the_text(cls, prefix: str | None) -> str | None:
        """`--set` drops a space at the end."""
        return f"{prefix} " if prefix and not prefix[-1].isspace() else prefix

    @field_validator("labels")
    @classmethod
    def _each_once(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(labels)) < len(labels) or len(labels) == 1:
            raise ValueError("task.labels should name each class once, as in task.labels=[bad,good]")
        return labels


class DevSet(Section):
    """Which set a fine-tuning run's scores come from, and whether that set chose anything."""

    held_out: bool  # Whether it was taken from --train, and not given as --dev.
    size: int  # Its examples, or for a ranking its queries.
    chooses: bool  # Whether it picks the epoch, any thresholds and the best seed, and may stop the run early.
    folds: int = 0  # With any, it is the training data, and each fold is scored by a model that lacked it.
    seen_by_teacher: bool = False  # Whether the model's teacher was trained on it.

    @property
    def is_a_tenth(self) -> bool:
        """Whether it was kept out of training."""
        return self.held_out and not self.folds

    @property
    def too_small(self) -> bool:
        return self.size < LEAST_DEV_EXAMPLES

    @property
    def name(self) -> str:
        examples = f"{self.size:,} example{'s' * (self.size != 1)}"
        if self.folds:
            return f"{self.folds}-fold cross-validation on {examples}"
        return f"{examples} held out from the training data" if self.held_out else f"the dev set's {examples}"

    @property
    def note(self) -> str:
        """What goes with its scores, wherever they are shown."""
        if self.chooses:
            role = "That set picked the epoch and any thresholds, so the scores flatter the model."
        elif self.folds:
            role = (
                "The model itself trained on all examples, and so may do better. Any thresholds and "
                "calibration were fitted to the same predictions."
            )
        else:
            role = "That set chose nothing: the model is the last step."
        caveat = f" With fewer than {LEAST_DEV_EXAMPLES} examples, a score means little." * self.too_small
        if self.seen_by_teacher:
            caveat += " But its teacher was trained on these examples, so the scores flatter it."
        return f"The scores come from {self.name}. {role}{caveat}"

    def summary(self) -> dict[str, Any]:
        """For JSON output."""
        return self.model_dump() | {"too_small": self.too_small, "name": self.name}


class Profile(Section):
    score: float  # In the run's metric, on its dev set.
    layers: int
    parameters: int
    milliseconds: float  # The median for one input, in JAX, on the machine that trained the student.


class SideBySide(Section):
    teacher: Profile
    student: Profile
    # The teacher's score in its own run, on examples that it was not trained on.
    recorded: float | None = None


class Head(Section):
    """What a fine-tuned model has above its encoder. It follows from the data, and is stored with a model."""

    task: TaskName
    labels: tuple[str, ...] = ()
    activation: Activation = "none"  # Of a dense layer before the output layer; with "none", there is none.
    pooling: Pooling = "cls"
    # A regression's output layer works in standard units, so that labels of any size train alike. A
    # classifier's logits are scaled in the same way, which calibrates its probabilities.
    mean: float = 0.0
    spread: PositiveFloat = 1.0
    max_answer_tokens: Positive = 30
    no_answer_threshold: float | None = None  # With None, every question is answered.
    thresholds: tuple[float, ...] = ()  # For each label, the probability above which it is predicted.
    seq_len: Positive | None = None
    columns: tuple[str, ...] = ()  # Where the training file had its text.
    embedder: EmbedderConfig | None = None  # An embedding model has this, and no layers of a head.
    generation: Generation | None = None  # A generative model has this, and no layers either.
    prefix: str = ""
    start_token: bool = True  # That of the model, by which its texts are framed.
    word_unit: WordUnit = "word"
    long_texts: LongTexts | None = None
    long_share: float = 0.0  # Of the training text's tokens, those that truncation would have lost.

    @property
    def reads_long_texts(self) -> LongTexts:
        """A model that was trained here on truncated texts goes on truncating."""
        return self.long_texts or ("truncate" if self.seq_len else "whole")

    def restored(self, exported: dict[str, Any] | None) -> Self:
        """With the fields of an export's bert_jax.json for which transformers' config.json has no place."""
        if not exported or exported["task"] != self.task:
            return self
        return self.model_validate(exported | self.model_dump(include={"labels", "activation", "pooling"}))

    def tuned(self, scores: Mapping[str, Any], fields: Mapping[str, Any]) -> Self:
        """With the `fields` that were fitted to the dev set, and those that are among its `scores`."""
        scored = {name: scores[key] for name in type(self).model_fields if (key := f"eval_{name}") in scores}
        return self.model_validate(self.model_dump() | scored | dict(fields))
