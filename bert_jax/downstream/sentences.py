"""Classification and regression, of one text or of a pair."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from bert_jax.downstream import labels as label_names
from bert_jax.downstream.columns import Columns
from bert_jax.downstream.examples import Example, Window, room
from bert_jax.downstream.metrics import classification_scores, regression_scores
from bert_jax.downstream.problem import Prediction, Problem, with_baseline
from bert_jax.downstream.reading import BadRecordError, Reader, Record, each_example, label_in, text_in
from bert_jax.errors import InputError
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

_MOST_FRACTIONAL_CLASSES = 20
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class SentenceReader(Reader):
    def examples(self, columns: Columns, records: Iterable[tuple[str, Record]]) -> Iterator[Example]:
        texts = self.text_columns = columns.texts(self.settings, self.trained_on)
        if self.trained_on and len(texts) != len(self.trained_on):
            found, wanted = (("one text", "a pair of texts")[len(x) - 1] for x in (texts, self.trained_on))
            raise columns.refusal(f"has {found} in each record, and the model takes {wanted}", "text_column")
        label = columns.label(self.settings, texts) if self.labelled else None
        columns.describe({"text": texts, "label": [label] if label else []})

        def parse(record: Record) -> tuple[tuple[str, ...], Any]:
            parts = tuple(text_in(record, column) for column in texts)
            return parts, None if label is None else self.parse_label(label_in(record, label))

        return each_example(columns.reading, records, parse)

    def parse_label(self, label: str) -> Any:
        return label


class NumberReader(SentenceReader):
    def parse_label(self, label: str) -> float:
        if _THOUSANDS.fullmatch(label):
            raise BadRecordError(
                f"has the label {label}, where the comma has two meanings. Use a point, or none."
            )
        try:
            number = float(label.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise BadRecordError(
                f"has the label `{label}`, which is no number. For classes, use --task classify."
            )
        return number


def sentence_windows(
    examples: Sequence[Example], tokenizer: Tokenizer, seq_len: int
) -> tuple[list[Window], int]:
    """A window for each example, and how many were truncated. The longer text of a pair is cut first."""
    encoded = iter(tokenizer.encode_batch(part for example in examples for part in example.parts))
    windows, truncated = [], 0
    for example in examples:
        parts, space = [next(encoded) for _ in example.parts], room(tokenizer, seq_len, len(example.parts))
        truncated += sum(map(len, parts)) > space
        shorter, *longer = sorted(parts, key=len)
        del shorter[space // len(parts) :]
        for part in longer:
            del part[space - len(shorter) :]
        windows.append(Window.of(tokenizer, *parts))
    return windows, truncated


class _Sentences(Problem):
    def cut(self, examples: Sequence[Example]) -> list[list[Window]]:
        windows, truncated = sentence_windows(examples, self.tokenizer, self.seq_len)
        self.truncated += truncated
        if examples and examples[0].label is not None:
            for window, target in zip(windows, self._targets(examples), strict=True):
                window.label = target
        return [[window] for window in windows]

    def _targets(self, examples: Sequence[Example]) -> list[Any]:
        return [example.label for example in examples]


class Classification(_Sentences):
    reader = SentenceReader

    @staticmethod
    def describe(examples: Sequence[Example], tokenizer: Tokenizer) -> dict[str, Any]:
        labels = label_names.ordered(example.label for example in examples)
        if len(labels) < 2:
            raise InputError(
                f"Every training example has the label `{labels[0]}`. Add others, or check task.label_column."
            )
        if sum(bool(re.fullmatch(r"-?\d*[.,]\d+", label)) for label in labels) > _MOST_FRACTIONAL_CLASSES:
            raise InputError(f"The labels are {len(labels):,} different numbers. Use --task regress.")
        spellings = Counter(label.casefold() for label in labels)
        if alike := [label for label in labels if spellings[label.casefold()] > 1]:
            log.warning(
                "These labels differ only in case, and count as separate classes: %s.", ", ".join(alike)
            )
        return {"labels": labels}

    @property
    def metrics(self) -> tuple[str, ...]:
        return "accuracy", "f1", "macro_f1", "matthews"

    def predict(
        self, example: Example, windows: Sequence[Window], outputs: Sequence[np.ndarray]
    ) -> Prediction:
        labels, chances = self.head.labels, softmax(outputs[0]).tolist()
        best = int(outputs[0].argmax())
        return {
            "label": labels[best],
            "score": chances[best],
            "scores": dict(zip(labels, chances, strict=True)),
        }

    def score(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> dict[str, float]:
        numbers, classes = label_names.numbering(self.head.labels), len(self.head.labels)
        gold, guessed = (
            np.array(self._targets(examples)),
            np.array([numbers[p["label"]] for p in predictions]),
        )
        constants = [classification_scores(gold, np.full_like(gold, n), classes) for n in {_mode(gold), 1}]
        baseline = {name: max(scores[name] for scores in constants) for name in self.metrics}
        return with_baseline(classification_scores(gold, guessed, classes), baseline)

    def _targets(self, examples: Sequence[Example]) -> list[int]:
        numbers = label_names.numbering(self.head.labels)
        for example in examples:
            if example.label not in numbers:
                raise label_names.unknown_label(example.place, example.label, self.head.labels)
        return [numbers[example.label] for example in examples]


class Regression(_Sentences):
    reader = NumberReader

    @staticmethod
    def describe(examples: Sequence[Example], tokenizer: Tokenizer) -> dict[str, Any]:
        values = np.array([example.label for example in examples])
        if not np.ptp(values):
            raise InputError(f"Every training example has the label {values[0]:g}. Check task.label_column.")
        return {"mean": float(values.mean()), "spread": float(values.std())}

    @property
    def metrics(self) -> tuple[str, ...]:
        return "pearson", "spearman"

    def predict(
        self, example: Example, windows: Sequence[Window], outputs: Sequence[np.ndarray]
    ) -> Prediction:
        return {"value": float(outputs[0][0])}

    def score(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> dict[str, float]:
        gold, guessed = np.array(self._targets(examples)), np.array([p["value"] for p in predictions])
        return with_baseline(
            regression_scores(gold, guessed), regression_scores(gold, 0 * gold + gold.mean())
        )

    def loss(self, windows: Sequence[Window], outputs: Sequence[np.ndarray]) -> float:
        errors = np.hstack(outputs) - [window.label for window in windows]
        return float(np.square(errors / self.head.spread).mean())


def _mode(classes: np.ndarray) -> int:
    return int(np.bincount(classes).argmax())
