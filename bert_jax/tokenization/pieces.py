"""Adds whole words to a tokenizer, and spells one tokenizer's pieces in those of another."""

from collections.abc import Sequence

import tokenizers

from bert_jax.errors import InputError
from bert_jax.tokenization import spec as specs
from bert_jax.tokenization.tokenizer import Tokenizer, build_backend


def with_words(tokenizer: Tokenizer, words: Sequence[str]) -> Tokenizer:
    """Each word that takes several pieces becomes one, with an id after all the others."""
    spec, known = tokenizer.spec(), tokenizer.special_ids
    backend, model = build_backend(spec), spec["model"]
    space = " " if _convention(spec) == "bytes" else ""
    spellings = zip(words, tokenizer.encode_words(words), strict=True)
    new = {
        _as_piece(backend, space + word): ids for word, ids in spellings if len(ids) > 1 or ids[0] in known
    }
    # Tokens added on top of the model's vocabulary move into it, or new entries would take their ids.
    if model["type"] == "Unigram":
        scores = [score for _, score in model["vocab"]]
        scores += [min(scores)] * (tokenizer.vocab_size - len(scores))
        # Scores are negative, so that of its rarest piece beats their sum.
        entries = [[piece, min(scores[n] for n in ids)] for piece, ids in new.items()]
        model["vocab"] = [[tokenizer.token(n), score] for n, score in enumerate(scores)] + entries
    else:
        model["vocab"] = backend.get_vocab() | {piece: n for n, piece in enumerate(new, tokenizer.vocab_size)}
    if model["type"] == "BPE":
        model["ignore_merges"] = True  # A whole word is looked up before it is merged from its characters.
    extended = tokenizer.with_spec(spec)
    for word, ids in zip(words, extended.encode_words(words), strict=True):
        if len(ids) > 1 or ids[0] in known:
            raise InputError(f"This tokenizer cannot keep `{word}` whole. Leave it out.")
    return extended


def spell_in(old: Tokenizer, new: Tokenizer) -> list[list[int]]:
    """For each id of `new`, the ids of `old` that give its text: one, where they share the piece."""
    convention, old_spec = _convention(new.spec()), old.spec()
    shared = {old.token(n): n for n in range(old.vocab_size)} if convention == _convention(old_spec) else {}
    by_role = {id_: old.roles[role] for role, id_ in new.roles.items() if role in old.roles}
    word_endings = build_backend(specs.with_specials_hidden(specs.for_word_endings(old_spec)))

    def spell(id_: int) -> list[int]:
        piece = new.token(id_)
        if id_ in by_role or piece in shared:
            return [by_role[id_] if id_ in by_role else shared[piece]]
        text = piece.removeprefix("##") if convention == "wordpiece" else new.decode([id_])
        starts_word = text == piece if convention == "wordpiece" else piece.startswith(("Ġ", "▁"))
        ids = [] if starts_word else word_endings.encode(text).ids
        return ids if ids and old.unk_id not in ids else old.encode_words([text.strip()])[0]

    return [spell(id_) for id_ in range(new.vocab_size)]


def _convention(spec: specs.Spec) -> str:
    """How pieces show where a word starts."""
    if any(step["type"] == "ByteLevel" for step in specs.steps(spec)):
        return "bytes"
    return "wordpiece" if spec["model"].get("continuing_subword_prefix") else "sentencepiece"


def _as_piece(backend: tokenizers.Tokenizer, word: str) -> str:
    text = backend.normalizer.normalize_str(word) if backend.normalizer else word
    parts = (
        [part for part, _ in backend.pre_tokenizer.pre_tokenize_str(text)]
        if backend.pre_tokenizer
        else [text]
    )
    if len(parts) != 1:
        raise InputError(
            f"This tokenizer cuts `{word.strip()}` into {len(parts)} words before it looks any up, so it "
            "cannot be one piece. List its parts, or give a whole new --tokenizer."
        )
    return parts[0]
