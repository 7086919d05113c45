"""Tells a model card as `export` wrote it from one that its owner has edited."""

import hashlib
import re
from typing import Any

from bert_jax.config import Head
from bert_jax.interop.model_card import head_rows, score_rows, table, title, training_section

_SEAL = "\n<!-- bert-jax replaces this card only while it is unedited: {} -->\n"
_RELEASED_CARD = re.compile(
    r"""---
library_name: \w+
pipeline_tag: [a-z-]+
tags: \[bert-jax\]
---

(?P<title>\# .*)

An encoder exported by bert-jax 0\.1\.0\. (Load it with `\w+` and `AutoTokenizer`|Run it with onnxruntime)\.

\| \| \|
\|---\|---\|
\| Architecture \| `\w+` \|
\| Layers, width, heads \| [\d, ]+ \|
\| Parameters \| [\d,]+ \|
\| Vocabulary \| [\d,]+ \|
\| Length limit \| [\d,]+ tokens \|
(?P<rest>(?s:.*))"""
)


def sealed(card: str) -> str:
    """The checksum is in the card itself, so the two cannot part."""
    return card + _SEAL.format(hashlib.sha256(card.encode()).hexdigest()[:16])


def is_sealed(card: str) -> bool:
    return sealed(card[: -len(_SEAL.format("0" * 16))]) == card


def is_as_released(card: str, metadata: dict[str, Any], name: str | None) -> bool:
    """Release 0.1.0 left no checksum, so its card is made again from the export's metadata.

    That lacks the model's name, so the title is compared with `name`, or with None not at all.
    """
    if not (match := _RELEASED_CARD.fullmatch(card)) or (name and match["title"] != title(name)):
        return False
    head = Head.model_validate(metadata["head"]) if metadata.get("head") else None
    history = metadata.get("history", {})
    lines = [*table(head_rows(head))[2:], *training_section(history)]
    if scores := history.get("scores"):
        lines += ["", f"## Held-out scores at step {scores['step']:,}", "", *table(score_rows(history))]
    return match["rest"] == "".join(f"{line}\n" for line in lines)
