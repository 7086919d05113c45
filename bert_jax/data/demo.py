"""The demo's corpus: the language reference that ships inside Python."""

import json
import re
from collections.abc import Iterator

DEMO_PROMPTS = (
    "If the attribute is not found, an exception is [MASK].",
    "This method should [MASK] a new object.",
    "The name is bound in the [MASK] namespace.",
)


def demo_documents() -> list[str]:
    """The reference's prose, a few paragraphs to a document; its topics overlap, so each appears once."""
    from pydoc_data.topics import topics

    paragraphs = list(dict.fromkeys(p for _, topic in sorted(topics.items()) for p in _prose(topic)))
    return ["\n".join(paragraphs[start : start + 4]) for start in range(0, len(paragraphs), 4)]


def demo_json_lines() -> str:
    return "".join(json.dumps({"text": document}) + "\n" for document in demo_documents())


def _prose(topic: str) -> Iterator[str]:
    for block in re.split(r"\n\s*\n", topic):
        paragraph = " ".join(block.split())
        words = sum(word.strip('.,:;"()*').isalpha() for word in paragraph.split())
        if words >= 8 and words >= 0.7 * len(paragraph.split()):  # Not a table, a grammar or code.
            yield paragraph
