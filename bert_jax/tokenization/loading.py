"""Loads a tokenizer from any of the forms in which people keep one."""

import codecs
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import tokenizers
from tokenizers import AddedToken

from bert_jax.errors import InputError
from bert_jax.storage.files import Path, PathLike, read_json
from bert_jax.storage.locate import locate
from bert_jax.tokenization.sentencepiece_file import parse_model
from bert_jax.tokenization.sentencepiece_model import from_sentencepiece, special_token
from bert_jax.tokenization.tokenizer import ANGLE_SPECIALS, BERT_SPECIALS, Conventions, Tokenizer
from bert_jax.tokenization.vocab_txt import bert_normalizer, from_vocab_txt

log = logging.getLogger(__name__)

_MAX_FILE_BYTES = 256 << 20
_FILE_NAMES = ("tokenizer.json", "vocab.txt", "spiece.model", "tokenizer.model", "sentencepiece.model")
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_UNLIKELY_CHARACTER = "\U00013000"  # An Egyptian hieroglyph.
_END_OF_TEXT = "<|endoftext|>"
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def load_tokenizer(source: PathLike) -> Tokenizer:
    """From a run, a corpus, an export, a Hub name, a vocab.txt, a tokenizer.json or a SentencePiece model."""
    path = _find_file(locate(source), source)
    if path.stat().length > _MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over {_MAX_FILE_BYTES >> 20} MB, so it is not a tokenizer. Check the path."
        )
    content, settings = path.read_bytes(), _read_settings(path.parent)
    if path.suffix.lower() == ".json" or content.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b'{"'):
        backend = _from_json(path, content, settings)
    elif (proto := parse_model(content)) is not None:
        backend = from_sentencepiece(path, proto, settings)
        _add_listed_tokens(path, backend, settings)
        _add_missing_specials(path, backend, settings)
    else:
        backend = from_vocab_txt(path, content, settings)
        _add_listed_tokens(path, backend, settings)
    _check_unknown_text(path, backend)
    specials = _check_specials(path, _find_specials(backend, settings))
    return Tokenizer(
        backend, specials, Conventions(listed=tuple(_listed_specials(backend, settings, specials.values())))
    )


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


def _read_settings(folder: Path) -> dict[str, Any]:
    """What transformers keeps beside a tokenizer, merged, with special tokens as plain strings."""

    def read(name: str) -> dict[str, Any]:
        content = read_json(folder / name) if (folder / name).exists() else {}
        return content if isinstance(content, dict) else {}

    settings = {"model_type": read("config.json").get("model_type"), "added": read("added_tokens.json")}
    settings |= read("special_tokens_map.json") | read("tokenizer_config.json")
    return {
        key: value.get("content") if key.endswith("_token") and isinstance(value, dict) else value
        for key, value in settings.items()
        if value is not None
    }


def _from_json(path: Path, content: bytes, settings: Mapping[str, Any]) -> tokenizers.Tokenizer:
    try:
        backend = tokenizers.Tokenizer.from_str(content.decode("utf-8-sig"))
    except Exception as error:  # The library raises the base class.
        raise InputError(
            f"{path} is not a tokenizer.json that can be read ({error}). "
            "Give the file that `save_pretrained` writes under that name, or its folder."
        ) from error
    normalizer = backend.normalizer
    if (
        isinstance(normalizer, tokenizers.normalizers.BertNormalizer)
        and "do_lower_case" in settings
        and settings.get("tokenizer_class") not in _GENERIC_CLASSES
    ):
        # Where the two files disagree, transformers' BERT classes go by the config.
        backend.normalizer = bert_normalizer(settings)
    return backend


def _add_listed_tokens(path: Path, backend: tokenizers.Tokenizer, settings: Mapping[str, Any]) -> None:
    """Tokens that were added after training. Only a tokenizer.json holds them itself."""
    listed = {id_: {"content": content} for content, id_ in settings["added"].items()}
    listed |= {int(id_): token for id_, token in settings.get("added_tokens_decoder", {}).items()}
    for id_, token in sorted(listed.items()):
        flags = {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
        backend.add_tokens([AddedToken(token["content"], **flags)])
        if backend.token_to_id(token["content"]) != id_:
            raise InputError(
                f"The config beside {path} gives {token['content']} the id {id_}, which does not fit that "
                "file. They belong to different tokenizers: put each in its own folder."
            )


def _listed_specials(
    backend: tokenizers.Tokenizer, settings: Mapping[str, Any], with_roles: Iterable[str]
) -> list[str]:
    """Pieces of the vocabulary, such as `[unused0]`, that only the config makes special tokens."""
    listed = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or []
    tokens = listed.values() if isinstance(listed, dict) else listed
    names = [token["content"] if isinstance(token, dict) else token for token in tokens]
    added = {*with_roles, *(token.content for token in backend.get_added_tokens_decoder().values())}
    return [x for x in names if x not in added and backend.token_to_id(x) is not None]


def _add_missing_specials(path: Path, backend: tokenizers.Tokenizer, settings: Mapping[str, Any]) -> None:
    """SentencePiece's own defaults have no padding or mask piece. New ids at the end move no others."""
    found = _find_specials(backend, settings)
    missing = [token for role, token in BERT_SPECIALS.items() if role not in found and role != "unk"]
    backend.add_special_tokens([special_token(token) for token in [*found.values(), *missing]])
    if missing:
        log.info("%s has no %s: added after its last piece.", path.name, " or ".join(missing))


def _find_specials(backend: tokenizers.Tokenizer, settings: Mapping[str, Any]) -> dict[str, str]:
    model, found = backend.model, {}
    for role in BERT_SPECIALS:
        names = [settings.get(f"{role}_token"), BERT_SPECIALS[role], ANGLE_SPECIALS[role]]
        if role == "unk":
            names.insert(0, getattr(model, "unk_token", None))
        if present := [name for name in names if name and backend.token_to_id(name) is not None]:
            found[role] = present[0]
    if found.keys().isdisjoint({"cls", "mask"}):  # GPT-2 has one special token, and names it for every role.
        ends = found.get("sep"), settings.get("eos_token"), _END_OF_TEXT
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
