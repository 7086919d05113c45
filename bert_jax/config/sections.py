"""The settings of a run. docs/configuration.md describes every key."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bert_jax.config.base import Positive, PositiveFloat, Section, Share
from bert_jax.config.model import ModelConfig as ModelConfig
from bert_jax.config.task import TaskConfig
from bert_jax.config.text import TextConfig as TextConfig
from bert_jax.config.text import TokenizerConfig as TokenizerConfig

SeqLen = Annotated[int, Field(ge=8, le=65_536)]


class DataConfig(Section):
    paths: tuple[str, ...] = ()
    eval_paths: tuple[str, ...] = ()
    weights: tuple[PositiveFloat, ...] = ()
    seq_len: SeqLen = 128

    @model_validator(mode="after")
    def _one_weight_each(self) -> Self:
        if self.weights and self.paths and len(self.weights) != len(self.paths):
            raise ValueError(
                f"data.weights has {len(self.weights)} weights for {len(self.paths)} --data paths; "
                "give one for each, in the same order"
            )
        return self


class ObjectiveConfig(Section):
    pairs: Literal["none", "nsp", "sop"] = "nsp"
    masking: Literal["token", "word", "span"] = "token"
    mask_rate: Annotated[float, Field(gt=0, le=1)] = 0.15
    max_span: Positive = 3
    short_share: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    softmax_samples: Positive | None = None
    generator_share: Annotated[float, Field(gt=0, le=1)] | None = None  # When set, the objective is ELECTRA.
    teacher: str | None = None  # When set, the model is distilled from this one.
    temperature: PositiveFloat = 2.0

    @model_validator(mode="after")
    def _one_at_a_time(self) -> Self:
        chosen = [key for key in ("softmax_samples", "generator_share", "teacher") if getattr(self, key)]
        if self.generator_share and self.pairs != "none":
            raise ValueError("ELECTRA (objective.generator_share) has no pair head; set objective.pairs=none")
        if len(chosen) > 1:
            raise ValueError(
                f"objective.{chosen[0]} and objective.{chosen[1]} exclude each other; set one to null"
            )
        return self


class Phase(Section):
    """A later part of the run, with rows of another length."""

    start: Annotated[int, Field(ge=1)] | Annotated[float, Field(gt=0, lt=1)]  # A step, or a share of them.
    seq_len: SeqLen
    batch_size: Positive | None = None
    learning_rate: PositiveFloat | None = None  # When set, the schedule starts again here.
    warmup: Share | None = None


class TrainConfig(Section):
    steps: Positive = 1_000_000
    batch_size: Positive = 256
    microbatches: Positive | Literal["auto"] = "auto"
    optimizer: Literal["adamw", "lamb", "muon"] = "adamw"
    learning_rate: PositiveFloat = 1e-4
    muon_learning_rate: PositiveFloat = 0.01
    beta1: Share = 0.9
    beta2: Share = 0.999
    eps: PositiveFloat = 1e-6
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    clip_norm: PositiveFloat | None = 1.0
    schedule: Literal["linear", "cosine", "wsd"] = "linear"
    warmup: Share = 0.01
    decay_share: Annotated[float, Field(gt=0, le=1)] = 0.2
    unigram_bias: bool = False
    neighbour_init: bool = False
    phases: tuple[Phase, ...] = ()
    log_every: Positive = 100
    max_skipped: Positive = 5
    stall_minutes: PositiveFloat = 30.0


class EvalConfig(Section):
    every_steps: Positive = 5000
    max_tokens: Positive = 500_000
    batch_size: Positive | None = None


class CheckpointConfig(Section):
    every_steps: Positive = 5000
    every_minutes: PositiveFloat = 10.0
    keep: Positive = 3


class MeshConfig(Section):
    """Devices not given to these axes are data parallel."""

    fsdp: Positive | Literal["auto"] = "auto"
    tensor: Positive = 1
    join_minutes: PositiveFloat = 2.0


class SpeedConfig(Section):
    """Settings that change time and memory, and results only by rounding."""

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    attention: Literal["auto", "plain", "fused"] = "auto"
    attention_block: Literal[128, 256, 512] = 512
    remat: bool = False
    scan_layers: bool = False
    profile_at: Positive | None = None


class Config(Section):
    """Every setting of a run. Get one from `load_config`."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    init: str | None = None
    model: ModelConfig = ModelConfig()
    tokenizer: TokenizerConfig = TokenizerConfig()
    text: TextConfig = TextConfig()
    data: DataConfig = DataConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    task: TaskConfig = TaskConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    mesh: MeshConfig = MeshConfig()
    speed: SpeedConfig = SpeedConfig()

    @property
    def longest_row(self) -> int:
        return max([self.data.seq_len, *(phase.seq_len for phase in self.train.phases)])

    @property
    def inherits_architecture(self) -> bool:
        return bool(self.init or self.objective.teacher)

    @model_validator(mode="after")
    def _rows_fit_the_model(self) -> Self:
        if self.speed.attention == "fused" and self.model.positions == "alibi":
            raise ValueError("the fused kernel has no ALiBi; set speed.attention to auto or plain")
        if not self.inherits_architecture and self.longest_row > self.model.max_positions:
            raise ValueError(
                f"rows of {self.longest_row} tokens (data.seq_len, train.phases) are longer than "
                f"model.max_positions ({self.model.max_positions}); shorten the rows or raise that limit"
            )
        return self

    @model_validator(mode="after")
    def _first_weights_suit_the_rest(self) -> Self:
        plain_rope = self.model.positions == "rope" and self.model.embedding_size is None
        if self.train.neighbour_init and not self.inherits_architecture and not plain_rope:
            raise ValueError(
                "train.neighbour_init needs model.positions=rope and no model.embedding_size; "
                "set those, or turn it off"
            )
        if self.objective.softmax_samples and not self.train.unigram_bias:
            raise ValueError(
                "objective.softmax_samples draws by the frequencies that train.unigram_bias stores; "
                "set that to true, or objective.softmax_samples to null"
            )
        return self
