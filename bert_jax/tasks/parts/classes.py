"""What `classify` and `multilabel` share: they learn from few examples, and read long texts whole."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bert_jax.arrays.probabilities import softmax
from bert_jax.config import Config, Head
from bert_jax.data.labelled.examples import (
    Chunk,
    Chunks,
    Example,
    Examples,
    Outputs,
    Prediction,
    truncated_chunks,
    whole_chunks,
)
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.parts.data import Split, TaskData
from bert_jax.tasks.parts.epochs import BaseEpochs
from bert_jax.tasks.parts.long_texts import PooledEpochs
from bert_jax.tasks.parts.model import TaskModel

if TYPE_CHECKING:
    from bert_jax.interop.families import Family

CLASS_KEYS = "task.method", "task.pooling_layer", "task.long_texts"
MOST_CALIBRATED_CLASSES = 1000  # With more, the logits of a dev set would not fit in memory.


class ClassesData(TaskData):
    has_classes: ClassVar[bool] = True

    def cut(self, examples: Examples) -> list[list[Chunk]]:
        is_whole = (self.config.task.long_texts or self.head.reads_long_texts) == "whole"
        cut = whole_chunks if is_whole and all(len(x.parts) == 1 for x in examples) else truncated_chunks
        return cut(examples, self.tokenizer, self.config.data.seq_len)

    def epoch_size(self, split: Split) -> int:
        return len(split.examples)

    def epochs(self, split: Split, config: Config) -> BaseEpochs:
        if all(len(chunks) == 1 for chunks in split.chunks):
            return super().epochs(split, config)
        return PooledEpochs(split.chunks, config.train.batch_size, config.seed, self.label_format)


class ClassesModel(TaskModel):
    @classmethod
    def new_head(cls, config: Config, start: Pretrained, family: "Family", fields: dict[str, Any]) -> Head:
        return super().new_head(config, start, family, fields | {"long_texts": config.task.long_texts})

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        return self.from_logits(np.mean(outputs, 0))

    def predict_for_scoring(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        logits = np.mean(outputs, 0)
        kept = {"logits": logits} if len(logits) <= MOST_CALIBRATED_CLASSES else {}
        return self.in_brief(logits) | kept

    @abstractmethod
    def from_logits(self, logits: np.ndarray) -> Prediction: ...

    @abstractmethod
    def in_brief(self, logits: np.ndarray) -> Prediction:
        """What the evaluator needs."""

    def card(self) -> dict[str, str | tuple[str, ...]]:
        head = self.head
        if head.long_texts != "whole" or len(head.columns) > 1:
            return super().card()
        lost = f"That is {head.long_share:.0%} of the training text." if head.long_share else ""
        reading = (
            f"bert-jax cuts a text of over {head.seq_len:,} tokens into equal chunks, and takes the mean of "
            "their logits. A client that truncates loses all that follows those tokens, and may give another "
            f"answer. {lost or 'No training text was that long.'}"
        )
        return super().card() | {"Long texts": reading}


def one_class(labels: Sequence[str], logits: np.ndarray) -> Prediction:
    scores, best = dict(zip(labels, softmax(logits).tolist(), strict=True)), labels[int(logits.argmax())]
    return {"label": best, "score": scores[best], "scores": scores}
