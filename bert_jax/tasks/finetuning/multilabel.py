"""Multi-label classification: any number of labels for a text or pair, each with its own sigmoid."""

import copy
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import expit, logit

from bert_jax.config import Head, TaskConfig
from bert_jax.data.labelled.cells import (
    BadRecordError,
    Record,
    as_label,
    as_list,
    as_number,
    cell,
    without_zero_fraction,
)
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.epochs import LabelFormat, LabelledBatch
from bert_jax.data.labelled.examples import Chunks, Example
from bert_jax.data.labelled.labels import distinct_classes
from bert_jax.data.labelled.reading import Reader, Records
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.grid import ERROR_CELLS
from bert_jax.errors import InputError
from bert_jax.model.definition import Params
from bert_jax.tasks.bag_of_words import linear_outputs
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

_LIST_COLUMNS = "labels", "label", "tags", "categories", "classes", "topics"
_YES, _NO = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")
_DEFAULT_THRESHOLD = 0.5
_SWEEPS = 3
_LEAST_POSITIVES = 10  # A label that is rarer in the dev set gets the threshold that suits all labels.


class LabelSetReader(Reader):
    """Reads one column of label sets, or a 0/1 column for each label."""

    def open(self, columns: Columns, records: Records) -> Records:
        if columns.settings.label_column is None and (named := columns.named(*_LIST_COLUMNS)):
            # Long lists of labels would otherwise pass for a second text.
            columns.settings = columns.settings.model_copy(update={"label_column": named})
        return super().open(columns, records)

    def find_labels(self, columns: Columns) -> list[str]:
        names = self._find(columns)
        present = {name.casefold() for name in names}
        if len(names) > 1 and (absent := [x for x in self.labels if x.casefold() not in present]):
            raise columns.reading.refusal(f"has no 0/1 column for the label `{absent[0]}`. Add it.")
        # A blank means "no" only in a column that has no other way to say it.
        self._explicit = {name for name in names if set(_NO) & set(_flags(columns, name))}
        self._width = _multi_hot_width(columns, names[0])
        return names

    def label(self, record: Record, parts: tuple[str, ...]) -> tuple[str, ...]:
        if len(columns := self.label_columns) > 1:
            return tuple(sorted(name for name in columns if self._is_set(record, name)))
        items = _label_items(cell(record, columns[0]), columns[0])
        if self._width:
            items = list(map(without_zero_fraction, items))
            if len(items) != self._width or set(items) - {"0", "1"}:
                raise BadRecordError(f"lacks the list of {self._width} zeros and ones that the others have.")
            items = [str(index) for index, item in enumerate(items) if item == "1"]
        return tuple(sorted(set(items)))

    def _find(self, columns: Columns) -> list[str]:
        if (wanted := columns.settings.label_column) is not None:
            several = [columns.named(name) for name in wanted.split(",")]
            is_several = all(several) and not columns.named(wanted)
            return list(filter(None, several)) if is_several else super().find_labels(columns)
        indicators = indicator_columns(columns, self.text_columns)
        # Labels repeat and ids do not, which tells them apart where a file has no header.
        others = {name: columns.values(name) for name in columns.besides(*self.text_columns, *indicators)}
        others = {name: values for name, values in others.items() if len(set(values)) < len(values)}
        if not indicators:
            return (
                list(others) if len(others) == 1 and min(others).isdigit() else super().find_labels(columns)
            )
        if rival := next((name for name, values in others.items() if holds_label_sets(set(values))), None):
            raise columns.reading.refusal(
                f"may have its labels in `{rival}` or in 0/1 columns. "
                f"Set task.label_column to {rival}, or to {','.join(indicators)}."
            )
        if binary := ", ".join(f"`{name}`" for name, values in others.items() if len(set(values)) == 2):
            log.warning(f"Not read as labels, since their two values are not 0 and 1: {binary}.")
        return indicators

    def _is_set(self, record: Record, column: str) -> bool:
        flag = _as_flag(value := as_label(record.get(column), column))
        if flag not in _YES + _NO and (value or column in self._explicit):
            found = f"`{value[:40]}`" if value else "nothing"
            raise BadRecordError(
                f"has {found} in `{column}`. Write 0 or 1, or if that column is no label, "
                "list those that are in task.label_column, with commas."
            )
        return flag in _YES


def _label_items(value: Any, column: str) -> list[str]:
    """From a list, a list saved as text, or text such as `a,b`, `a;b`, `a|b` or `[a, b]`."""
    # JSON would read the codes in `[250.0, 250.00]` as one number.
    has_codes = isinstance(value, str) and re.fullmatch(r"\[[\d., ]+\]", value) and not under_earlier_rules()
    if (items := None if has_codes else as_list(value)) is None:
        text = as_label(value, column)
        if text[:1] + text[-1:] == "{}" and ":" in text:
            raise BadRecordError(f"holds a dict in `{column}`. Give a list of labels.")
        if text[:1] + text[-1:] in ("[]", "()", "{}"):
            text = text[1:-1]
        parts = text.split() if re.fullmatch(r"[\d. ]+", text) else re.split(r"[,;|\n]", text)
        items = [re.sub(r"""^(['"])(.*)\1$""", r"\2", part.strip()) for part in parts]
    return [unicodedata.normalize("NFC", label) for item in items if (label := as_label(item, column))]


def indicator_columns(columns: Columns, texts: Sequence[str]) -> list[str]:
    """Two or more columns that hold mostly flags. A stray value is then refused, not its column dropped."""
    flags = {name: list(filter(None, _flags(columns, name))) for name in columns.besides(*texts)}
    errors = () if under_earlier_rules() else ERROR_CELLS
    found = [
        name
        for name, own in flags.items()
        if sum(x in _YES + _NO or x.upper() in errors for x in own) >= 0.75 * len(own)
    ]
    return found if sum(bool(flags[name]) for name in found) > 1 else []


def holds_label_sets(cells: Collection[str]) -> bool:
    """Whether these distinct cells combine the same labels. `Arts, Culture` and 4,5 alone do not."""
    items = {x: [part.strip("'\"[] ") for part in re.split("[,;|]", x)] for x in cells}
    several = [x for x in cells if len(items[x]) > 1]
    if all(re.fullmatch(r"-?\d*,\d+", x) for x in several):
        return False
    uses = Counter(item for own in items.values() for item in set(own))
    combined = [x for x in several if x.startswith("[") or all(uses[item] > 1 for item in items[x])]
    return 2 * len(combined) >= len(several)


def _flags(columns: Columns, name: str) -> list[str]:
    return ["" if x in ("None", "nan") else _as_flag(x.strip()) for x in columns.values(name)]


def _as_flag(text: str) -> str:
    """0 and 1 may be written as any number is, such as `1.0` or `1E+00`."""
    with suppress(BadRecordError):
        if len(text) < 10 and text not in ("0", "1") and (number := as_number(text, "", set())) in (0, 1):
            return f"{number:g}"
    return without_zero_fraction(text).lower()


def _multi_hot_width(columns: Columns, name: str) -> int:
    """The length of the column's lists if they hold a 0 or 1 for each label, as transformers takes them."""
    rows = [re.findall(r"[^\s,;|\[\]()]+", re.sub(r"\.0*\b|\.(?!\d)", "", x)) for x in columns.values(name)]
    binary = [row for row in rows if set(row) <= {"0", "1"} and len(set(row)) < len(row)]
    return Counter(map(len, binary)).most_common(1)[0][0] if 4 * len(binary) > len(rows) else 0


class MultiLabel(TaskSpec):
    reader = LabelSetReader
    metrics = "micro_f1", "macro_f1"
    problem_type = "multi_label_classification"

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self.label_format = LabelFormat((self.outputs,), "float32")
        self.thresholds = np.array(head.thresholds or [_DEFAULT_THRESHOLD] * self.outputs)
        if len(self.thresholds) != self.outputs:
            raise InputError(
                f"The model has {self.outputs} labels, and its bert_jax.json has {len(self.thresholds)} "
                f"thresholds. Give each label one, or remove them all to use {_DEFAULT_THRESHOLD}."
            )

    @staticmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        if len({example.label for example in examples}) < 2:
            raise InputError("Every training example has the same labels. Check task.label_column.")
        if all(len(example.label) == 1 for example in examples):
            log.warning(
                "Every training example has exactly one label, for which --task classify is better. "
                "If a cell holds several, put commas between them."
            )
        return {"labels": distinct_classes(label for example in examples for label in example.label)}

    @staticmethod
    def is_evident(examples: Examples) -> bool:
        return any(len(example.label) > 1 for example in examples)

    def target(self, example: Example) -> np.ndarray:
        target = np.zeros(self.outputs, bool)
        target[[self.label_ids.of(label, example.location) for label in example.label]] = True
        return target

    def balanced_weights(self, chunks: Chunks) -> np.ndarray:
        """[2, labels]. Each label is a problem of its own, with two classes: absent and present."""
        present = sum(chunk.label for chunk in chunks)
        counts = np.stack([len(chunks) - present, present])
        return (len(chunks) / np.count_nonzero(counts, axis=0) / np.maximum(counts, 1)).astype(np.float32)

    def new_weights(self, chunks: Chunks) -> Params:
        """The labels' log odds. From a bias of 0, the pooler saturates to lower all logits, and stalls."""
        if self.class_weights is not None:  # They make the odds even.
            return {}
        shares = (sum(chunk.label for chunk in chunks) + 0.5) / (len(chunks) + 1)
        return {"head.output.bias": logit(shares).astype(np.float32)}

    def losses(self, outputs: jax.Array, batch: LabelledBatch) -> jax.Array:
        losses = optax.sigmoid_binary_cross_entropy(outputs, batch.labels)
        if self.class_weights is not None:
            losses *= jnp.where(batch.labels > 0, self.class_weights[1], self.class_weights[0])
        return losses.mean(-1)

    def dev_loss(self, chunks: Chunks, outputs: Outputs) -> float:
        logits, gold = np.stack(outputs), np.stack([chunk.label for chunk in chunks])
        return float(np.logaddexp(0, np.where(gold, -logits, logits)).mean())

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        brief = self.predict_for_scoring(example, chunks, outputs)
        scores = dict(zip(self.head.labels, brief["probabilities"].tolist(), strict=True))
        return {"labels": brief["labels"], "scores": scores}

    def predict_for_scoring(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        probabilities = expit(outputs[0].astype(float))
        chosen = sorted(np.flatnonzero(probabilities > self.thresholds), key=lambda n: -probabilities[n])
        return {"labels": [self.head.labels[n] for n in chosen], "probabilities": probabilities}

    def score(self, examples: Examples, predictions: Sequence[Prediction]) -> Metrics:
        gold, probabilities = self._arrays(examples, predictions)
        return with_baseline(f1_scores(gold, probabilities > self.thresholds), constant_scores(gold))

    def tune(
        self, examples: Examples, predictions: Sequence[Prediction], settings: TaskConfig
    ) -> tuple[Metrics, dict[str, Any]]:
        thresholds, tuned = tune_thresholds(*self._arrays(examples, predictions)), copy.copy(self)
        tuned.thresholds = np.array(thresholds)
        return tuned.score(examples, predictions), {"thresholds": thresholds}

    def bag_of_words(self, train: Examples, dev: Examples) -> list[Prediction] | None:
        outputs = logit(linear_outputs(train, dev, self.target).clip(1e-6, 1 - 1e-6))
        return [self.predict_for_scoring(example, [], [x]) for example, x in zip(dev, outputs, strict=True)]

    def outcomes(self, example: Example, prediction: Prediction) -> Iterable[Outcome]:
        """One label was taken for another only where just one is missed, and just one is wrong."""
        gold = {self.head.labels[n] for n in np.flatnonzero(self.target(example))}
        predicted = set(prediction["labels"])
        missed, wrong = sorted(gold - predicted), sorted(predicted - gold)
        yield from ((name, name) for name in sorted(gold & predicted))
        if len(missed) == len(wrong) == 1:
            yield missed[0], wrong[0]
        else:
            yield from (*((name, None) for name in missed), *((None, name) for name in wrong))

    def error(self, example: Example, prediction: Prediction) -> float | None:
        """The highest probability that the model gave to the wrong side of a label that it got wrong."""
        gold, probabilities = self.target(example), prediction["probabilities"]
        wrong = abs(gold - probabilities)[gold != (probabilities > self.thresholds)]
        return float(wrong.max()) if len(wrong) else None

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> tuple[list[str], str, str]:
        gold = (self.head.labels[self.label_ids[x]] if x in self.label_ids else x for x in label)
        return parts, ", ".join(gold) or "(no labels)", ", ".join(prediction["labels"]) or "(no labels)"

    @classmethod
    def accepts(cls, problem_type: str | None, labels: int) -> bool:
        return problem_type == cls.problem_type

    def card(self) -> dict[str, str | tuple[str, ...]]:
        return super().card() | {"Thresholds, in that order": ", ".join(f"{x:.4g}" for x in self.thresholds)}

    def _arrays(self, examples: Examples, predictions: Sequence[Prediction]) -> tuple[np.ndarray, np.ndarray]:
        """The gold labels and the probabilities, each [examples, labels]."""
        probabilities = np.stack([prediction["probabilities"] for prediction in predictions])
        return np.stack([self.target(example) for example in examples]), probabilities


def f1_scores(gold: np.ndarray, predicted: np.ndarray) -> Metrics:
    """As scikit-learn's: a label that is never true and never predicted has an F1 of 0."""
    doubled, total = 2 * (gold & predicted).sum(0), gold.sum(0) + predicted.sum(0)
    macro = float(np.mean(doubled / np.maximum(total, 1)))
    return {"micro_f1": ratio(doubled.sum(), total.sum()), "macro_f1": macro}


def constant_scores(gold: np.ndarray) -> Metrics:
    """The best of any fixed answer: the few commonest labels for micro F1, and all labels for macro F1."""
    counts = np.sort(gold.sum(0))[::-1]
    micro = 2 * counts.cumsum() / (counts.sum() + len(gold) * np.arange(1, len(counts) + 1))
    return f1_scores(gold, np.ones_like(gold)) | {"micro_f1": float(micro.max())}


def tune_thresholds(gold: np.ndarray, probabilities: np.ndarray) -> tuple[float, ...]:
    """Coordinate ascent on the sum of micro and macro F1, from the best threshold for all labels at once.

    By its own F1 alone, a label that the model cannot tell would be given to most texts, and ruin micro F1.
    """
    labels, positives = gold.shape[1], gold.sum(0)
    if not gold.any():
        return (_DEFAULT_THRESHOLD,) * labels
    options, right, chosen = _candidates(gold.ravel(), probabilities.ravel())
    thresholds = np.full(labels, options[(right / (chosen + positives.sum())).argmax()])
    predicted = probabilities > thresholds
    all_right, all_chosen = (gold & predicted).sum(0), predicted.sum(0)
    for n in np.tile(np.flatnonzero(positives >= _LEAST_POSITIVES), _SWEEPS):
        options, right, chosen = _candidates(gold[:, n], probabilities[:, n])
        all_right[n] = all_chosen[n] = 0
        micro = (all_right.sum() + right) / (all_chosen.sum() + chosen + positives.sum())
        best = (micro + right / (chosen + positives[n]) / labels).argmax()
        thresholds[n], all_right[n], all_chosen[n] = options[best], right[best], chosen[best]
    return tuple(thresholds.tolist())


def _candidates(gold: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Thresholds halfway between the probabilities, with the true and all positives above each."""
    negated, index = np.unique(-probabilities, return_inverse=True)
    edges = np.concatenate([[1], -negated, [0]])
    right, chosen = (np.append(0, np.bincount(index, weights).cumsum()) for weights in (gold, None))
    return (edges[:-1] + edges[1:]) / 2, right, chosen


SPEC = MultiLabel
