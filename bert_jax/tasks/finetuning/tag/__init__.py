"""Token tagging: a tag for each word, and the entities that the tags mark."""

import logging
from functools import cached_property
from typing import Any, Self

import numpy as np

from bert_jax.arrays.probabilities import softmax
from bert_jax.config import TaskConfig
from bert_jax.data.labelled.examples import UNLABELLED, Chunk, Chunks, Example, Examples, Outputs, Prediction
from bert_jax.data.labelled.labels import are_numbers, listed, ordered
from bert_jax.data.labelled.tag_schemes import Scheme
from bert_jax.data.labelled.word_units import joined, word_unit
from bert_jax.errors import InputError
from bert_jax.evaluation.tagging import TaggingEvaluator
from bert_jax.tasks.finetuning.tag.chunks import word_chunks, word_logits, words_of
from bert_jax.tasks.finetuning.tag.reading import RawText, TaggedReader, Tags
from bert_jax.tasks.finetuning.tag.transfer import WordTransfer
from bert_jax.tasks.parts.data import TaskData
from bert_jax.tasks.parts.epochs import LabelFormat
from bert_jax.tasks.parts.model import HubNames, TaskModel
from bert_jax.tasks.task import Task, TaskSettings
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)


class TagData(TaskData):
    reader = TaggedReader
    label_format = LabelFormat(per_token=True)

    @cached_property
    def scheme(self) -> Scheme:
        return Scheme(self.head.labels)

    @staticmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        labels = ordered(tag for example in examples for tag in example.label)
        if len(labels) < 2:
            raise InputError("Every word of the training data has the same tag. Check task.label_column.")
        if strays := Scheme(labels).strays():
            first = next(example.location for example in examples if strays[0] in example.label)
            log.warning(
                f"These tags mark no entity, and are not O either: {listed(strays)}. The first is in the "
                f"sentence at {first}. Correct it, or if that row is a header, set text.header=true."
            )
        return {"labels": labels, "word_unit": word_unit(word for e in examples for word in e.parts)}

    @staticmethod
    def is_evident(examples: Examples) -> bool:
        sentences = sum(len(e.parts) > 1 and not any(" " in word for word in e.parts) for e in examples)
        return len(examples) > 1 and sentences > len(examples) / 2

    def chunks(self, examples: Examples) -> list[list[Chunk]]:
        tokenizer, seq_len = self.tokenizer, self.config.data.seq_len
        found = words_of(examples, self.head.word_unit, tokenizer)
        distinct = list(dict.fromkeys(word for words, _ in found for word in words))
        pieces = dict(zip(distinct, tokenizer.encode_words(distinct), strict=True))
        return [
            word_chunks([pieces[word] for word in words], spans, self.target(example), tokenizer, seq_len)
            for example, (words, spans) in zip(examples, found, strict=True)
        ]

    def target(self, example: Example) -> np.ndarray:
        """A known type may come with a new prefix, as B- is rare in IOB1. It is scored, but has no loss."""
        tags = Tags() if example.label is None else example.label
        locations = tags.locations or [example.location] * len(tags)
        targets = np.full(len(tags), UNLABELLED, np.int32)
        for index, tag in enumerate(tags):
            if tag in self.label_ids or self.scheme.split(tag)[1] not in self.scheme.types:
                targets[index] = self.label_ids.of(tag, locations[index])
        return targets


class Tagger(TaskModel):
    head_kind = "token"
    hub = HubNames("ForTokenClassification", "token-classification")

    @cached_property
    def scheme(self) -> Scheme:
        return Scheme(self.head.labels)

    def configured(self, settings: TaskConfig, labelled: Examples = ()) -> Self:
        """Tags that are only numbers take their names from task.labels."""
        if are_numbers(self.head.labels) and not are_numbers(settings.labels):
            numbers = [int(label.removeprefix("LABEL_")) for label in self.head.labels]
            if unnamed := [n for n in numbers if n not in range(len(settings.labels))]:
                raise InputError(f"task.labels has no name for the tag {unnamed[0]}. Name each, from 0.")
            names = tuple(settings.labels[n] for n in numbers)
            return type(self)(self.head.model_copy(update={"labels": names}))
        if are_numbers(self.head.labels):
            log.warning(
                "The tags are only numbers, so no entities are found and there is no F1. If they mark "
                "entities, name them in their order, as in task.labels=[O,B-PER,I-PER]."
            )
        return self

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        logits = word_logits(chunks, outputs)
        spans = [span for chunk in chunks for span in chunk.alignment.spans]
        text = example.parts[0] if isinstance(example.parts, RawText) else None
        words = list(example.parts) if text is None else [text[start:end] for start, end in spans]
        tags = [self.head.labels[n] for n in logits.argmax(1)]
        scores = softmax(logits, axis=1).max(1).tolist() if words else []

        def described(kind: str, start: int, end: int) -> dict[str, Any]:
            name = joined(words[start:end], self.head.word_unit)
            entity = {"type": kind, "start": start, "end": end, "text": name}
            if text is not None:
                first, last = spans[start][0], spans[end - 1][1]
                entity |= {"text": text[first:last], "char_start": first, "char_end": last}
            return entity | {"score": sum(scores[start:end]) / (end - start)}

        prediction: Prediction = {"words": words, "tags": tags, "scores": scores}
        if text is not None:
            prediction["offsets"] = [list(span) for span in spans]
        if self.scheme.types:
            prediction["entities"] = [described(*entity) for entity in self.scheme.entities(tags)]
        return prediction


TASK = Task(
    settings=TaskSettings(gains_from_case=True),
    data=TagData,
    model=Tagger,
    loss_name="bert_jax.tasks.parts.loss:CrossEntropy",
    evaluator=TaggingEvaluator,
    transfer=WordTransfer,
)
