"""Adds pieces to a tokenizer, and spells one tokenizer's pieces in those of another."""

from collections.abc import Callable, Mapping, Sequence

from bert_jax.errors import InputError
from bert_jax.tokenization import spec as specs
from bert_jax.tokenization.tokenizer import Tokenizer, build_backend


def inner_prefix(spec: specs.Spec) -> str:
    """What marks a piece inside a word, as `##` does in WordPiece."""
    return str(spec["model"].get("continuing_subword_prefix") or "")


def with_pieces(
    tokenizer: Tokenizer,
    spec: specs.Spec,
    pieces: Mapping[str, Sequence[int]],
    score_of: Callable[[list[float]], float] = min,
) -> Tokenizer:
    """Appends pieces to the tokenizer's `spec`. Each maps to the ids that spelled it before, if any did.

    `score_of` gives a Unigram piece's score from theirs. They are negative, so the lowest beats their sum.
    """
    model, size = spec["model"], tokenizer.vocab_size
    # Tokens added on top of the model's vocabulary move into it, or the new pieces would take their ids.
    if model["type"] == "Unigram":
        vocab, lowest = model["vocab"], min(score for _, score in model["vocab"])
        vocab += [[tokenizer.token(id_), lowest] for id_ in range(len(vocab), size)]
        vocab += [[piece, score_of([vocab[n][1] for n in ids] or [lowest])] for piece, ids in pieces.items()]
    else:
        model["vocab"] = tokenizer.get_vocab() | {piece: id_ for id_, piece in enumerate(pieces, size)}
    return tokenizer.with_spec(spec)


def with_words(tokenizer: Tokenizer, words: Sequence[str]) -> Tokenizer:
    """Each word that takes several pieces becomes one, with an id after all the others."""

    def needs_piece(ids: list[int]) -> bool:
        return len(ids) > 1 or ids[0] in tokenizer.special_ids

    spec = tokenizer.spec()
    space = " " if _convention(spec) == "bytes" else ""
    spellings = zip(words, tokenizer.encode_words(words), strict=True)
    new = {_as_piece(tokenizer, space + word): ids for word, ids in spellings if needs_piece(ids)}
    if spec["model"]["type"] == "BPE":
        spec["model"]["ignore_merges"] = True  # A whole word is then looked up before any merge is tried.
    extended = with_pieces(tokenizer, spec, new)
    for word, ids in zip(words, extended.encode_words(words), strict=True):
        if needs_piece(ids):
            raise InputError(f"This tokenizer cannot keep `{word}` whole. Leave it out.")
    return extended


def spell_in(old: Tokenizer, new: Tokenizer) -> list[list[int]]:
    """For each id of `new`, the ids of `old` that spell its text. A piece that both have is a single id."""
    convention, old_spec = _convention(new.spec()), old.spec()
    shared = old.get_vocab() if convention == _convention(old_spec) else {}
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
    """How the tokenizer's pieces show where a word starts."""
    if any(step["type"] == "ByteLevel" for step in specs.steps(spec)):
        return "bytes"
    return "wordpiece" if inner_prefix(spec) else "sentencepiece"


def _as_piece(tokenizer: Tokenizer, word: str) -> str:
    parts = tokenizer.pre_tokenize(word)
    if len(parts) != 1:
        raise InputError(
            f"This tokenizer cuts `{word.strip()}` into {len(parts)} words before it looks any up, so it "
            "cannot be one piece. List its parts, or give a whole new --tokenizer."
        )
    return parts[0]
