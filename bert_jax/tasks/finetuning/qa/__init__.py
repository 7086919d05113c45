"""Extractive question answering, over a context that is read in overlapping chunks."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bert_jax.arrays.probabilities import log_softmax
from bert_jax.config import TaskConfig
from bert_jax.config.task import MOST_QUESTION_TOKENS
from bert_jax.data.labelled.examples import (
    Chunk,
    Chunks,
    Example,
    Examples,
    Outputs,
    Prediction,
    text_capacity,
)
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.splits import Key
from bert_jax.evaluation.answers import AnswerEvaluator, abstained
from bert_jax.tasks.finetuning.qa.reading import QuestionReader
from bert_jax.tasks.parts.data import TaskData
from bert_jax.tasks.parts.epochs import LabelFormat
from bert_jax.tasks.parts.model import HubNames, TaskModel
from bert_jax.tasks.task import Task, TaskSettings
from bert_jax.tokenization import Tokenizer

_MOST_OVERLAP = 128
_USUAL_ANSWER_TOKENS = 30
_NO_ANSWER = 0, 0  # Both ends point at [CLS].


class QuestionData(TaskData):
    reader = QuestionReader
    label_format = LabelFormat(shape=(2,))  # The positions of the answer's first and last tokens.
    needs_every_part = True

    @staticmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        answers = tokenizer.encode_inputs(example.label[0].text for example in examples if example.label)
        longest = int(np.quantile([0, *map(len, answers)], 0.99, method="higher"))
        return {"max_answer_tokens": max(longest, _USUAL_ANSWER_TOKENS)}

    @staticmethod
    def is_evident(examples: Examples) -> bool:
        return any(example.label for example in examples)

    @staticmethod
    def split_keys(examples: Examples) -> list[Key]:
        return [(folded(example.parts[1]),) for example in examples]

    def chunks(self, examples: Examples) -> list[list[Chunk]]:
        tokenizer, seq_len = self.tokenizer, self.config.data.seq_len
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


class SpanModel(TaskModel):
    head_kind = "span"
    fixed_outputs = 2
    hub = HubNames("ForQuestionAnswering", "question-answering", outputs=("start_logits", "end_logits"))

    def configured(self, settings: TaskConfig, labelled: Examples = ()) -> Self:
        needed = None if all(example.label for example in labelled) else 0.0
        thresholds = settings.no_answer_threshold, self.head.no_answer_threshold, needed
        threshold = next((x for x in thresholds if x is not None), None)
        return type(self)(self.head.model_copy(update={"no_answer_threshold": threshold}))

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        """`no_answer_margin` is how far the model prefers no answer to its best one."""
        found = [self._best_span(c, x) for c, x in zip(chunks, outputs, strict=True) if len(c.alignment)]
        logit, score, start, end = max(found, default=(-1e4, 0.0, 0, 0))
        text = example.parts[1][start:end]
        start += len(text) - len(
            text.lstrip()
        )  # Some tokenizers count the space before a word as part of it.
        margin = min(float(logits[0].sum()) for logits in outputs) - logit
        best = {"answer": text.strip(), "start": start, "end": start + len(text.strip()), "score": score}
        return abstained(best | {"no_answer_margin": margin}, self.head.no_answer_threshold)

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


TASK = Task(
    settings=TaskSettings(seq_len=384),
    data=QuestionData,
    model=SpanModel,
    loss_name="bert_jax.tasks.finetuning.qa.loss:SpanLoss",
    evaluator=AnswerEvaluator,
)
