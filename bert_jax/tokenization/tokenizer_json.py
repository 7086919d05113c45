"""A `tokenizer.json`. Where it disagrees with the settings beside it, transformers goes by the settings."""

import json

import tokenizers
from tokenizers import normalizers, pre_tokenizers

from bert_jax.errors import InputError
from bert_jax.tokenization.camembert import with_one_unknown
from bert_jax.tokenization.settings import Settings
from bert_jax.tokenization.spec import Spec, steps
from bert_jax.tokenization.vocab_txt import bert_normalizer


def from_tokenizer_json(content: bytes, settings: Settings) -> tokenizers.Tokenizer:
    try:
        backend = tokenizers.Tokenizer.from_str(content.decode("utf-8-sig"))
    except Exception as error:  # The library raises the base class.
        raise InputError(
            f"{settings.file} is not a tokenizer.json that can be read ({error}). "
            "Give the file that `save_pretrained` writes under that name, or its folder."
        ) from error
    cuts_start = (backend.truncation or {}).get("direction") == "left"
    if cuts_start and not settings.get("truncation_side") and settings.model_kind != "GPT2":
        raise settings.refusal(
            "truncates on the left, which is not followed here",
            'To keep the start of a long text, set `truncation_side` to "right" in tokenizer_config.json.',
            settings.file.name,
        )
    normalizer, splitter = backend.normalizer, backend.pre_tokenizer
    is_bert = settings.kind == "Bert" or not settings.get("tokenizer_class")
    if is_bert and isinstance(normalizer, normalizers.BertNormalizer):
        in_file = {
            "tokenize_chinese_chars": normalizer.handle_chinese_chars,
            "strip_accents": normalizer.strip_accents,
            "do_lower_case": normalizer.lowercase,
        }
        if "do_lower_case" in settings.values:  # A config that states the case replaces all three settings.
            backend.normalizer = bert_normalizer(settings.values)
        elif in_file.keys() & settings.values.keys():
            backend.normalizer = bert_normalizer(in_file | dict(settings.values))
    elif settings.kind in ("Roberta", "GPT2") and isinstance(splitter, pre_tokenizers.ByteLevel):
        splitter.add_prefix_space = bool(settings.get("add_prefix_space"))
    elif settings.kind in ("Albert", "BigBird", "XLMRoberta"):
        return _with_sentencepiece_settings(backend, settings)
    elif settings.kind == "Camembert":
        return _with_sentencepiece_settings(with_one_unknown(backend), settings)
    elif settings.kind == "DebertaV2":
        spec = json.loads(backend.to_str())
        _switch(spec, ["Lowercase"], settings.get("do_lower_case"))
        return tokenizers.Tokenizer.from_str(json.dumps(spec))
    return backend


def _with_sentencepiece_settings(backend: tokenizers.Tokenizer, settings: Settings) -> tokenizers.Tokenizer:
    if not settings.values.keys() & {"add_prefix_space", "keep_accents", "do_lower_case"}:
        return backend
    spec = json.loads(backend.to_str())
    if (marks_first_word := settings.get("add_prefix_space")) is not None:
        for step in (*steps(spec), spec["decoder"] or {}):
            if step.get("type") == "Metaspace" and marks_first_word == (step["prepend_scheme"] == "never"):
                step["prepend_scheme"] = "always" if marks_first_word else "never"
    if settings.kind == "Albert":
        _switch(spec, ["Lowercase"], settings.get("do_lower_case"))
        if (keeps_accents := settings.get("keep_accents")) is not None:
            _switch(spec, ["NFKD", "StripAccents"], not keeps_accents)
    return tokenizers.Tokenizer.from_str(json.dumps(spec))


def _switch(spec: Spec, types: list[str], is_on: bool | None) -> None:
    """Adds or removes the normalizers of these types. With None, the spec stays as it is."""
    present = list(steps(spec | {"pre_tokenizer": None}))
    others = [step for step in present if step["type"] not in types]
    if is_on is not None and is_on == (others == present):
        added = [{"type": name} for name in types] if is_on else []
        spec["normalizer"] = {"type": "Sequence", "normalizers": added + others}
