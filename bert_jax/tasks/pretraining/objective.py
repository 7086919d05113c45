"""What a pretraining run needs of its objective, beyond what the step needs of any task."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flax import nnx

from bert_jax.config import Config, Teacher
from bert_jax.data.store import TokenStream
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.weights import Params
from bert_jax.pretrained import Pretrained
from bert_jax.training.loss import Loss


class Objective(Loss):
    def __init__(self, config: Config, compute: ComputeConfig, teacher: Teacher | None = None) -> None:
        self.config, self.compute, self.teacher = config, compute, teacher
        self.model_def = ModelDef(self.build_model())

    @abstractmethod
    def build_model(self) -> nnx.Module:
        """Every module that the loss uses, frozen ones included."""

    @classmethod
    def check_start(cls, config: Config, start: Pretrained, token_counts: np.ndarray) -> None:
        """Refuses an `--init` model that does not suit, before the run folder records its settings."""

    @abstractmethod
    def initial_weights(
        self,
        start: Pretrained | None,
        teacher: Pretrained | None,
        token_counts: np.ndarray,
        streams: Sequence[TokenStream] = (),
    ) -> Params:
        """The weights at step 0, given the models of `--init` and `--teacher`, and the corpora."""

    def corpus_baselines(self, heldout: Any, token_counts: np.ndarray) -> dict[str, float]:
        """What a model that knows only the corpus's token frequencies would score on these rows."""
        return {}

    @classmethod
    def warning(cls, metrics: Mapping[str, float]) -> str | None:
        """A message if the scores in a line of metrics.jsonl are no better than their baseline."""
        return None
