"""A transfer set once the teacher has labelled it: the student's chunks, their targets and their batches."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Shaped

from bert_jax.arrays.batch import Tokens
from bert_jax.config import Config
from bert_jax.data.labelled.examples import Chunk, Chunks, Outputs
from bert_jax.data.labelled.packing import placements
from bert_jax.tasks.parts.epochs import Epochs, LabelFormat


class StudentBatch(NamedTuple):
    """It begins as a `LabelledBatch`, in which only the training examples have weight."""

    tokens: Tokens
    labels: Shaped[Any, "batch slots ..."]
    weights: Float[Any, "batch slots"]
    targets: Float[Any, "batch slots outputs"]
    target_weights: Float[Any, "batch slots"]


@dataclass(frozen=True)
class TransferSet:
    chunks: Chunks
    targets: Outputs  # Of each chunk, or of each of its tokens. A token with no target has NaNs.
    form: LabelFormat

    @classmethod
    def of(cls, chunks: Chunks, targets: Outputs, form: LabelFormat) -> Self:
        """A chunk with no label gets an empty one, of weight 0."""
        empty = np.zeros(form.shape, form.dtype)
        return cls(
            [replace(x, label=empty, weight=0.0) if x.label is None else x for x in chunks], targets, form
        )

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], form: LabelFormat) -> Self:
        def of_chunks(name: str, per_token: bool) -> Any:
            return np.split(arrays[name], np.cumsum(arrays["lengths"])[:-1]) if per_token else arrays[name]

        ids, labels = of_chunks("ids", True), of_chunks("labels", form.per_token)
        fields = zip(ids, arrays["seconds"].tolist(), labels, arrays["weights"].tolist(), strict=True)
        chunks = [Chunk(*rest, weight=weight) for *rest, weight in fields]
        return cls(chunks, list(of_chunks("targets", form.per_token)), form)

    def arrays(self) -> dict[str, np.ndarray]:
        """As a run stores it."""
        chunks, join = self.chunks, np.concatenate if self.form.per_token else np.array
        return {
            "ids": np.concatenate([x.ids for x in chunks]),
            "lengths": np.array([len(x.ids) for x in chunks], np.int32),
            "seconds": np.array([x.second for x in chunks], np.int32),
            "labels": join([x.label for x in chunks]).astype(self.form.dtype),
            "weights": np.array([x.weight for x in chunks], np.float32),
            "targets": join(self.targets).astype(np.float32),
        }


class StudentEpochs(Epochs):
    def __init__(self, transfer_set: TransferSet, config: Config) -> None:
        super().__init__(transfer_set.chunks, config.train.batch_size, config.seed, transfer_set.form)
        self._targets = transfer_set.targets
        self.target_format = self._form._replace(shape=self._targets[0].shape[-1:], dtype="float32")

    def batch(self, members: np.ndarray, step: int, count: int, *, typed: bool) -> Any:
        targets, weights = self.target_format.zeros(count, self.row_length)
        for index, row, slot, columns in placements(self._rows(members), [self._chunks[n] for n in members]):
            at, target = (row, columns if self._form.per_token else slot), self._targets[members[index]]
            targets[at], weights[at] = np.nan_to_num(target), ~np.isnan(target[..., 0])
        return StudentBatch(*super().batch(members, step, count, typed=typed), targets, weights)
