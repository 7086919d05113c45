"""Token tagging. A word's tag is read from its first piece, in the window where it has the most context."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from bert_jax.downstream import labels as label_names
from bert_jax.downstream.examples import UNLABELLED, Example, Window, room
from bert_jax.downstream.metrics import entities, entity_scores, split_tag
from bert_jax.downstream.problem import Prediction, Problem, with_baseline
from bert_jax.downstream.tagged import TaggedReader
from bert_jax.errors import InputError
from bert_jax.tokenization import Tokenizer


class Tagging(Problem):
    reader = TaggedReader

    @staticmethod
    def describe(examples: Sequence[Example], tokenizer: Tokenizer) -> dict[str, Any]:
        labels = label_names.ordered(tag for example in examples for tag in example.label)
        if len(labels) < 2:
            raise InputError("Every word of the training data has the same tag. Check task.label_column.")
        return {"labels": labels}

    @cached_property
    def has_entities(self) -> bool:
        return all(tag == "O" or split_tag(tag)[1] is not None for tag in self.head.labels)

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("f1", "precision", "recall", "accuracy") if self.has_entities else ("accuracy",)

    def cut(self, examples: Sequence[Example]) -> list[list[Window]]:
        pieces = iter(self.tokenizer.encode_words([word for example in examples for word in example.parts]))
        return [self._windows([next(pieces) for _ in e.parts], self._targets(e)) for e in examples]

    def predict(
        self, example: Example, windows: Sequence[Window], outputs: Sequence[np.ndarray]
    ) -> Prediction:
        logits = np.vstack([rows[window.origin] for window, rows in zip(windows, outputs, strict=True)])
        words, tags = list(example.parts), [self.head.labels[n] for n in logits.argmax(1)]
        prediction: Prediction = {"words": words, "tags": tags, "scores": []}
        if words:
            prediction["scores"] = softmax(logits, axis=1).max(1).tolist()
        if self.has_entities:
            prediction["entities"] = [
                {"type": kind, "start": start, "end": end, "text": " ".join(words[start:end])}
                for kind, start, end in entities(tags)
            ]
        return prediction

    def score(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> dict[str, float]:
        spelled = {name: self.head.labels[number] for name, number in self._numbers.items()}
        gold = [[spelled.get(tag, tag) for tag in example.label] for example in examples]

        def scores_of(guessed: Sequence[Sequence[str]]) -> dict[str, float]:
            right = [a == b for pair in zip(gold, guessed, strict=True) for a, b in zip(*pair, strict=True)]
            return (entity_scores(gold, guessed) if self.has_entities else {}) | {
                "accuracy": float(np.mean(right))
            }

        ((commonest, _),) = Counter(tag for tags in gold for tag in tags).most_common(1)
        baseline = scores_of([[commonest] * len(tags) for tags in gold])
        return with_baseline(scores_of([prediction["tags"] for prediction in predictions]), baseline)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return label_names.numbering(self.head.labels)

    def _targets(self, example: Example) -> np.ndarray:
        """A known type may come with a new mark, as B- is rare in IOB1. It is scored, but has no loss."""
        tags = example.label or ()
        for index, tag in enumerate(tags):
            if tag not in self._numbers:
                kinds = {split_tag(label)[1] for label in self.head.labels} - {None}
                if not self.has_entities or split_tag(tag)[1] not in kinds:
                    place = example.label.places[index] if example.label.places else example.place
                    raise label_names.unknown_label(place, tag, self.head.labels)
        return np.array([self._numbers.get(tag, UNLABELLED) for tag in tags], np.int32)

    def _windows(self, words: list[list[int]], targets: np.ndarray) -> list[Window]:
        """Each word is owned by one window, and is context in its neighbours."""
        space = room(self.tokenizer, self.seq_len, 1)
        if sum(map(len, words)) > space:
            words = [pieces[: max(space // 2, 1)] for pieces in words]  # So that any word fits with context.
        ids, edges = [id_ for pieces in words for id_ in pieces], np.cumsum([0, *map(len, words)])
        windows: list[Window] = []
        owned = 0
        while owned < len(words) or not windows:
            first = min(edges.searchsorted(min(edges[owned] - space // 4, edges[-1] - space)), owned)
            stop = edges.searchsorted(edges[first] + space, "right") - 1
            last = (
                stop if stop == len(words) else max(edges.searchsorted(edges[stop] - space // 4), owned + 1)
            )
            window = Window.of(self.tokenizer, ids[edges[first] : edges[stop]])
            window.origin = edges[owned:last] - edges[first] + 1
            window.label = np.full(len(window.ids), UNLABELLED, np.int32)
            if len(targets):
                window.label[window.origin] = targets[owned:last]
            windows.append(window)
            owned = last
        return windows
