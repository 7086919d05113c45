"""Loads a tokenizer from any of the forms in which people keep one."""

import codecs
import logging

import tokenizers

from bert_jax.errors import InputError
from bert_jax.storage.files import Path, PathLike
from bert_jax.storage.locate import locate
from bert_jax.tokenization.camembert import without_stale_ids
from bert_jax.tokenization.marian import MODEL_FILES, MarianTokenizer, read_marian
from bert_jax.tokenization.sentencepiece_model import FAIRSEQ_FILE, from_sentencepiece, parse_model
from bert_jax.tokenization.settings import Settings, read_settings
from bert_jax.tokenization.special_tokens import (
    add_listed_tokens,
    add_missing_roles,
    find_conventions,
    find_roles,
)
from bert_jax.tokenization.tokenizer import Tokenizer
from bert_jax.tokenization.tokenizer_json import from_tokenizer_json
from bert_jax.tokenization.vocab_json import MERGES_FILE, VOCAB_FILE, from_vocab_json
from bert_jax.tokenization.vocab_txt import from_vocab_txt

log = logging.getLogger(__name__)

_MAX_FILE_BYTES = 256 << 20
_FILE_NAMES = (
    *("tokenizer.json", "vocab.txt", "spiece.model", "tokenizer.model", "sentencepiece.model"),
    *(FAIRSEQ_FILE, "spm.model", MODEL_FILES[0], VOCAB_FILE),
)
_UNLIKELY_CHARACTER = "\U00013000"  # An Egyptian hieroglyph.


def load_tokenizer(source: PathLike) -> Tokenizer:
    """From a run, a corpus, an export or a Hub name, or from any one of the files that make a tokenizer."""
    path = _find_file(source)
    if path.stat().length > _MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over {_MAX_FILE_BYTES >> 20} MB, so it is not a tokenizer. Check the path."
        )
    settings = read_settings(path)
    if settings.kind == "Camembert":
        settings = without_stale_ids(settings)
    backend, models = read_marian(settings) if _is_marian(settings) else (_read_backend(settings), None)
    _check_unknown_text(path, backend)
    roles = find_roles(backend, settings)
    # Segment ids mark the padding, so an encoder may pad with its end token, as EuroBERT does.
    pads_with_end = "mask" in roles and "pad" in roles and roles["pad"] == roles.get("sep")
    if len(set(roles.values())) < len(roles) - pads_with_end:
        found = ", ".join(f"{role} is {token}" for role, token in roles.items())
        raise InputError(
            f"{path} uses one token for two purposes ({found}). "
            "Name a different token for each in the tokenizer_config.json beside it."
        )
    conventions = find_conventions(backend, roles, settings)
    if models:
        return MarianTokenizer(backend, roles, conventions, models)
    return Tokenizer(backend, roles, conventions)


def _find_file(source: PathLike) -> Path:
    path = locate(source)
    if not path.is_dir():
        return path
    for folder in (path, path / "tokenizer"):
        for name in _FILE_NAMES:
            if (folder / name).exists():
                return folder / name
    raise InputError(
        f"{source} holds no tokenizer: none of {', '.join(_FILE_NAMES)}. "
        "Give a run, a corpus or an exported folder, or the tokenizer's own file."
    )


def _is_marian(settings: Settings) -> bool:
    """A Marian model that was trained here has an ordinary tokenizer.json, and may not name its class."""
    name = settings.file.name
    has_files = all((settings.folder / file).exists() for file in (*MODEL_FILES, VOCAB_FILE))
    if settings.kind == "Marian":
        return has_files or "tokenizer_class" in settings.values or name != "tokenizer.json"
    return has_files and name in (*MODEL_FILES, VOCAB_FILE)


def _read_backend(settings: Settings) -> tokenizers.Tokenizer:
    """Finds the file's format from its name and content."""
    path, content = settings.file, settings.file.read_bytes()
    if path.name.endswith((VOCAB_FILE, MERGES_FILE)):
        return add_listed_tokens(from_vocab_json(settings), settings)
    if path.suffix.lower() == ".json" or content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b'{"'):
        return add_listed_tokens(from_tokenizer_json(content, settings), settings, only_new=True)
    if (proto := parse_model(content)) is not None:
        return add_missing_roles(add_listed_tokens(from_sentencepiece(proto, settings), settings), settings)
    return add_listed_tokens(from_vocab_txt(content, settings), settings)


def _check_unknown_text(path: Path, backend: tokenizers.Tokenizer) -> None:
    try:
        ids = backend.model.tokenize(_UNLIKELY_CHARACTER)
    except Exception as error:  # The library raises the base class.
        raise InputError(
            f"{path} fails on characters that it lacks ({error}). Train it again with an unknown token."
        ) from error
    if not ids and "ByteLevel" not in repr(backend.pre_tokenizer):
        log.warning("%s has no unknown token: characters that it lacks vanish, and are not counted.", path)
