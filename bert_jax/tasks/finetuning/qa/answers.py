"""The answers in one field of a record, and where each lies in its context."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from bert_jax.data.labelled.cells import BadRecordError, as_list, is_missing
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.tokenization.words import splits_word

# pandas saves a dataset's answers as `{'text': array(['Oslo'], dtype=object), ...}`.
_NUMPY_ARRAY = re.compile(r"array\((\[.*?\]),?\s*(?:dtype=[\w'<]+)?\)(?=,\s*'|})", re.DOTALL)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


class Answer(NamedTuple):
    text: str
    start: int  # The offset in the context, in characters.


def listed(answers: Any, start: Any) -> list[tuple[Any, Any]]:
    """(text, start) for each answer, from any of the ways in which people store them."""
    if isinstance(answers, str) and answers.startswith(("{", "[{", "['", '["', "[]")):  # Saved into a cell.
        if answers.startswith("['") and (items := as_list(answers)) is not None and not under_earlier_rules():
            return listed(items, start)  # Python would join strings that NumPy wrote with no commas.
        for parse in (json.loads, lambda cell: ast.literal_eval(_NUMPY_ARRAY.sub(r"\1", cell))):
            with suppress(ValueError, SyntaxError, RecursionError):
                return listed(parse(answers), start)
    if isinstance(answers, Mapping):
        if "text" not in answers:
            raise BadRecordError("has an answer with no `text`. Write it as SQuAD does.")
        other_name = None if under_earlier_rules() else answers.get("start")
        texts, starts = answers["text"], answers.get("answer_start", other_name)
        return _paired(texts, starts) if isinstance(texts, list) else listed(texts, starts)
    if isinstance(answers, list):
        return _paired(answers, None if under_earlier_rules() else start)
    return [] if is_missing(answers) or not str(answers).strip() else [(answers, start)]


def _paired(answers: list[Any], starts: Any) -> list[tuple[Any, Any]]:
    if (offsets := as_list(starts)) is None:
        offsets = [starts]
    if len(offsets) != len(answers):
        offsets = [None] * len(answers)
    return [found for answer, at in zip(answers, offsets, strict=True) for found in listed(answer, at)]


def located(context: str, text: str, start: Any) -> Answer:
    """The occurrence at `start`, or else the nearest one that cuts through the fewest words.

    Offsets shift when a file's line ends or spaces change, and many files have none.
    """
    text, near = text.strip(), None
    with suppress(TypeError, ValueError):
        near = None if is_missing(float(start)) else float(start)
    found, at = [], -1
    while (at := context.find(text, at + 1)) >= 0:
        found.append(at)
    answers = [Answer(text, at) for at in found]
    if not answers:  # The context may have other spaces, or a line break, between the same words.
        matches = re.finditer(r"\s+".join(map(re.escape, text.split())), context)
        answers = [Answer(match[0], match.start()) for match in matches]
    if not answers:
        raise BadRecordError(f"has the answer `{text[:60]}`, which is not in its context. Copy it exactly.")
    answers.sort(key=lambda answer: abs(answer.start - (near or 0)))
    if answers[0].start == near or under_earlier_rules():
        return answers[0]
    in_numbers = {at for match in _NUMBER.finditer(context) for at in range(match.start() + 1, match.end())}

    def cuts(answer: Answer) -> tuple[int, bool, bool]:
        """Whether it starts inside a word counts for more, as many languages add endings to a name."""
        first, last = answer.start, answer.start + len(answer.text)
        return len({first, last} & in_numbers), splits_word(context, first), splits_word(context, last)

    best = min(answers, key=cuts)
    edges = best.start, best.start + len(best.text)
    if near is None and any(at in in_numbers and context[at - 1 : at + 1].isdigit() for at in edges):
        raise BadRecordError(
            f"has the answer `{text[:60]}`, which its context has only inside a longer number. "
            "Correct it, or give its offset as `answer_start`."
        )
    return best
