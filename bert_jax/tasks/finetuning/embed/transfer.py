"""An embedder's student learns the direction of the teacher's vector for each query and each passage."""

import random
from dataclasses import replace

from bert_jax.config import Head
from bert_jax.config.embedder import DenseLayer
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.matches import distinct
from bert_jax.errors import InputError
from bert_jax.evaluation.similarity import are_scored
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.kinds import declares_vectors
from bert_jax.tasks.parts.transfer import SearchTransfer, is_query, query_from

# As in a dev set, an input's label tells each model which of its prompts to use.
_QUERY, _PASSAGE, _SCORED = (), None, 0.0


class VectorTransfer(SearchTransfer):
    @classmethod
    def head_of(cls, model: Pretrained, task: str) -> Head | None:
        if not declares_vectors(model):
            return None
        embedder = model.vector_settings.model_copy(update={"dimensions": None})
        if not embedder.pool_prompt and any(embedder.prompts.values()):
            raise InputError(
                f"{model.name} leaves its prompt out of the pooling, which distilling does not support. "
                "Give another --teacher."
            )
        return Head(task=task, embedder=embedder)

    @classmethod
    def student_head(cls, head: Head, teacher: Head, widths: tuple[int, int]) -> Head:
        """A student whose vectors have another width gets a last layer that gives the teacher's."""
        assert head.embedder
        assert teacher.embedder
        if head.embedder.width(widths[0]) == (width := teacher.embedder.width(widths[1])):
            return head
        dense = *head.embedder.dense, DenseLayer(outputs=width, bias=False, activation="identity")
        return head.model_copy(update={"embedder": head.embedder.model_copy(update={"dense": dense})})

    def real_inputs(self) -> list[Example]:
        firsts = distinct(x.parts[0] for x in self.train.examples if x.parts[0].strip())
        extra = [
            y.parts[0] for x in self.extra for text in x.parts for y in self.pieces(Example("", (text,)))
        ]
        roles = dict.fromkeys(self.pool, _PASSAGE) | {x: _QUERY if is_query(x) else _PASSAGE for x in extra}
        roles |= dict.fromkeys(firsts, _QUERY)
        is_scored = are_scored(self.train.examples)
        return [Example("", (text,), _SCORED if is_scored else role) for text, role in roles.items()]

    def variant(self, example: Example, other: Example, rng: random.Random) -> Example:
        """Queries are scarce, so a passage gives a few of its words as one."""
        if example.label is _PASSAGE:
            return Example("", (query_from(example.parts[0], rng),), _QUERY)
        other = other if is_query(other.parts[0]) else Example("", (query_from(other.parts[0], rng),))
        return replace(super().variant(example, other, rng), label=example.label)
