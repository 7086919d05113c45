"""The baseline that tells whether fine-tuning paid: a linear model on the starting model's vectors."""

from collections.abc import Callable
from typing import cast

import numpy as np

from bert_jax.config.embedder import EmbedderConfig
from bert_jax.data.labelled.examples import INPUTS_AT_ONCE, Predictions, by_example
from bert_jax.data.nearest import normalized
from bert_jax.evaluation.evaluator import Metrics
from bert_jax.inference.jax_backend import JaxBackend
from bert_jax.pretrained import Pretrained
from bert_jax.progress import progress_bar
from bert_jax.tasks.kinds import declares_vectors
from bert_jax.tasks.parts.classes import MOST_CALIBRATED_CLASSES, ClassesModel
from bert_jax.tasks.parts.data import Split
from bert_jax.tasks.parts.dataset import Dataset

_MOST_EXAMPLES = 20_000


class FrozenVectors:
    def __init__(self, start: Pretrained, dataset: Dataset) -> None:
        """Embeds the training examples, or a sample of very many."""
        settings = start.vector_settings if declares_vectors(start) else EmbedderConfig()
        self._dataset, self._program = (
            dataset,
            JaxBackend(start).vectors(settings, 0, dataset.data.config.speed),
        )
        self._rows = dataset.train.some_rows(_MOST_EXAMPLES)
        self._vectors = self._of(dataset.train.rows(self._rows))

    @staticmethod
    def suits(start: Pretrained, dataset: Dataset) -> bool:
        fits = dataset.data.config.data.seq_len <= start.config.max_positions
        return dataset.data.has_classes and dataset.model.outputs <= MOST_CALIBRATED_CLASSES and fits

    def predictions(self, split: Split) -> Predictions:
        """For examples that are not among the training examples."""
        return self._fitted(self._rows)(self._of(split))

    def dev_scores(self) -> Metrics:
        dataset = self._dataset
        vectors = self._vectors[dataset.folds >= 0] if dataset.dev_set.folds else self._of(dataset.dev)
        return dataset.baseline_scores(lambda trained, scored: self._fitted(trained)(vectors[scored]))

    def _fitted(self, rows: np.ndarray) -> Callable[[np.ndarray], Predictions]:
        dataset, chosen = self._dataset, np.isin(self._rows, rows)
        # A plain encoder's vectors crowd into a narrow cone, so the penalty goes by their spread.
        scale = float(np.sqrt(self._vectors[chosen].var(0).sum()))
        linear = dataset.fit_linear(self._vectors[chosen], self._rows[chosen], scale)
        return lambda vectors: list(map(cast(ClassesModel, dataset.model).in_brief, linear(vectors)))

    def _of(self, split: Split) -> np.ndarray:
        with progress_bar("frozen vectors", len(split.examples), unit=" examples") as bar:
            vectors = []
            for start in range(0, len(split.chunks), INPUTS_AT_ONCE):
                outputs = by_example(self._program, split.chunks[start : start + INPUTS_AT_ONCE])
                vectors += [np.mean(of_example, 0) for of_example in outputs]
                bar.update(len(outputs))
        return normalized(np.stack(vectors))
