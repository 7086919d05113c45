"""Reads and rewrites a spec: the parsed content of a `tokenizer.json`."""

import hashlib
import json
import uuid
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

Spec = dict[str, Any]

_WITHOUT_EFFECT_ON_IDS = ("trim_offsets",)


def steps(spec: Spec) -> Iterator[Spec]:
    """The normalizers and pre-tokenizers, in order, with sequences flattened."""
    pending = [spec["normalizer"], spec["pre_tokenizer"]]
    while pending:
        step = pending.pop(0)
        if step and step["type"] == "Sequence":
            pending[:0] = step.get("normalizers") or step.get("pretokenizers") or []
        elif step:
            yield step


def with_specials_hidden(spec: Spec, kept: Collection[int] = ()) -> Spec:
    """A spec with the same ids, in which no text can spell a special token unless its id is `kept`.

    Turning off the library's matching of special tokens is not enough: they are also entries of the model's
    vocabulary, where a Unigram model finds them.
    """
    hidden = {
        t["content"]: uuid.uuid4().hex for t in spec["added_tokens"] if t["special"] and t["id"] not in kept
    }
    added = [t | {"content": hidden.get(t["content"], t["content"])} for t in spec["added_tokens"]]
    model = dict(spec["model"])
    if model["type"] == "Unigram":
        model["vocab"] = [[hidden.get(piece, piece), score] for piece, score in model["vocab"]]
    else:
        model["vocab"] = {hidden.get(piece, piece): id_ for piece, id_ in model["vocab"].items()}
        model["unk_token"] = hidden.get(model["unk_token"], model["unk_token"])
    if model["type"] == "BPE":
        prefix = model["continuing_subword_prefix"] or ""
        model["merges"] = [
            [left, right]
            for left, right in model["merges"]
            if hidden.keys().isdisjoint((left, right, left + right.removeprefix(prefix)))
        ]
    return spec | {"model": model, "added_tokens": added}


def without_leading_space(spec: Spec) -> Spec:
    """For text that continues an earlier token, and so must not be marked as the start of a word."""
    spec = spec | json.loads(json.dumps({key: spec[key] for key in ("normalizer", "pre_tokenizer")}))
    for step in steps(spec):
        if step["type"] == "Metaspace":
            step["prepend_scheme"] = "never"
        elif step["type"] == "ByteLevel" and "add_prefix_space" in step:
            step["add_prefix_space"] = False
        elif step["type"] == "Prepend":
            step["prepend"] = ""
    return spec


def with_leading_space(spec: Spec) -> Spec:
    """A byte-level tokenizer that puts a space before a text that starts with none."""
    splitter = spec["pre_tokenizer"]
    if splitter["type"] == "ByteLevel":
        return spec | {"pre_tokenizer": splitter | {"add_prefix_space": True}}
    # After a step that splits words, ByteLevel's `add_prefix_space` would put a space before every word.
    space = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}
    others = [step for step in steps(spec | {"normalizer": None}) if step != space]
    return spec | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [space, *others]}}


def with_composition(spec: Spec) -> Spec:
    """A spec that first normalises text to NFC."""
    others = list(steps(spec | {"pre_tokenizer": None}))
    return spec | {"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, *others]}}


def for_word_endings(spec: Spec) -> Spec:
    """A spec that encodes a text as the rest of a word."""
    model = spec["model"]
    if model["type"] == "WordPiece":
        prefix, vocab = model["continuing_subword_prefix"], model["vocab"]
        inner = {piece: id_ for piece, id_ in vocab.items() if piece.startswith(prefix) and piece != prefix}
        kept = {token["content"]: token["id"] for token in spec["added_tokens"]}
        model = model | {
            "vocab": {piece.removeprefix(prefix): id_ for piece, id_ in inner.items()} | inner | kept
        }
    return without_leading_space(spec | {"model": model})


def fingerprint(spec: Spec, special_ids: Mapping[str, int]) -> str:
    """A hash of all that decides which ids a text gets."""
    model = dict(spec["model"])
    vocab = model.pop("vocab")
    if model["type"] == "Unigram":  # Scores are stored as float32, and JSON parsers differ in the last digit.
        vocab = [[piece, float(np.float32(score))] for piece, score in vocab]
    behaviour = {
        "vocab": vocab,
        "model": _settings(model),
        "steps": [_settings(step) for step in steps(spec)],
        "added": [
            [token["id"], token["content"]] if token["special"] else _settings(token)
            for token in spec["added_tokens"]
        ],
        "roles": special_ids,
    }
    return hashlib.sha256(json.dumps(behaviour, sort_keys=True).encode()).hexdigest()[:32]


def _settings(part: Spec) -> Spec:
    """Keeps only the options that are on, so that a new option in the library changes no fingerprint."""
    if part.get("type") == "BertNormalizer" and part["strip_accents"] is None:
        part = part | {"strip_accents": part["lowercase"]}
    return {key: value for key, value in part.items() if value and key not in _WITHOUT_EFFECT_ON_IDS}


def with_template_spelled(spec: Spec) -> Spec:
    """The template calls each special token by its text, as transformers.js looks that name up."""

    def spelled(step: Spec) -> Spec:
        if step["type"] == "Sequence":
            return step | {"processors": [spelled(inner) for inner in step["processors"]]}
        if step["type"] != "TemplateProcessing":
            return step
        tokens = step["special_tokens"]
        names = {name: x["tokens"][0] if len(x["tokens"]) == 1 else name for name, x in tokens.items()}

        def renamed(piece: Spec) -> Spec:
            token = piece.get("SpecialToken")
            return {"SpecialToken": token | {"id": names[token["id"]]}} if token else piece

        return step | {
            **{key: [renamed(piece) for piece in step[key]] for key in ("single", "pair")},
            "special_tokens": {names[name]: x | {"id": names[name]} for name, x in tokens.items()},
        }

    return spec | {"post_processor": spec["post_processor"] and spelled(spec["post_processor"])}
