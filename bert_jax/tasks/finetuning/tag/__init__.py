"""Token tagging: a tag for each word, and the entities that the tags mark."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from bert_jax.config import Head, TaskConfig
from bert_jax.data.labelled.epochs import LabelFormat
from bert_jax.data.labelled.examples import UNLABELLED, Chunk, Chunks, Example
from bert_jax.data.labelled.labels import are_numbers, listed, ordered
from bert_jax.errors import InputError
from bert_jax.tasks.finetuning.tag.chunks import word_chunks, words_of
from bert_jax.tasks.finetuning.tag.lookup import commonest_tags
from bert_jax.tasks.finetuning.tag.reading import RawText, TaggedReader, Tags
from bert_jax.tasks.finetuning.tag.schemes import Scheme
from bert_jax.tasks.finetuning.tag.units import joined, word_unit
from bert_jax.tasks.task_spec import (
    Examples,
    Metrics,
    Outcome,
    Outputs,
    Prediction,
    TaskSpec,
    ratio,
    with_baseline,
)
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)


class Tagging(TaskSpec):
    reader = TaggedReader
    label_format = LabelFormat(per_token=True)
    head_kind = "token"
    hf_class = "ForTokenClassification"
    pipeline_tag = "token-classification"

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self.scheme = Scheme(head.labels)
        self.metrics = ("f1", "precision", "recall", "accuracy") if self.scheme.types else ("accuracy",)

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

    def adapted(self, settings: TaskConfig, labelled: Examples = ()) -> Self:
        """Tags that are only numbers take their names from task.labels."""
        if are_numbers(self.head.labels) and not are_numbers(settings.labels):
            numbers = [int(label.removeprefix("LABEL_")) for label in self.head.labels]
            if unnamed := [n for n in numbers if n not in range(len(settings.labels))]:
                raise InputError(f"task.labels has no name for the tag {unnamed[0]}. Name each, from 0.")
            names = tuple(settings.labels[n] for n in numbers)
            return type(self)(self.head.model_copy(update={"labels": names})).adapted(settings, labelled)
        if are_numbers(self.head.labels):
            log.warning(
                "The tags are only numbers, so no entities are found and there is no F1. If they mark "
                "entities, name them in their order, as in task.labels=[O,B-PER,I-PER]."
            )
        return super().adapted(settings, labelled)

    def chunks(self, examples: Examples, tokenizer: Tokenizer, seq_len: int) -> list[list[Chunk]]:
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

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        logits = np.vstack(
            [x[chunk.alignment.first_pieces] for chunk, x in zip(chunks, outputs, strict=True)]
        )
        spans = [span for chunk in chunks for span in chunk.alignment.spans]
        text = example.parts[0] if isinstance(example.parts, RawText) else None
        words = list(example.parts) if text is None else [text[start:end] for start, end in spans]
        tags = [self.head.labels[n] for n in logits.argmax(1)]
        scores = softmax(logits, axis=1).max(1).tolist() if words else []

        def described(kind: str, start: int, end: int) -> dict[str, Any]:
            entity = {
                "type": kind,
                "start": start,
                "end": end,
                "text": joined(words[start:end], self.head.word_unit),
            }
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

    def score(self, examples: Examples, predictions: Sequence[Prediction]) -> Metrics:
        gold = [self._spelled(example.label) for example in examples]

        def scores_of(predicted: Sequence[Sequence[str]]) -> Metrics:
            right = [a == b for pair in zip(gold, predicted, strict=True) for a, b in zip(*pair, strict=True)]
            of_entities = entity_scores(gold, predicted, self.scheme) if self.scheme.types else {}
            return of_entities | {"accuracy": float(np.mean(right))}

        ((commonest, _),) = Counter(tag for tags in gold for tag in tags).most_common(1)
        baseline = scores_of([[commonest] * len(tags) for tags in gold])
        return with_baseline(scores_of([self._spelled(p["tags"]) for p in predictions]), baseline)

    def outcomes(self, example: Example, prediction: Prediction) -> Iterable[Outcome]:
        """Entities are paired where they cover the same words. Any other is missed, or spurious."""
        sides = self._spelled(example.label), prediction["tags"]
        if not self.scheme.types:
            return zip(*sides, strict=True)
        # B and I alone give an entity no type.
        true, found = ({e[1:]: e.type or "entity" for e in self.scheme.entities(tags)} for tags in sides)
        return [(true.get(words), found.get(words)) for words in true | found]

    def error(self, example: Example, prediction: Prediction) -> float | None:
        """The highest probability of a wrong tag. Other tags that mark the right entities are no error."""
        if all(true == found for true, found in self.outcomes(example, prediction)):
            return None
        words = zip(self._spelled(example.label), prediction["tags"], prediction["scores"], strict=True)
        return float(max(score for true, found, score in words if true != found))

    def bag_of_words(self, train: Examples, dev: Examples) -> list[Prediction]:
        return commonest_tags(train, dev)

    @staticmethod
    def is_evident(examples: Examples) -> bool:
        sentences = sum(len(e.parts) > 1 and not any(" " in word for word in e.parts) for e in examples)
        return len(examples) > 1 and sentences > len(examples) / 2

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> tuple[list[str], str, str]:
        def tagged(tags: list[str]) -> str:
            pairs = zip(parts, tags, strict=True)
            return " ".join(f"{word}/{tag}" for word, tag in pairs if tag != "O") or "(no entities)"

        return [joined(parts, self.head.word_unit)], tagged(self._spelled(label)), tagged(prediction["tags"])

    def _spelled(self, tags: Iterable[str]) -> list[str]:
        """As the model names them, where a file gives numbers or another case."""
        return [self.head.labels[self.label_ids[tag]] if tag in self.label_ids else tag for tag in tags]


def entity_scores(
    gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]], scheme: Scheme
) -> Metrics:
    sides = gold, predicted
    true, found = ({(n, *e) for n, tags in enumerate(side) for e in scheme.entities(tags)} for side in sides)
    right = len(true & found)
    return {
        "f1": ratio(2 * right, len(true) + len(found)),
        "precision": ratio(right, len(found)),
        "recall": ratio(right, len(true)),
    }


SPEC = Tagging
