"""Compares the special tokens that transformers puts around a text with those that the model gets here."""

from collections.abc import Mapping

import tokenizers

from bert_jax.storage.files import Path
from bert_jax.tokenization.settings import CONFIG_FILE, Settings
from bert_jax.tokenization.tokenizer import END_OF_TEXT

_TEXT = "$A"


def prompt_start(
    path: Path, backend: tokenizers.Tokenizer, roles: Mapping[str, str], settings: Settings
) -> str | None:
    """The token that starts each text of GPT-2, T5 or Marian, if any. Any other change is refused."""
    model_type = settings.model.get("model_type")
    if model_type is None:  # A run's or a corpus's copy says so in its own config.
        return settings.get("bos_token") if settings.get("add_bos_token") else None
    before, after = _template(path, backend, roles, settings)
    start = before[:1]
    usual: tuple[list[str], list[str]]
    if _has_start_and_end(settings) and {"cls", "sep"} <= roles.keys():
        usual = [roles["cls"]], [roles["sep"]]
    elif settings.usual_kind in ("T5", "Marian") and "sep" in roles:
        usual = start, [roles["sep"]]
    elif settings.usual_kind == "GPT2":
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
    return settings.usual_kind not in ("generic", "GPT2", "T5", "Marian") or "cls_token_id" in settings.model


def _template(
    path: Path, backend: tokenizers.Tokenizer, roles: Mapping[str, str], settings: Settings
) -> tuple[list[str], list[str]]:
    """The tokens before a text and after it, in transformers."""
    start, end = ([roles[role]] if role in roles else [] for role in ("cls", "sep"))
    if settings.kind in ("T5", "Marian"):
        return [], end
    if settings.kind not in ("generic", "GPT2"):
        return start, end
    if path.name == "tokenizer.json":  # Its post-processor overrules the two settings below.
        text = tokenizers.Tokenizer(tokenizers.models.WordLevel({_TEXT: 0}, _TEXT))
        text.post_processor = backend.post_processor
        tokens = text.encode(_TEXT).tokens
        at = tokens.index(_TEXT) if _TEXT in tokens else 0
        return tokens[:at], tokens[at + 1 :]
    if settings.kind == "generic":
        return start if _has_start_and_end(settings) else [], end
    return [settings.get("bos_token", END_OF_TEXT)] if settings.get("add_bos_token") else [], []
