"""Extractive question answering, over a context that is read in overlapping windows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import log_softmax

from bert_jax.downstream.examples import Example, Window, room
from bert_jax.downstream.metrics import answer_scores
from bert_jax.downstream.problem import Prediction, Problem, with_baseline
from bert_jax.downstream.squad import Answer, QuestionReader
from bert_jax.tokenization import Tokenizer

_MOST_QUESTION_TOKENS = 64
_MOST_OVERLAP = 128
_USUAL_ANSWER_TOKENS = 30
_NO_ANSWER = 0, 0  # Both ends point at [CLS].


class QuestionAnswering(Problem):
    reader = QuestionReader

    @staticmethod
    def describe(examples: Sequence[Example], tokenizer: Tokenizer) -> dict[str, Any]:
        answers = tokenizer.encode_batch(example.label[0].text for example in examples if example.label)
        longest = int(np.quantile([0, *map(len, answers)], 0.99, method="higher"))
        return {
            "max_answer_tokens": max(longest, _USUAL_ANSWER_TOKENS),
            "no_answer_threshold": None if len(answers) == len(examples) else 0.0,
        }

    @property
    def metrics(self) -> tuple[str, ...]:
        return "f1", "exact_match"

    def cut(self, examples: Sequence[Example]) -> list[list[Window]]:
        distinct = list(dict.fromkeys(example.parts[1] for example in examples))
        contexts = {
            text: (ids, np.array(spans, np.int32).reshape(-1, 2))
            for text, (ids, spans) in zip(distinct, self.tokenizer.encode_spans(distinct), strict=True)
        }
        questions = self.tokenizer.encode_batch(example.parts[0].strip() for example in examples)
        return [
            self._windows(question, *contexts[example.parts[1]], example.label)
            for example, question in zip(examples, questions, strict=True)
        ]

    def predict(
        self, example: Example, windows: Sequence[Window], outputs: Sequence[np.ndarray]
    ) -> Prediction:
        """`no_answer_margin` is how far the model prefers no answer to its best one."""
        found = [
            self._best_span(w, logits) for w, logits in zip(windows, outputs, strict=True) if len(w.origin)
        ]
        strength, score, start, end = max(found, default=(-1e4, 0.0, 0, 0))
        text = example.parts[1][start:end]
        start += len(text) - len(text.lstrip())  # Some tokenizers count the space before a word as its own.
        margin = min(float(logits[0].sum()) for logits in outputs) - strength
        best = {"answer": text.strip(), "start": start, "end": start + len(text.strip()), "score": score}
        threshold = self.head.no_answer_threshold
        if threshold is not None and margin > threshold:
            return {"answer": "", "no_answer_margin": margin, "best_guess": best}
        return best | {"no_answer_margin": margin}

    def score(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> dict[str, float]:
        """With questions that have no answer, also the threshold that suits these best, and its scores."""

        def scores_of(answers: Sequence[str]) -> np.ndarray:
            pairs = zip(examples, answers, strict=True)
            return np.array([answer_scores([gold.text for gold in e.label], answer) for e, answer in pairs])

        def named(means: np.ndarray, prefix: str = "") -> dict[str, float]:
            return {f"{prefix}exact_match": float(means[0]), f"{prefix}f1": float(means[1])}

        silent, everything = scores_of([""] * len(examples)), scores_of([e.parts[1] for e in examples])
        baseline = named(np.maximum(silent.mean(0), everything.mean(0)))
        scores = with_baseline(named(scores_of([p["answer"] for p in predictions]).mean(0)), baseline)
        if all(example.label for example in examples):
            return scores
        spoken = scores_of([p.get("best_guess", p)["answer"] for p in predictions])
        margins = np.array([p["no_answer_margin"] for p in predictions])
        threshold = best_threshold(margins, spoken[:, 1] - silent[:, 1])
        at_best = np.where((margins > threshold)[:, None], silent, spoken).mean(0)
        return scores | named(at_best, "best_") | {"best_no_answer_threshold": threshold}

    def loss(self, windows: Sequence[Window], outputs: Sequence[np.ndarray]) -> float:
        pairs = zip(windows, outputs, strict=True)
        return float(
            -np.mean([log_softmax(logits, axis=0)[window.label, (0, 1)] for window, logits in pairs])
        )

    def _windows(
        self, question: list[int], context: list[int], spans: np.ndarray, answers: list[Answer] | None
    ) -> list[Window]:
        space = room(self.tokenizer, self.seq_len, 2)
        most = min(_MOST_QUESTION_TOKENS, space // 2)
        self.truncated += len(question) > most
        space -= min(len(question), most)
        overlap = min(_MOST_OVERLAP, space // 2)
        first = last = -1
        if answers:
            text, at = answers[0]
            first, last = (
                int(spans[:, 1].searchsorted(at, "right")),
                int(spans[:, 0].searchsorted(at + len(text))) - 1,
            )
        windows = []
        for start in range(0, max(len(context) - overlap, 1), space - overlap):
            window = Window.of(self.tokenizer, question[:most], context[start : start + space])
            window.origin, shift = spans[start : start + space], window.second - start
            holds_answer = start <= first <= last < start + space
            window.label = (first + shift, last + shift) if holds_answer else _NO_ANSWER
            windows.append(window)
        return windows

    def _best_span(self, window: Window, logits: np.ndarray) -> tuple[float, float, int, int]:
        """Its summed logits, its probability in this window, and its characters."""
        longest, (starts, ends) = self.head.max_answer_tokens, logits[window.second : -1].T
        sums = starts[:, None] + sliding_window_view(np.append(ends, [-np.inf] * (longest - 1)), longest)
        first, extra = divmod(int(sums.argmax()), longest)
        places = window.second + first, window.second + first + extra
        chance = float(np.exp(log_softmax(logits, axis=0)[places, (0, 1)].sum()))
        return float(sums.max()), chance, int(window.origin[first, 0]), int(window.origin[first + extra, 1])


def best_threshold(margins: np.ndarray, gains: np.ndarray) -> float:
    """The margin up to which answering gains the most, halfway between two that were seen."""
    values, index = np.unique(margins, return_inverse=True)
    totals = np.cumsum([0, *np.bincount(index, gains)])
    edges = [values[0] - 1, *(values[:-1] + values[1:]) / 2, values[-1] + 1]
    return float(edges[int(totals.argmax())])
