"""Finds the columns of prose that a reader would drop, for every reader of records.

A column is prose if most of its cells have three words or more, and they are no names, tags, constants or
copies of the text. A column with the name of a model's input, such as `context`, needs only some words.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from bert_jax.data.lexical import UNSPACED
from bert_jax.data.readers.context import ReadContext
from bert_jax.data.readers.earlier_rules import under_earlier_rules

# Such a column is part of a model's input, even if it is short, mostly empty, or the same in every row.
_INPUT = re.compile(
    r"(?i)(instruction|input|context|ctx|passage|question|query|prompt|system([ _-]?(prompt|message))?)s?"
)
_UNSPACED_WORD = re.compile(f"[{UNSPACED}]{{1,3}}")
_LETTER = re.compile(r"[^\W\d_]")
_STRUCTURED = re.compile(r"\s*(\{|\(\s*\(|\([A-Z]+ \(|\( )")  # JSON, or a parse tree such as SNLI's.
_CHARACTERS_SAMPLED = 2000
_LARGE_SAMPLE = 200
_PHRASE_WORDS, _SENTENCE_WORDS = 3, 7


def unread_prose(
    context: ReadContext, sample: Sequence[Mapping[str, Any]], used: Collection[str]
) -> list[str]:
    """The columns besides the `used` ones that hold further text, unlike ids, names and labels."""
    if under_earlier_rules():
        return []
    unread = []
    for name in dict.fromkeys(name for record in sample for name in record if name not in used):
        filled = [(text, record) for record in sample if (text := _text(record.get(name)))]
        texts = [text for text, _ in filled]
        if _INPUT.fullmatch(name):
            # A large file may be sorted so that the column is empty in all of the sample.
            may_fill = len(sample) >= _LARGE_SAMPLE and all(x.get(name) in (None, "") for x in sample)
            # A `context` or a `query` of one word is rather a tag.
            is_never_a_tag = name.casefold() in ("instruction", "input")
            has_text = (_words(x) and (is_never_a_tag or len(x.split()) > 1 or _words(x)[1:]) for x in texts)
            is_dropped = may_fill or any(has_text)
        elif context.may_be_lines:
            is_dropped = any(map(_words, texts)) and not are_labels(texts)  # The other halves of lines.
        else:
            prose = [text for text, record in filled if _is_prose(text) and not _is_copy(text, record, used)]
            is_dropped = 2 * len(prose) > len(texts) > len(sample) / 10 and _say_something(prose)
        if is_dropped:
            unread.append(name)
    return unread


def are_labels(cells: Sequence[str]) -> bool:
    """Whether a column holds numbers or ids, or a few short values that recur."""
    if all(cell.isascii() and " " not in cell and re.search(r"\d", cell) for cell in cells):
        return True
    return len(set(cells)) <= 0.7 * len(cells) and all(len(_words(cell)) < _PHRASE_WORDS for cell in cells)


def _text(value: Any) -> str:
    """Of a list, its longest text."""
    if isinstance(value, list | tuple):
        return max(
            (_text(x.get("text") if isinstance(x, Mapping) else x) for x in value), key=len, default=""
        )
    if isinstance(value, bytes):
        value = value[:_CHARACTERS_SAMPLED].decode(errors="replace")
    return value[:_CHARACTERS_SAMPLED].strip() if isinstance(value, str) else ""


def _words(text: str) -> list[str]:
    """In a script with no spaces, three characters count as a word."""
    return [word for word in _UNSPACED_WORD.sub(r" \g<0> ", text).split() if _LETTER.search(word)]


def _is_prose(text: str) -> bool:
    """A name has a capital in every word, and a list of tags has a comma after most."""
    words = _words(text)
    if len(words) < _PHRASE_WORDS or _STRUCTURED.match(text) or "\ufffd\ufffd" in text:
        return False
    is_name = len(words) < _SENTENCE_WORDS and all(word[0].isupper() for word in words)
    return not is_name and 2 * sum(word[-1] in ",;|" for word in words) < len(words)


def _is_copy(text: str, record: Mapping[str, Any], used: Collection[str]) -> bool:
    """Whether the columns that are read have all of its words, as they have for a cleaned or cut copy."""
    read = " ".join(value for name in used if isinstance(value := record.get(name), str)).casefold()
    return set(re.findall(r"\w+", text.casefold())[:-1] or [text]) <= set(re.findall(r"\w+", read))


def _say_something(texts: Sequence[str]) -> bool:
    """A licence is the same in every row, and the names of classes are short and recur."""
    distinct = set(texts)
    are_long = sum(len(_words(text)) for text in distinct) >= _SENTENCE_WORDS * len(distinct)
    return len(distinct) > len(texts) / 2 or (len(distinct) > 1 and are_long)
