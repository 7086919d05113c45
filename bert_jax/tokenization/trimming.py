"""Drops the pieces that a text does not need. Text that the kept pieces cover is split as it was before."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from bert_jax.tokenization.pieces import inner_prefix
from bert_jax.tokenization.tokenizer import Tokenizer
from bert_jax.tokenization.words import FALLBACK_BYTE

# A small text shows only some of its language's words, so the model's commonest pieces make up this many.
_LEAST_PIECES, _LEAST_SHARE = 12_000, 0.4
_LARGE_SCRIPT = 1000  # Characters. In a multilingual model, only Chinese and Korean have more.


def piece_counts(tokenizer: Tokenizer, texts: Mapping[str, int]) -> NDArray[np.int64]:
    """How often each id occurs, given how often each text does."""
    encoded = tokenizer.encode_batch(texts)
    ids = np.fromiter((id_ for ids in encoded for id_ in ids), np.int64)
    weights = np.repeat(list(texts.values()), [len(ids) for ids in encoded])
    return np.bincount(ids, weights, tokenizer.vocab_size).astype(np.int64)


def trimmed(tokenizer: Tokenizer, used: Collection[int], *, all_scripts: bool = True) -> Tokenizer:
    """Keeps the `used` ids, the added tokens, and the single characters that spell any other word.

    Without `all_scripts`, it drops the characters of a very large script that no used piece is written in.
    """
    spec = tokenizer.spec()
    prefix = inner_prefix(spec)
    texts = {id_: piece.removeprefix(prefix or "▁") or piece for piece, id_ in tokenizer.get_vocab().items()}
    letters = {c for id_ in used for c in texts[id_] if unicodedata.category(c)[0] != "P"}
    characters = {id_ for id_, text in texts.items() if len(text) == 1 or FALLBACK_BYTE.fullmatch(text)}
    characters -= set(_unreachable(tokenizer, characters, prefix))
    if not all_scripts:
        characters -= set(_of_large_scripts({id_: texts[id_] for id_ in characters}, letters))
    kept = {*used, *characters, *(token["id"] for token in spec["added_tokens"])}

    # WordPiece and BPE number their pieces from the commonest, and Unigram scores them.
    scores = [score for _, score in spec["model"]["vocab"]] if spec["model"]["type"] == "Unigram" else []
    others = [id_ for id_, text in texts.items() if id_ not in kept and letters.issuperset(text)]
    others.sort(key=lambda id_: (-scores[id_] if scores else 0, id_))
    least = min(_LEAST_PIECES, int(_LEAST_SHARE * tokenizer.vocab_size))
    return with_only(tokenizer, [*kept, *others[: max(least - len(kept), 0)]])


def with_only(tokenizer: Tokenizer, ids: Collection[int]) -> Tokenizer:
    """These pieces, in their old order. BPE also keeps the pieces that it merges into them."""
    spec = tokenizer.spec()
    model, pieces = spec["model"], {tokenizer.token(id_) for id_ in ids}
    if model["type"] == "BPE":
        prefix, parts = inner_prefix(spec), defaultdict[str, list[str]](list)
        for left, right in model["merges"]:
            parts[left + right.removeprefix(prefix)] += left, right
        pending = list(pieces)
        while pending:
            pending += (new := set(parts[pending.pop()]) - pieces)
            pieces |= new
        model["merges"] = [x for x in model["merges"] if x[0] + x[1].removeprefix(prefix) in pieces]
    vocab = tokenizer.get_vocab()
    new_ids = {old: new for new, old in enumerate(sorted(vocab[piece] for piece in pieces))}
    if model["type"] == "Unigram":
        model["vocab"] = [entry for id_, entry in enumerate(model["vocab"]) if id_ in new_ids]
        model["unk_id"] = new_ids.get(model["unk_id"])
    else:
        model["vocab"] = {piece: new_ids[id_] for piece, id_ in model["vocab"].items() if id_ in new_ids}
    spec["added_tokens"] = [token | {"id": new_ids[token["id"]]} for token in spec["added_tokens"]]
    return tokenizer.with_spec(spec)


def _unreachable(tokenizer: Tokenizer, characters: Collection[int], prefix: str) -> Iterator[int]:
    """WordPiece lists a form inside a word even for characters that are always words by themselves."""
    for id_ in characters if prefix else ():
        character = (piece := tokenizer.token(id_)).removeprefix(prefix)
        if character != piece and len(tokenizer.pre_tokenize(f"a{character}")) > 1:
            yield id_


def _of_large_scripts(characters: dict[int, str], letters: Collection[str]) -> Iterator[int]:
    """A few quoted words do not make a script the text's, and their pieces are among the used ones."""
    scripts: dict[str, list[int]] = defaultdict(list)
    for id_, text in characters.items():
        scripts[unicodedata.name(text[0], "").partition(" ")[0]].append(id_)
    for name in ("CJK", "HANGUL"):
        distinct = {characters[id_] for id_ in scripts[name]}
        if len(distinct) > _LARGE_SCRIPT and 20 * len(distinct.intersection(letters)) < len(distinct):
            yield from scripts[name]
