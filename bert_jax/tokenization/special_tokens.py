"""Finds a loaded tokenizer's special tokens and their roles, and checks where transformers would put them."""

import logging
from collections.abc import Mapping

import tokenizers

from bert_jax.errors import InputError
from bert_jax.tokenization.settings import CONFIG_FILE, Settings
from bert_jax.tokenization.tokenizer import (
    ANGLE_SPECIALS,
    BERT_SPECIALS,
    END_OF_TEXT,
    Conventions,
    in_vocab,
    special_token,
)

log = logging.getLogger(__name__)

_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_TEXT = "$A"


def add_listed_tokens(
    backend: tokenizers.Tokenizer, settings: Settings, *, only_new: bool = False
) -> tokenizers.Tokenizer:
    """Adds the tokens that the settings list. A tokenizer.json already holds those that it was saved with."""
    for id_, token in sorted(settings.added.items()):
        content, flags = token["content"], {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
        if only_new and backend.token_to_id(content) is not None:
            continue
        backend.add_tokens([tokenizers.AddedToken(content, **flags)])
        if backend.token_to_id(content) != id_:
            raise InputError(
                f"The config beside {settings.file} gives {content} the id {id_}, which does not fit that "
                "file. They belong to different tokenizers: put each in its own folder."
            )
    # transformers gives the next free ids to special tokens that have none. An id beyond the model's
    # embedding table was never trained, so such a token is left out.
    if missing := [token for token in settings.special_tokens if backend.token_to_id(token) is None]:
        size = backend.get_vocab_size()
        room = max((settings.model.get("vocab_size") or size + len(missing)) - size, 0)
        backend.add_special_tokens(missing[:room])
    return backend


def add_missing_roles(backend: tokenizers.Tokenizer, settings: Settings) -> tokenizers.Tokenizer:
    """SentencePiece has no padding or mask piece by default. They are appended, so that no id moves."""
    found = find_roles(backend, settings)
    needed = () if settings.kind == "T5" else ("pad", "cls", "sep", "mask")
    missing = [BERT_SPECIALS[role] for role in needed if role not in found]
    backend.add_special_tokens([special_token(token) for token in [*found.values(), *missing]])
    if missing:
        log.info("%s has no %s: added after its last piece.", settings.file.name, " or ".join(missing))
    return backend


def find_roles(backend: tokenizers.Tokenizer, settings: Settings) -> dict[str, str]:
    """The token for each of the roles pad, unk, cls, sep and mask that the vocabulary can fill."""
    found = {}
    for role in BERT_SPECIALS:
        of_model = getattr(backend.model, "unk_token", None) if role == "unk" else None
        names = of_model, settings.get(f"{role}_token"), BERT_SPECIALS[role], ANGLE_SPECIALS[role]
        if present := in_vocab(backend, *names):
            found[role] = present[0]
    # GPT-2 has one special token, and names it for every role.
    if found.keys().isdisjoint({"cls", "mask"}) and (
        ends := in_vocab(backend, found.get("sep"), settings.get("eos_token"), END_OF_TEXT)
    ):
        return {role: name for role, name in found.items() if name != ends[0]} | {"sep": ends[0]}
    return found


def find_conventions(
    backend: tokenizers.Tokenizer, roles: Mapping[str, str], settings: Settings
) -> Conventions:
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    marked = (token["content"] for token in settings.added.values() if token.get("special"))
    named = in_vocab(backend, *settings.special_tokens, *marked)
    omits_cls = _omits_cls(backend, roles, settings)
    if settings.model_kind == "EuroBert" and "sep" in roles:
        _check_pairs(backend, roles["sep"], settings)
    first = None if omits_cls else _prompt_start(backend, roles, settings)
    start = next(iter(in_vocab(backend, first)), None)
    bos, eos = (token if (token := settings.get(f"{x}_token")) in named else None for x in ("bos", "eos"))
    return Conventions(
        listed=tuple(dict.fromkeys(x for x in named if x not in added and x not in roles.values())),
        splits_specials=bool(settings.get("split_special_tokens")),
        bos=start or (None if bos in (roles.get("cls"), roles.get("sep")) else bos),
        eos=None if eos == roles.get("sep") else eos,
        adds_bos=start is not None,
        omits_cls=omits_cls,
    )


def _omits_cls(backend: tokenizers.Tokenizer, roles: Mapping[str, str], settings: Settings) -> bool:
    """Whether an encoder reads `text [SEP]`, as EuroBERT does. A copy that was saved here says so."""
    says_so = settings.get("add_bos_token") is False and settings.get("add_eos_token")
    if not (says_so or settings.model_kind == "EuroBert") or not {"cls", "sep", "mask"} <= roles.keys():
        return False
    return _template(backend, roles, settings) == ([], [roles["sep"]])


def _check_pairs(backend: tokenizers.Tokenizer, sep: str, settings: Settings) -> None:
    """Llama's tokenizers have no settled form for a pair. It matters only to a model tuned on pairs."""
    found, wanted = _processed(backend, pair=True), [*_processed(backend), _TEXT, sep]
    if backend.post_processor and found != wanted:
        log.warning(
            f"{settings.file} makes a pair of texts `{' '.join(found)}`, "
            f"but here it is `{' '.join(wanted)}`. If this model was fine-tuned on pairs elsewhere, "
            "fine-tune it again here before you use it."
        )


def _processed(backend: tokenizers.Tokenizer, *, pair: bool = False) -> list[str]:
    """The tokens that the post-processor makes of `_TEXT`, or of a pair of it."""
    stand_in = tokenizers.Tokenizer(tokenizers.models.WordLevel({_TEXT: 0}, _TEXT))
    stand_in.post_processor = backend.post_processor
    return stand_in.encode(_TEXT, _TEXT if pair else None).tokens


def _prompt_start(backend: tokenizers.Tokenizer, roles: Mapping[str, str], settings: Settings) -> str | None:
    """The token that starts each text of GPT-2, T5 or Marian, if any. Refuses any other unusual template."""
    model_type = settings.model.get("model_type")
    if model_type is None:  # The copy in a run or a corpus has no config.json, and states its start token.
        return settings.get("bos_token") if settings.get("add_bos_token") else None
    before, after = _template(backend, roles, settings)
    start = before[:1]
    usual: tuple[list[str], list[str]]
    if _has_start_and_end(settings) and {"cls", "sep"} <= roles.keys():
        usual = [roles["cls"]], [roles["sep"]]
    elif settings.model_kind in ("T5", "Marian") and "sep" in roles:
        usual = start, [roles["sep"]]
    elif settings.model_kind == "GPT2":
        usual = start, after  # A prompt is given no end token, which would only end it.
    else:
        return None
    if (before, after) != usual:
        found, wanted = (" ".join([*first, _TEXT, *last]) for first, last in ((before, after), usual))
        is_from_file = settings.kind in ("generic", "GPT2")
        cause = "its `post_processor`" if is_from_file else "its `tokenizer_class`"
        generic = "" if is_from_file else " as a PreTrainedTokenizerFast"
        raise settings.refusal(
            f"makes a text `{found}` by {cause}, and a {model_type} model gets `{wanted}` here",
            f"To go on with that, save the tokenizer{generic} with it as its TemplateProcessing.",
            "tokenizer.json" if is_from_file else CONFIG_FILE,
        )
    return start[0] if start and not _has_start_and_end(settings) else None


def _has_start_and_end(settings: Settings) -> bool:
    """Whether the model reads `[CLS] text [SEP]`. ModernBERT has no tokenizer class, but names the token."""
    return settings.model_kind not in ("generic", "GPT2", "T5", "Marian") or "cls_token_id" in settings.model


def _template(
    backend: tokenizers.Tokenizer, roles: Mapping[str, str], settings: Settings
) -> tuple[list[str], list[str]]:
    """The tokens that transformers puts before a text and after it."""
    start, end = ([roles[role]] if role in roles else [] for role in ("cls", "sep"))
    if settings.kind in ("T5", "Marian"):
        return [], end
    if settings.kind not in ("generic", "GPT2"):
        return start, end
    if settings.file.name == "tokenizer.json":  # Its post-processor overrules the two settings below.
        tokens = _processed(backend)
        at = tokens.index(_TEXT) if _TEXT in tokens else 0
        return tokens[:at], tokens[at + 1 :]
    if settings.kind == "generic":
        return start if _has_start_and_end(settings) else [], end
    return [settings.get("bos_token", END_OF_TEXT)] if settings.get("add_bos_token") else [], []
