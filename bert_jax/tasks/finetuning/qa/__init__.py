"""Extractive question answering, over a context that is read in overlapping chunks."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, log_softmax

from bert_jax.config import TaskConfig
from bert_jax.data.labelled.epochs import LabelFormat, LabelledBatch
from bert_jax.data.labelled.examples import Chunk, Chunks, Example, text_capacity
from bert_jax.model.attention.multi_head import MOST_QUESTION_TOKENS
from bert_jax.model.task_head import segment_masks
from bert_jax.tasks.finetuning.qa.overlap import overlap_answers
from bert_jax.tasks.finetuning.qa.reading import QuestionReader
from bert_jax.tasks.finetuning.qa.scores import answer_scores
from bert_jax.tasks.task_spec import Examples, Metrics, Outputs, Prediction, TaskSpec, with_baseline
from bert_jax.tokenization import Tokenizer

_MOST_OVERLAP = 128
_USUAL_ANSWER_TOKENS = 30
_NO_ANSWER = 0, 0  # Both ends point at [CLS].


class QuestionAnswering(TaskSpec):
    reader = QuestionReader
    default_seq_len = 384
    label_format = LabelFormat(shape=(2,))  # The positions of the answer's first and last tokens.
    metrics = "f1", "exact_match"
    head_kind = "span"
    fixed_outputs = 2
    hf_class = "ForQuestionAnswering"
    pipeline_tag = "question-answering"
    output_names = "start_logits", "end_logits"

    @staticmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        answers = tokenizer.encode_inputs(example.label[0].text for example in examples if example.label)
        longest = int(np.quantile([0, *map(len, answers)], 0.99, method="higher"))
        return {"max_answer_tokens": max(longest, _USUAL_ANSWER_TOKENS)}

    @staticmethod
    def duplicate_key(example: Example) -> Sequence[str]:
        return example.parts[1:]

    def adapted(self, settings: TaskConfig, labelled: Examples = ()) -> Self:
        needed = None if all(example.label for example in labelled) else 0.0
        thresholds = settings.no_answer_threshold, self.head.no_answer_threshold, needed
        threshold = next((x for x in thresholds if x is not None), None)
        return type(self)(self.head.model_copy(update={"no_answer_threshold": threshold}))

    def chunks(self, examples: Examples, tokenizer: Tokenizer, seq_len: int) -> list[list[Chunk]]:
        distinct = list(dict.fromkeys(example.parts[1] for example in examples))
        contexts = {
            text: (ids, np.array(spans, np.int32).reshape(-1, 2))
            for text, (ids, spans) in zip(distinct, tokenizer.encode_spans(distinct), strict=True)
        }
        total = text_capacity(tokenizer, seq_len, 2)
        most = min(MOST_QUESTION_TOKENS, total // 2)
        questions = tokenizer.encode_inputs((example.parts[0].strip() for example in examples), most + 1)

        def split(example: Example, question: list[int]) -> Iterator[Chunk]:
            (context, spans), capacity = contexts[example.parts[1]], total - len(question[:most])
            overlap, first, last = min(_MOST_OVERLAP, capacity // 2), -1, -1
            if example.label:
                text, at = example.label[0]
                first = int(spans[:, 1].searchsorted(at, "right"))
                last = int(spans[:, 0].searchsorted(at + len(text))) - 1
            for start in range(0, max(len(context) - overlap, 1), capacity - overlap):
                chunk = Chunk.of(tokenizer, question[:most], context[start : start + capacity])
                shift, holds_answer = chunk.second - start, start <= first <= last < start + capacity
                chunk.label = (first + shift, last + shift) if holds_answer else _NO_ANSWER
                chunk.alignment, chunk.truncated = spans[start : start + capacity], len(question) > most
                yield chunk

        return [list(split(*pair)) for pair in zip(examples, questions, strict=True)]

    def losses(self, outputs: jax.Array, batch: LabelledBatch) -> jax.Array:
        """The mean of the start's and the end's cross-entropy, each over the tokens of one segment."""
        own = segment_masks(batch.tokens)[..., None]
        is_label = own & (batch.tokens.positions[:, None, :, None] == batch.labels[:, :, None, :])
        log_probabilities = jax.nn.log_softmax(jnp.where(own, outputs[:, None], -1e30), axis=2)
        return -jnp.where(is_label, log_probabilities, 0).sum(2).mean(-1)

    def dev_loss(self, chunks: Chunks, outputs: Outputs) -> float:
        pairs = zip(chunks, outputs, strict=True)
        return float(-np.mean([log_softmax(logits, axis=0)[chunk.label, (0, 1)] for chunk, logits in pairs]))

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        """`no_answer_margin` is how far the model prefers no answer to its best one."""
        found = [self._best_span(c, x) for c, x in zip(chunks, outputs, strict=True) if len(c.alignment)]
        logit, score, start, end = max(found, default=(-1e4, 0.0, 0, 0))
        text = example.parts[1][start:end]
        start += len(text) - len(text.lstrip())  # Some tokenizers count the space before a word as its own.
        margin = min(float(logits[0].sum()) for logits in outputs) - logit
        best = {"answer": text.strip(), "start": start, "end": start + len(text.strip()), "score": score}
        threshold = self.head.no_answer_threshold
        if threshold is not None and margin > threshold:
            return {"answer": "", "no_answer_margin": margin, "best_guess": best}
        return best | {"no_answer_margin": margin}

    def score(self, examples: Examples, predictions: Sequence[Prediction]) -> Metrics:
        """With questions that have no answer, also the threshold that suits these best, and its scores."""

        def scores_of(answers: Sequence[str]) -> np.ndarray:
            return np.array([_scores(*pair) for pair in zip(examples, answers, strict=True)])

        def named(means: np.ndarray, prefix: str = "") -> Metrics:
            return {f"{prefix}exact_match": float(means[0]), f"{prefix}f1": float(means[1])}

        abstaining, everything = scores_of([""] * len(examples)), scores_of([e.parts[1] for e in examples])
        baseline = named(np.maximum(abstaining.mean(0), everything.mean(0)))
        scores = with_baseline(named(scores_of([p["answer"] for p in predictions]).mean(0)), baseline)
        if all(example.label for example in examples):
            return scores
        answering = scores_of([p.get("best_guess", p)["answer"] for p in predictions])
        margins = np.array([p["no_answer_margin"] for p in predictions])
        threshold = best_threshold(margins, answering[:, 1] - abstaining[:, 1])
        at_best = np.where((margins > threshold)[:, None], abstaining, answering).mean(0)
        return scores | named(at_best, "best_") | {"best_no_answer_threshold": threshold}

    def tune(
        self, examples: Examples, predictions: Sequence[Prediction], settings: TaskConfig
    ) -> tuple[Metrics, dict[str, Any]]:
        """The threshold is reported, and stored, as one of the scores."""
        scores = self.score(examples, predictions)
        at_best = {key.removeprefix("best_"): scores.pop(key) for key in list(scores) if "best_" in key}
        is_free = self.head.no_answer_threshold is not None and settings.no_answer_threshold is None
        return scores | (at_best if is_free else {}), {}

    def error(self, example: Example, prediction: Prediction) -> float | None:
        """The probability of an answer that is no exact match, or of wrongly giving none."""
        if _scores(example, prediction["answer"])[0]:
            return None
        if "best_guess" in prediction:
            return float(expit(prediction["no_answer_margin"] - (self.head.no_answer_threshold or 0)))
        return float(prediction["score"])

    def bag_of_words(self, train: Examples, dev: Examples) -> list[Prediction]:
        return overlap_answers(train, dev)

    @staticmethod
    def is_evident(examples: Examples) -> bool:
        return any(example.label for example in examples)

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> tuple[list[str], str, str]:
        answer = label[0][0] if label else "(no answer)"
        return parts, answer, prediction["answer"] or "(no answer)"

    def card(self) -> dict[str, str | tuple[str, ...]]:
        threshold = self.head.no_answer_threshold
        return {} if threshold is None else {"No-answer threshold": f"{threshold:.3f}"}

    def _best_span(self, chunk: Chunk, logits: np.ndarray) -> tuple[float, float, int, int]:
        """Its summed logits, its probability in this chunk, and the characters where it starts and ends."""
        longest, (starts, ends) = self.head.max_answer_tokens, logits[chunk.second : -1].T
        sums = starts[:, None] + sliding_window_view(np.append(ends, [-np.inf] * (longest - 1)), longest)
        first, extra = divmod(int(sums.argmax()), longest)
        indices = chunk.second + first, chunk.second + first + extra
        probability = float(np.exp(log_softmax(logits, axis=0)[indices, (0, 1)].sum()))
        start, end = chunk.alignment[(first, first + extra), (0, 1)].tolist()
        return float(sums.max()), probability, start, end


def _scores(example: Example, answer: str) -> tuple[float, float]:
    return answer_scores([gold.text for gold in example.label], answer, example.parts[1])


def best_threshold(margins: np.ndarray, gains: np.ndarray) -> float:
    """The margin up to which answering gains the most, halfway between two that were seen."""
    values, index = np.unique(margins, return_inverse=True)
    totals = np.cumsum([0, *np.bincount(index, gains)])
    edges = [values[0] - 1, *(values[:-1] + values[1:]) / 2, values[-1] + 1]
    return float(edges[int(totals.argmax())])


SPEC = QuestionAnswering
