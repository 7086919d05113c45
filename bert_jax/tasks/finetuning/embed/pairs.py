"""Tokenizes an embedding model's examples, and pairs their queries with their passages."""

from collections.abc import Sequence

import numpy as np

from bert_jax.config.embedder import EmbedderConfig
from bert_jax.data.labelled.examples import Chunk, Chunks, Example, Examples, truncated_chunks
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.match_reader import DOCUMENT, PAIR
from bert_jax.data.labelled.matches import known_matches
from bert_jax.tasks.finetuning.embed.epochs import Pair, Text
from bert_jax.tokenization import Tokenizer

# A crop costs a small part of what its passage does, so a passage gets several.
_CROP_LENGTHS = 16, 24, 8, 12, 32, 20
_TOKENS_FOR_A_CROP = 40


def chunks_of(
    examples: Examples, embedder: EmbedderConfig, tokenizer: Tokenizer, seq_len: int
) -> list[list[Chunk]]:
    """A chunk for each text. A document has itself, then its title and its crops, which are its queries."""
    wanted = [_prompted(example, embedder) for example in examples]
    prompts = embedder.query_prompt, embedder.document_prompt
    texts = list(dict.fromkeys([*prompts, *(text for of_example in wanted for text in of_example)]))
    found = truncated_chunks([Example("", (embedder.cased(text),)) for text in texts], tokenizer, seq_len)
    chunks = {text: chunk for text, (chunk,) in zip(texts, found, strict=True)}
    result = [[chunks[text] for text in of_example] for of_example in wanted]
    for example, of_example in zip(examples, result, strict=True):
        if example.label == DOCUMENT:
            of_example += _crops(of_example[0], chunks[prompts[0]], chunks[prompts[1]], seq_len)
    return result


def pairs_of(examples: Examples, chunks: Sequence[Chunks]) -> tuple[list[Pair], dict[str, set[str]]]:
    """The pairs, and for each text the texts that it is known to match."""
    pairs = []
    for example, (first, *rest) in zip(examples, chunks, strict=True):
        if example.label == DOCUMENT:
            title, key = map(folded, example.parts)
            crops = [x for x in rest if x.alignment]
            queries = [Text(x, key, x.alignment[1]) if x.alignment else Text(x, title) for x in rest]
            pair = Pair(queries, [Text(first, key)], body=crops[0].alignment[0] if crops else 1)
        else:
            query, *passages = map(Text, (first, *rest), map(folded, example.parts))
            pair = Pair([query], passages, 0.0 if example.label == PAIR else example.label)
        pairs.append(pair)
    return pairs, known_matches((query.key, x.passages[0].key) for x in pairs for query in x.queries)


def _prompted(example: Example, embedder: EmbedderConfig) -> list[str]:
    query, document, (first, *rest) = embedder.query_prompt, embedder.document_prompt, example.parts
    if example.label == DOCUMENT:
        return [document + " ".join(example.parts).strip(), *([query + first] if first.strip() else [])]
    if example.label == PAIR:
        return [query + first, *(document + text for text in rest)]
    if isinstance(example.label, float):
        return [embedder.prompts.get(embedder.default_prompt or "", "") + text for text in example.parts]
    return [(document if example.label is None else query) + first]


def _crops(passage: Chunk, query_prompt: Chunk, document_prompt: Chunk, seq_len: int) -> list[Chunk]:
    """Placeholders for crops. Each `alignment` is where the passage's text starts, and the crop's length."""
    body = len(document_prompt.ids) - 1
    tokens = len(passage.ids) - 1 - body
    most, crops = min(max(tokens // 2, 1), tokens, seq_len - len(query_prompt.ids)), []
    for wanted in _CROP_LENGTHS[: max(tokens // _TOKENS_FOR_A_CROP, 1) if most > 0 else 0]:
        length = min(wanted, most)
        ids = np.insert(query_prompt.ids, -1, passage.ids[body : body + length])
        crops.append(Chunk(ids, len(ids), alignment=(body, length)))
    return crops
