"""Labelled text, on the host: files to examples, examples to windows, outputs to predictions and scores."""

from bert_jax.config import Head
from bert_jax.downstream.problem import Problem
from bert_jax.downstream.questions import QuestionAnswering
from bert_jax.downstream.sentences import Classification, Regression
from bert_jax.downstream.tagging import Tagging
from bert_jax.tokenization import Tokenizer

PROBLEMS: dict[str, type[Problem]] = {
    "classify": Classification,
    "regress": Regression,
    "qa": QuestionAnswering,
    "tag": Tagging,
}


def problem_for(head: Head, tokenizer: Tokenizer, seq_len: int) -> Problem:
    return PROBLEMS[head.task](head, tokenizer, seq_len)
