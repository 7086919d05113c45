"""generation_config.json, in which a model declares how it generates text."""

import json
from typing import Any

from pydantic import ValidationError

from bert_jax.config import ModelConfig
from bert_jax.config.generation import Generation
from bert_jax.data.framing import Framing
from bert_jax.errors import InputError
from bert_jax.interop import foreign_keys
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path, read_json, write_json
from bert_jax.storage.locate import GENERATION_FILE

_KEYS = {
    "max_new_tokens": "max_new_tokens",
    "min_new_tokens": "min_new_tokens",
    "beams": "num_beams",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "renormalize": "renormalize_logits",
    "first_token": "forced_bos_token_id",
    "last_token": "forced_eos_token_id",
}
_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}  # With transformers' defaults.
_OLD_MAX_LENGTH = 20  # Older versions of transformers wrote this default into every config.json.


def read_generation(model: Pretrained, folder: Path, config_json: dict[str, Any]) -> Generation:
    """A rule that is not followed is refused only by the commands that generate."""
    stored, framing = _declared(folder, config_json), Framing.of(model.config, model.tokenizer)
    start = stored.get("decoder_start_token_id", config_json.get("decoder_start_token_id"))
    if not model.config.causal and start not in (None, framing.decoder_start):
        raise InputError(
            f"The decoder of {model.name} starts from id {start}, and bert-jax starts this architecture from "
            f"{framing.decoder_start}. Check that its config and its tokenizer belong together."
        )
    known = *foreign_keys.FOLLOWED_IN_GENERATION, *foreign_keys.HARMLESS_IN_GENERATION
    unsupported = foreign_keys.unfollowed(stored, known, foreign_keys.NEUTRAL_IN_GENERATION)
    rules = Generation()
    try:
        fields = _lengths(stored, is_causal=model.config.causal) | _sampling(stored)
        fields |= {ours: stored[key] for ours, key in _KEYS.items() if key in stored}
        ends = stored.get("eos_token_id", framing.end)
        end, *others = set(ends) or [framing.end] if isinstance(ends, list) else [ends]
        # transformers lets a model end even if its end token is among the bad words.
        words = [ids for ids in stored.get("bad_words_ids", []) if ids != [end]]
        banned = {*stored.get("suppress_tokens", []), *(ids[0] for ids in words if len(ids) == 1)}
        unsupported += ["several eos_token_id"] * bool(others)
        unsupported += ["bad_words_ids of several tokens"] * any(len(ids) != 1 for ids in words)
        unsupported += ["min_length"] * ("min_new_tokens" not in fields and stored.get("min_length", 0) > 1)
        fields |= {"end_token": None if end == framing.end else end, "banned_tokens": sorted(banned)}
        rules = Generation.model_validate(fields)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        unsupported.append(f"a {_KEYS.get(key, key)} of {fields[key]}")
    except TypeError as error:
        unsupported.append(f"a value of the wrong kind ({error})")
    if not unsupported:
        return rules
    kept = {key: x for key, x in stored.items() if not foreign_keys.is_among(key, foreign_keys.BOOKKEEPING)}
    return rules.model_copy(update={"unsupported": tuple(unsupported), "declared": json.dumps(kept)})


def _declared(folder: Path, config_json: dict[str, Any]) -> dict[str, Any]:
    """Older models have their rules in config.json, which transformers reads only if it has no other file."""
    if (folder / GENERATION_FILE).exists():
        stored = read_json(folder / GENERATION_FILE)
    else:
        stored = {
            k: x for k, x in config_json.items() if foreign_keys.is_among(k, foreign_keys.GENERATION_KEYS)
        }
        if stored.get("max_length") == _OLD_MAX_LENGTH:
            del stored["max_length"]
    return {key: value for key, value in stored.items() if value is not None}


def _lengths(stored: dict[str, Any], *, is_causal: bool) -> dict[str, Any]:
    """max_length and min_length count the decoder's first token, or else the whole prompt."""
    fields = {}
    if "max_length" in stored and "max_new_tokens" not in stored:
        fields["max_new_tokens"] = stored["max_length"] - 1
        fields["max_length"] = stored["max_length"] if is_causal else None
    if stored.get("min_length") and not is_causal:
        fields["min_new_tokens"] = stored["min_length"] - 1
    return fields


def _sampling(stored: dict[str, Any]) -> dict[str, Any]:
    """A greedy model's top_k and top_p are kept for when the user asks for a temperature."""
    if stored.get("do_sample"):
        return {key: stored.get(key, usual) for key, usual in _SAMPLING.items()}
    return {key: stored[key] for key in ("top_k", "top_p") if stored.get(key) not in (None, _SAMPLING[key])}


def write_generation(model: Pretrained, folder: Path) -> None:
    rules, framing = model.generation, Framing.of(model.config, model.tokenizer)
    tokens = {
        "eos_token_id": rules.end_token_or(framing.end),
        "pad_token_id": model.tokenizer.roles.get("pad", framing.end),
        "bos_token_id" if model.config.causal else "decoder_start_token_id": framing.decoder_start,
    }
    stored = json.loads(rules.declared) if rules.declared else _to_hf(rules, model.config)
    write_json(folder / GENERATION_FILE, tokens | stored)


def _to_hf(rules: Generation, config: ModelConfig) -> dict[str, Any]:
    usual, keys = Generation(), _KEYS | {"top_k": "top_k", "top_p": "top_p"}
    stored = {key: x for ours, key in keys.items() if (x := getattr(rules, ours)) != getattr(usual, ours)}
    stored["max_new_tokens"] = min(rules.max_new_tokens, config.length_limit)
    if rules.max_length or (config.causal and rules.max_new_tokens == usual.max_new_tokens):
        del stored["max_new_tokens"]  # The prompt needs room too.
    if rules.max_length:
        stored["max_length"] = rules.max_length
    if rules.banned_tokens:
        stored["suppress_tokens"] = rules.banned_tokens
    if rules.temperature:
        stored |= {"do_sample": True} | {key: getattr(rules, key) for key in _SAMPLING}
    return stored
