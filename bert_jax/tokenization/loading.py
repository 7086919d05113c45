"""Loads a tokenizer from any of the forms in which people keep one."""

import codecs
import logging
from collections.abc import Mapping

import tokenizers
from tokenizers import AddedToken

from bert_jax.errors import InputError
from bert_jax.storage.files import Path, PathLike
from bert_jax.storage.locate import locate
from bert_jax.tokenization.marian import MODEL_FILES, MarianTokenizer, read_marian
from bert_jax.tokenization.sentencepiece_file import parse_model
from bert_jax.tokenization.sentencepiece_model import FAIRSEQ_FILE, from_sentencepiece, special_token
from bert_jax.tokenization.settings import Settings, read_settings
from bert_jax.tokenization.templates import prompt_start
from bert_jax.tokenization.tokenizer import (
    ANGLE_SPECIALS,
    BERT_SPECIALS,
    END_OF_TEXT,
    Conventions,
    Tokenizer,
)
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
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def load_tokenizer(source: PathLike) -> Tokenizer:
    """From a run, a corpus, an export or a Hub name, or from any one of a tokenizer's own files."""
    path = _find_file(locate(source), source)
    if path.stat().length > _MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over {_MAX_FILE_BYTES >> 20} MB, so it is not a tokenizer. Check the path."
        )
    settings = read_settings(path.parent)
    if _is_marian(path, settings):
        backend, models = read_marian(settings)
        _add_listed_tokens(path, backend, settings)
    else:
        backend, models = _read_backend(path, settings), None
    _check_unknown_text(path, backend)
    specials = _check_specials(path, _find_specials(backend, settings))
    conventions = _conventions(path, backend, specials, settings)
    if models:
        return MarianTokenizer(backend, specials, conventions, models)
    return Tokenizer(backend, specials, conventions)


def _find_file(path: Path, source: PathLike) -> Path:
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


def _is_marian(path: Path, settings: Settings) -> bool:
    """A Marian model that was trained here has another tokenizer, and may not name its class."""
    has_files = all((path.parent / name).exists() for name in (*MODEL_FILES, VOCAB_FILE))
    if settings.kind == "Marian":
        return has_files or "tokenizer_class" in settings.values or path.name != "tokenizer.json"
    return has_files and path.name in (*MODEL_FILES, VOCAB_FILE)


def _read_backend(path: Path, settings: Settings) -> tokenizers.Tokenizer:
    content = path.read_bytes()
    # The tokenizers library saves the two files with one prefix, as in `mine-vocab.json`.
    prefix = path.name.removesuffix(VOCAB_FILE).removesuffix(MERGES_FILE)
    if prefix != path.name:
        vocab, merges = (path.parent / (prefix + name) for name in (VOCAB_FILE, MERGES_FILE))
        backend = from_vocab_json(vocab, merges, settings)
    elif path.suffix.lower() == ".json" or content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b'{"'):
        backend = from_tokenizer_json(path, content, settings)
        _add_listed_tokens(path, backend, settings, only_new=True)
        return backend
    elif (proto := parse_model(content)) is not None:
        backend = from_sentencepiece(path, proto, settings)
        _add_listed_tokens(path, backend, settings)
        _add_missing_specials(path, backend, settings)
        return backend
    else:
        backend = from_vocab_txt(path, content, settings.values)
    _add_listed_tokens(path, backend, settings)
    return backend


def _add_listed_tokens(
    path: Path, backend: tokenizers.Tokenizer, settings: Settings, *, only_new: bool = False
) -> None:
    """Tokens that were added after training. A tokenizer.json holds those that it was saved with."""
    for id_, token in sorted(settings.added.items()):
        is_new = backend.token_to_id(token["content"]) is None
        if only_new and not is_new:
            continue
        flags = {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
        backend.add_tokens([AddedToken(token["content"], **flags)])
        if backend.token_to_id(token["content"]) != id_:
            raise InputError(
                f"The config beside {path} gives {token['content']} the id {id_}, which does not fit that "
                "file. They belong to different tokenizers: put each in its own folder."
            )
    # transformers gives the next ids to special tokens that have none. Past the model's table, none was used.
    if missing := [token for token in settings.special_tokens if backend.token_to_id(token) is None]:
        size = backend.get_vocab_size()
        room = max((settings.model.get("vocab_size") or size + len(missing)) - size, 0)
        backend.add_special_tokens(missing[:room])


def _conventions(
    path: Path, backend: tokenizers.Tokenizer, roles: Mapping[str, str], settings: Settings
) -> Conventions:
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    marked = (token["content"] for token in settings.added.values() if token.get("special"))
    named = [x for x in (*settings.special_tokens, *marked) if backend.token_to_id(x) is not None]
    start = prompt_start(path, backend, roles, settings)
    start = start if start and backend.token_to_id(start) is not None else None
    bos, eos = (token if (token := settings.get(f"{x}_token")) in named else None for x in ("bos", "eos"))
    return Conventions(
        listed=tuple(dict.fromkeys(x for x in named if x not in added and x not in roles.values())),
        spells_specials=bool(settings.get("split_special_tokens")),
        bos=start or (None if bos in (roles.get("cls"), roles.get("sep")) else bos),
        eos=None if eos == roles.get("sep") else eos,
        adds_bos=start is not None,
    )


def _add_missing_specials(path: Path, backend: tokenizers.Tokenizer, settings: Settings) -> None:
    """SentencePiece's own defaults have no padding or mask piece. New ids at the end move no others."""
    found = _find_specials(backend, settings)
    needed = () if settings.kind == "T5" else ("pad", "cls", "sep", "mask")
    missing = [BERT_SPECIALS[role] for role in needed if role not in found]
    backend.add_special_tokens([special_token(token) for token in [*found.values(), *missing]])
    if missing:
        log.info("%s has no %s: added after its last piece.", path.name, " or ".join(missing))


def _find_specials(backend: tokenizers.Tokenizer, settings: Settings) -> dict[str, str]:
    model, found = backend.model, {}
    for role in BERT_SPECIALS:
        names = [settings.get(f"{role}_token"), BERT_SPECIALS[role], ANGLE_SPECIALS[role]]
        if role == "unk":
            names.insert(0, getattr(model, "unk_token", None))
        if present := [name for name in names if name and backend.token_to_id(name) is not None]:
            found[role] = present[0]
    if found.keys().isdisjoint({"cls", "mask"}):  # GPT-2 has one special token, and names it for every role.
        ends = found.get("sep"), settings.get("eos_token"), END_OF_TEXT
        if end := next((name for name in ends if name and backend.token_to_id(name) is not None), None):
            return {role: name for role, name in found.items() if name != end} | {"sep": end}
    return found


def _check_unknown_text(path: Path, backend: tokenizers.Tokenizer) -> None:
    try:
        ids = backend.model.tokenize(_UNLIKELY_CHARACTER)
    except Exception as error:  # The library raises the base class.
        raise InputError(
            f"{path} fails on characters that it lacks ({error}). Train it again with an unknown token."
        ) from error
    if not ids and "ByteLevel" not in repr(backend.pre_tokenizer):
        log.warning("%s has no unknown token: characters that it lacks vanish, and are not counted.", path)


def _check_specials(path: Path, found: dict[str, str]) -> dict[str, str]:
    if len(set(found.values())) < len(found):
        roles = ", ".join(f"{role} is {token}" for role, token in found.items())
        raise InputError(
            f"{path} uses one token for two purposes ({roles}). "
            "Name a different token for each in the tokenizer_config.json beside it."
        )
    return found
