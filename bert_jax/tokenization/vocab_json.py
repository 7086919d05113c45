"""GPT-2's and RoBERTa's original format: a byte-level vocabulary in `vocab.json`, and `merges.txt`."""

import tokenizers
from tokenizers import AddedToken, decoders, models, pre_tokenizers

from bert_jax.errors import InputError
from bert_jax.storage.files import Path, read_json
from bert_jax.tokenization.settings import Settings
from bert_jax.tokenization.tokenizer import ANGLE_SPECIALS, END_OF_TEXT

VOCAB_FILE, MERGES_FILE = "vocab.json", "merges.txt"


def read_vocab(path: Path) -> dict[str, int]:
    vocab = read_json(path)
    if not isinstance(vocab, dict) or not all(type(id_) is int and id_ >= 0 for id_ in vocab.values()):
        raise InputError(f"{path} does not give each piece an id. Restore it from a good copy.")
    return vocab


def from_vocab_json(settings: Settings) -> tokenizers.Tokenizer:
    # The tokenizers library saves the two files with one prefix, as in `mine-vocab.json`.
    prefix = settings.file.name.removesuffix(VOCAB_FILE).removesuffix(MERGES_FILE)
    vocab_path, merges_path = (settings.folder / (prefix + name) for name in (VOCAB_FILE, MERGES_FILE))
    for needed, given in ((vocab_path, merges_path), (merges_path, vocab_path)):
        if not needed.exists():
            raise InputError(f"{given} is half of a tokenizer. Put its {needed.name} beside it.")
    vocab = read_vocab(vocab_path)
    if "Ġ" not in vocab or any(piece.endswith("</w>") for piece in vocab):
        raise InputError(
            f"{vocab_path} is not byte-level, as GPT-2's is, and does not say how to split text. "
            "Give its tokenizer.json instead."
        )
    try:
        lines = merges_path.read_bytes().decode("utf-8-sig").splitlines()
        merges = [tuple(line.split()) for line in lines if line.strip() and not line.startswith("#version")]
        backend = tokenizers.Tokenizer(models.BPE(vocab, merges))
    except Exception as error:  # The library raises the base class.
        raise InputError(
            f"{merges_path} is not a list of merges for {vocab_path.name} ({error}). "
            "Check that both come from the same model."
        ) from error
    # Each piece but the bytes and some special tokens comes from one merge.
    if 2 * len(merges) < sum(len(piece) > 1 and not piece.startswith(("<", "[")) for piece in vocab):
        raise InputError(f"{merges_path} has too few merges for {vocab_path.name}. Check that it is whole.")
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(settings.get("add_prefix_space")))
    backend.decoder = decoders.ByteLevel()
    specials = [token for token in ANGLE_SPECIALS.values() if token in vocab]
    # RoBERTa's vocabulary keeps GPT-2's end token as an ordinary piece.
    if END_OF_TEXT in vocab and (not specials or settings.kind == "GPT2"):
        specials.append(END_OF_TEXT)
    backend.add_special_tokens([AddedToken(x, lstrip=x == "<mask>", special=True) for x in specials])
    return backend
