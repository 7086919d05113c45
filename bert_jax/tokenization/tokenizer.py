"""The one tokenizer class, whatever the kind of model inside."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers.processors import TemplateProcessing

from bert_jax.errors import InputError
from bert_jax.files import PathLike, as_path, write_json, write_text
from bert_jax.tokenization import spec as specs
from bert_jax.tokenization.word_cache import WordCache, words_are_independent
from bert_jax.tokenization.words import continuations

BERT_SPECIALS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}

ANGLE_SPECIALS = {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "unk": "<unk>", "mask": "<mask>"}


class Tokenizer:
    """Text to ids and back. Get one from `load_tokenizer` or `train_tokenizer`."""

    def __init__(
        self, backend: tokenizers.Tokenizer, specials: Mapping[str, str], separators: int = 1
    ) -> None:
        """Takes over `backend`. `specials` names the pad, cls, sep and mask tokens, and unk if it has one."""
        marked = {token.content for token in backend.get_added_tokens_decoder().values() if token.special}
        backend.add_special_tokens([token for token in specials.values() if token not in marked])
        backend.no_padding()
        backend.no_truncation()
        if isinstance(backend.model, tokenizers.models.BPE):
            backend.model.dropout = None
        vocab = backend.get_vocab()
        ids = {role: vocab[token] for role, token in specials.items()}
        backend.post_processor = TemplateProcessing(
            single="cls $A sep",
            pair="cls $A sep $B:1 sep:1" if separators == 1 else "cls $A sep sep $B sep",
            special_tokens=[{"id": r, "ids": [ids[r]], "tokens": [specials[r]]} for r in ("cls", "sep")],
        )
        self._backend, self._specials, self.roles = backend, dict(specials), ids
        self.separators = separators  # Between the two texts of a pair.
        self.vocab_size: int = max(vocab.values()) + 1
        self.pad_id: int = ids["pad"]
        self.cls_id: int = ids["cls"]
        self.sep_id: int = ids["sep"]
        self.mask_id: int = ids["mask"]
        self.unk_id: int | None = ids.get("unk")
        self.special_ids: frozenset[int] = frozenset(
            id_ for id_, token in backend.get_added_tokens_decoder().items() if token.special
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self._backend, self._specials, self.separators)

    def __repr__(self) -> str:
        return f"Tokenizer({type(self._backend.model).__name__}, vocab_size={self.vocab_size})"

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two tokenizers that have the same pieces, ids and rules."""
        return specs.fingerprint(self.spec(), self.roles)

    @cached_property
    def continues_word(self) -> NDArray[np.bool_]:
        """For each id, whether its piece belongs to the same word as the piece before it."""
        continues = np.array(continuations(self.spec(), [self.token(i) for i in range(self.vocab_size)]))
        continues[list(self._backend.get_added_tokens_decoder())] = False
        return continues

    def with_separators(self, count: int) -> "Tokenizer":
        return (
            self if count == self.separators else Tokenizer(build_backend(self.spec()), self._specials, count)
        )

    def with_spec(self, spec: specs.Spec) -> "Tokenizer":
        return Tokenizer(build_backend(spec), self._specials, self.separators)

    def encode(self, text: str) -> list[int]:
        """Plain text: no special token is added, and `[SEP]` in the text is just five characters."""
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        return self._encode_plain(list(texts))

    def encode_spans(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """Each text's ids, and the characters that each piece came from."""
        return [(e.ids, e.offsets) for e in self._plain.encode_batch(texts, add_special_tokens=False)]

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """Each word as it is after a space. One that normalises to nothing is unknown, to keep a place."""
        space = " " if "ByteLevel" in repr(self._backend.pre_tokenizer) else ""
        unknown = [self.mask_id if self.unk_id is None else self.unk_id]
        return [ids or unknown for ids in self.encode_batch(space + word for word in words)]

    def encode_masked(self, text: str) -> list[int]:
        """Like `encode`, but `[MASK]` and the tokenizer's own mask token each stand for one piece."""
        first, *rest = re.split(rf"\s*(?:\[MASK\]|{re.escape(self._specials['mask'])})", text)
        ids = self.encode(first)
        for part in rest:
            attached = re.split(r"\s", part, maxsplit=1)[0]  # As the full stop is in `a [MASK].`
            ids.append(self.mask_id)
            if attached:
                ids += _encode(self._mid_word, [attached])[0]
            ids += self.encode(part[len(attached) :])
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return self._backend.decode([int(id_) for id_ in ids], skip_special_tokens=False)

    def token(self, id: int) -> str:
        """The piece as the vocabulary spells it; empty for an id that has none."""
        return self._backend.id_to_token(int(id)) or ""

    def save(self, folder: PathLike, *, max_length: int | None = None, type_ids: bool = True) -> None:
        """Writes the files from which `AutoTokenizer` gives the same ids."""
        path = as_path(folder)
        config: dict[str, Any] = {
            # The generic class takes tokenizer.json as it is; BertTokenizer would swap the normalizer.
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", *(["token_type_ids"] if type_ids else []), "attention_mask"],
            "clean_up_tokenization_spaces": False,
            **{f"{role}_token": token for role, token in self._specials.items()},
        }
        if max_length is not None:
            config["model_max_length"] = max_length
        if isinstance(self._backend.model, tokenizers.models.WordPiece):
            # For tools that know only BERT's own files, and would otherwise lower-case a cased model's text.
            normalize = self._backend.normalizer.normalize_str if self._backend.normalizer else str
            config |= {"do_lower_case": normalize("A") == "a", "strip_accents": normalize("é") == "e"}
            write_text(path / "vocab.txt", "".join(f"{self.token(i)}\n" for i in range(self.vocab_size)))
        write_json(path / "tokenizer_config.json", config)
        write_text(path / "tokenizer.json", self._backend.to_str())

    def spec(self) -> specs.Spec:
        return json.loads(self._backend.to_str())

    @cached_property
    def _encode_plain(self) -> Callable[[Sequence[str]], list[list[int]]]:
        encode = partial(_encode, self._plain)
        return WordCache(encode) if words_are_independent(self.spec()) else encode

    @cached_property
    def _plain(self) -> tokenizers.Tokenizer:
        return build_backend(specs.with_specials_hidden(self.spec()))

    @cached_property
    def _mid_word(self) -> tokenizers.Tokenizer:
        return build_backend(specs.without_leading_space(specs.with_specials_hidden(self.spec())))


def build_backend(spec: specs.Spec) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(json.dumps(spec | {"post_processor": None}))


def _encode(backend: tokenizers.Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    try:
        return [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]
    except (TypeError, UnicodeError) as error:
        if not all(isinstance(text, str) for text in texts):
            raise
        raise InputError("The text holds bytes that are not valid Unicode. Give it as UTF-8.") from error
