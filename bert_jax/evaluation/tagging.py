"""Scores a tag for each word."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bert_jax.config import Head
from bert_jax.data.labelled.examples import Example, Examples, Prediction, Predictions
from bert_jax.data.labelled.labels import LabelIds
from bert_jax.data.labelled.tag_schemes import Scheme
from bert_jax.data.labelled.word_units import joined
from bert_jax.evaluation.evaluator import InWords, LabelEvaluator, Metrics, Outcome, ratio


class TaggingEvaluator(LabelEvaluator):
    """An entity is right if its type and its words are, as in CoNLL's scorer. `accuracy` counts words.

    Tags that mark no entities have only `accuracy`. The baseline gives every word the commonest tag.
    """

    metrics: tuple[str, ...] = "f1", "precision", "recall", "accuracy"

    def __init__(self, head: Head, examples: Examples, label_ids: LabelIds | None = None) -> None:
        super().__init__(head, examples, label_ids)
        self._scheme, self._gold = Scheme(head.labels), [self._names(example.label) for example in examples]
        self.metrics = self.metrics if self._scheme.types else ("accuracy",)

    def score(self, predictions: Predictions) -> Metrics:
        predicted = [self._names(prediction["tags"]) for prediction in predictions]
        sentences = zip(self._gold, predicted, strict=True)
        right = [true == found for pair in sentences for true, found in zip(*pair, strict=True)]
        of_entities = entity_scores(self._gold, predicted, self._scheme) if self._scheme.types else {}
        return of_entities | {"accuracy": float(np.mean(right))}

    def score_baseline(self) -> Metrics:
        ((commonest, _),) = Counter(tag for tags in self._gold for tag in tags).most_common(1)
        return self.score([{"tags": [commonest] * len(tags)} for tags in self._gold])

    def bag_of_words(self, train: Examples) -> Predictions:
        return commonest_tags(train, self.examples)

    def outcomes(self, example: Example, prediction: Prediction) -> Iterable[Outcome]:
        """Entities are paired where they cover the same words. Any other is missed, or spurious."""
        sides = self._names(example.label), prediction["tags"]
        if not self._scheme.types:
            return zip(*sides, strict=True)
        # B and I alone give an entity no type.
        true, found = ({e[1:]: e.type or "entity" for e in self._scheme.entities(tags)} for tags in sides)
        return [(true.get(words), found.get(words)) for words in true | found]

    def error(self, example: Example, prediction: Prediction) -> float | None:
        """The highest probability of a wrong tag. Other tags that mark the right entities are no error."""
        if all(true == found for true, found in self.outcomes(example, prediction)):
            return None
        words = zip(self._names(example.label), prediction["tags"], prediction["scores"], strict=True)
        return float(max(score for true, found, score in words if true != found))

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> InWords:
        def tagged(tags: list[str]) -> str:
            pairs = zip(parts, tags, strict=True)
            return " ".join(f"{word}/{tag}" for word, tag in pairs if tag != "O") or "(no entities)"

        return [joined(parts, self.head.word_unit)], tagged(self._names(label)), tagged(prediction["tags"])

    def _names(self, tags: Iterable[str]) -> list[str]:
        return [self.class_name(tag) for tag in tags]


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


def commonest_tags(train: Examples, dev: Examples) -> list[Prediction]:
    """Each word gets the tag that it had most often, and a new word the commonest of the words seen once."""
    seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for example in train:
        for word, tag in zip(example.parts, example.label, strict=True):
            seen[word][tag] += 1
    tags = {word: counts.most_common(1)[0][0] for word, counts in seen.items()}
    rare = [tags[word] for word, counts in seen.items() if counts.total() == 1]
    ((usual, _),) = Counter(rare or tags.values()).most_common(1)
    return [{"tags": [tags.get(word, usual) for word in example.parts]} for example in dev]
