"""The one tokenizer class, whatever the kind of model inside."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import processors
from tokenizers.processors import TemplateProcessing

from bert_jax.errors import InputError
from bert_jax.storage.files import Path, PathLike, as_path, write_json, write_text
from bert_jax.tokenization import spec as specs
from bert_jax.tokenization.word_cache import WordCache, words_are_independent
from bert_jax.tokenization.words import Span, continuations, word_spans

BERT_SPECIALS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
ANGLE_SPECIALS = {"cls": "<s>", "pad": "<pad>", "sep": "</s>", "unk": "<unk>", "mask": "<mask>"}

SENTINEL = "<extra_id_{}>"
END_OF_TEXT = "<|endoftext|>"

LONGEST_INPUT = 2_000_000  # Characters. Encoding takes a few hundred bytes for each.
_PIECES_NEAR_A_CUT = 512  # Cutting a text changes at most this many pieces, those of its last word.
_FEW_TEXTS, _FEW_CHARACTERS = 128, 1000  # Waking the library's threads takes longer than encoding these.

Encode = Callable[[Sequence[str]], list[list[int]]]


@dataclass(frozen=True)
class Conventions:
    """How a model's inputs and outputs use special tokens. No corpus depends on it, nor the fingerprint."""

    separators: int = 1  # Between the two texts of a pair.
    listed: tuple[str, ...] = ()  # Pieces that only the config makes special tokens.
    splits_specials: bool = False  # Whether every special token in an input is split like plain text.
    bos: str | None = None  # The tokens that start and end a text, where they are not `cls` and `sep`.
    eos: str | None = None
    adds_bos: bool = False  # Whether `bos` starts each text, in a model that has no `cls` there.
    omits_cls: bool = False  # Whether an encoder's input begins with its text, as EuroBERT's does.
    roles_in_inputs: tuple[str, ...] = ()  # The roles whose tokens an input may name.


class Tokenizer:
    """Text to ids and back. Get one from `load_tokenizer` or `train_tokenizer`."""

    # transformers' generic class takes tokenizer.json as it is; BertTokenizer would swap the normalizer.
    _class_name = "PreTrainedTokenizerFast"

    pad_id = cached_property[int](lambda self: self.require("pad")[0])
    cls_id = cached_property[int](lambda self: self.require("cls")[0])
    sep_id = cached_property[int](lambda self: self.require("sep")[0])
    mask_id = cached_property[int](lambda self: self.require("mask")[0])

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        specials: Mapping[str, str],
        conventions: Conventions = Conventions(),
    ) -> None:
        """Modifies `backend`. `specials` maps any of the roles pad, unk, cls, sep and mask to a token."""
        self.conventions, self.separators = conventions, conventions.separators
        marked = {token.content for token in backend.get_added_tokens_decoder().values() if token.special}
        backend.add_special_tokens([token for token in specials.values() if token not in marked])
        backend.no_padding()
        backend.no_truncation()
        if isinstance(backend.model, tokenizers.models.BPE):
            backend.model.dropout = None
        vocab = backend.get_vocab()
        ids = {role: vocab[token] for role, token in specials.items()}
        if "cls" in ids and "sep" in ids:  # Any other tokenizer keeps the template that it came with.
            single = "$A sep" if conventions.omits_cls else "cls $A sep"
            backend.post_processor = TemplateProcessing(
                single=single,
                pair=f"{single} $B:1 sep:1" if self.separators == 1 else f"{single} sep $B sep",
                special_tokens=[{"id": r, "ids": [ids[r]], "tokens": [specials[r]]} for r in ("cls", "sep")],
            )
        self._backend, self._specials, self.roles = backend, dict(specials), ids
        self.vocab_size: int = max(vocab.values()) + 1
        self.unk_id: int | None = ids.get("unk")
        self.special_ids: frozenset[int] = frozenset(
            id_ for id_, token in backend.get_added_tokens_decoder().items() if token.special
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self._backend, self._specials, self.conventions)

    def __repr__(self) -> str:
        return f"Tokenizer({type(self._backend.model).__name__}, vocab_size={self.vocab_size})"

    def require(self, *roles: str) -> list[int]:
        """The ids of these special tokens. Raises InputError if the tokenizer lacks one."""
        if missing := [role for role in roles if role not in self.roles]:
            raise InputError(
                f"The tokenizer has no {' or '.join(BERT_SPECIALS[role] for role in missing)}, which this "
                "task needs. Add what is missing at the end of the vocabulary, or name the tokens to use "
                f"in a tokenizer_config.json beside it (`{missing[0]}_token`)."
            )
        return [self.roles[role] for role in roles]

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The ids that start a document and a sentence in a corpus.

        GPT-2 and T5 have no [CLS], so the id after their last one starts a document.
        """
        if self.roles.keys().isdisjoint({"cls", "mask"}):
            return self.vocab_size, self.sep_id
        return self.cls_id, self.sep_id

    @property
    def stored_size(self) -> int:
        """How many ids a corpus may hold."""
        return max(self.vocab_size, self.bounds[0] + 1)

    @property
    def input_start(self) -> tuple[int, ...]:
        """What an encoder reads before a text: [CLS], or nothing."""
        return () if self.conventions.omits_cls else (self.cls_id,)

    @property
    def prompt_start(self) -> tuple[int, ...]:
        """The token that GPT-2, T5 or Marian reads before any text, if its tokenizer adds one."""
        return self._ids_of(self.conventions.bos) if self.conventions.adds_bos else ()

    @property
    def is_byte_level(self) -> bool:
        return "ByteLevel" in repr(self._backend.pre_tokenizer)

    @property
    def keeps_whitespace(self) -> bool:
        """Whether line breaks and indentation survive, as they do in a byte-level tokenizer."""
        return "\n  " in self.decode(self.encode("a\n  b"))

    @cached_property
    def sentinel_ids(self) -> list[int]:
        """T5's tokens that each stand for a hidden span, in their order."""
        ids: list[int] = []
        while (id_ := self._backend.token_to_id(SENTINEL.format(len(ids)))) is not None:
            ids.append(id_)
        return ids

    def with_sentinels(self, count: int) -> "Tokenizer":
        backend = deepcopy(self._backend)
        names = (SENTINEL.format(n) for n in range(count))
        backend.add_special_tokens([special_token(name) for name in names])
        return self._changed(backend)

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
        if count == self.separators:
            return self
        return self._changed(deepcopy(self._backend), separators=count)

    def with_spec(self, spec: specs.Spec) -> "Tokenizer":
        backend = tokenizers.Tokenizer.from_str(json.dumps(spec))
        return self._changed(backend, listed=tuple(in_vocab(backend, *self.conventions.listed)))

    def with_prefix_space(self) -> "Tokenizer":
        """Encodes a text's first word as it does after a space, and so a lone word as `encode_words` does."""
        return self.with_spec(specs.with_leading_space(self.spec())) if self.is_byte_level else self

    @cached_property
    def for_prompts(self) -> "Tokenizer":
        """For a generative model's inputs, where `<|endoftext|>` or `</s>` is its id, as in transformers."""
        return self._changed(self._backend, roles_in_inputs=("cls", "sep", "pad", "unk"))

    @property
    def for_targets(self) -> "Tokenizer":
        """The tokenizer for an encoder-decoder's targets. Only Marian splits those differently."""
        return self

    def encode(self, text: str) -> list[int]:
        """Plain text: no special token is added, and `[SEP]` in the text is just five characters."""
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        return self._encode_plain(list(texts))

    def encode_inputs(self, texts: Iterable[str], most: int | None = None) -> list[list[int]]:
        """Like `encode_batch`, but an added special token, such as `[E1]`, is one id. `[SEP]` is still text.

        With `most`, returns at most that many ids for each text, and reads only the start of a long text.
        """
        texts = list(texts)
        if most is None:
            return self._encode_input(texts)
        enough = most + _PIECES_NEAR_A_CUT

        def extended(text: str, ids: list[int], length: int) -> list[int]:
            while len(ids) < enough and length < min(len(text), LONGEST_INPUT):
                (ids,) = self._encode_input([text[: (length := min(4 * length, LONGEST_INPUT))]])
            return ids[:most]

        starts = self._encode_input([text[: 8 * enough] for text in texts])
        return [extended(text, ids, 8 * enough) for text, ids in zip(texts, starts, strict=True)]

    def encode_spans(self, texts: Sequence[str]) -> list[tuple[list[int], list[Span]]]:
        """Each input's ids, and the characters that each piece came from."""
        return [(e.ids, e.offsets) for e in self._input.encode_batch(texts, add_special_tokens=False)]

    def split_words(self, texts: Sequence[str], *, by_piece: bool = False) -> list[list[Span]]:
        """The span of each word of each input. A punctuation mark counts as a word.

        In scripts without spaces a word is one piece, but for WordPiece a whole run, unless `by_piece`.
        """
        encoded = zip(texts, self._input.encode_batch(texts, add_special_tokens=False), strict=True)
        knows_words = not by_piece and isinstance(self._backend.model, tokenizers.models.WordPiece)
        return [word_spans(text, e.offsets, e.word_ids if knows_words else None) for text, e in encoded]

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """Each word's ids as after a space. A word that normalises to nothing is one unknown token."""
        space = " " if self.is_byte_level else ""
        encoded = self.encode_inputs(space + word for word in words)
        return [ids or [self.mask_id if self.unk_id is None else self.unk_id] for ids in encoded]

    def encode_masked(self, text: str) -> list[int]:
        """Like `encode_inputs`, but `[MASK]` and this tokenizer's mask token each stand for one piece."""
        first, *rest = re.split(rf"\s*(?:\[MASK\]|{re.escape(self.token(self.mask_id))})", text)
        (ids,) = self._encode_input([first])
        for part in rest:
            attached = re.split(r"\s", part, maxsplit=1)[0]  # As the full stop is in `a [MASK].`
            ids.append(self.mask_id)
            if attached:
                ids += _encode(self._mid_word, [attached])[0]
            ids += self._encode_input([part[len(attached) :]])[0]
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return self._backend.decode([int(id_) for id_ in ids], skip_special_tokens=False)

    def text(self, ids: Iterable[int]) -> str:
        """Generated ids as text, without start, end and padding tokens. Markers and `<unk>` stay visible."""
        text = self.decode(id_ for id_ in ids if id_ not in self._frame_ids)
        return self._before_markers.sub(" ", text) if self._before_markers else text

    def token(self, id: int) -> str:
        """The piece as the vocabulary spells it; empty for an id that has none."""
        return self._backend.id_to_token(int(id)) or ""

    def get_vocab(self) -> dict[str, int]:
        return self._backend.get_vocab()

    def normalize(self, text: str) -> str:
        return self._backend.normalizer.normalize_str(text) if self._backend.normalizer else text

    def pre_tokenize(self, text: str) -> list[str]:
        """The normalised words that are each looked up in the vocabulary."""
        text, splitter = self.normalize(text), self._backend.pre_tokenizer
        return [word for word, _ in splitter.pre_tokenize_str(text)] if splitter else [text]

    def save(
        self,
        folder: PathLike,
        *,
        max_length: int | None = None,
        type_ids: bool = True,
        template: str | None = None,
        trim_offsets: bool = False,
    ) -> None:
        """Writes the files from which `AutoTokenizer` gives the same ids.

        `template` is for a generative model: the special tokens around its input, as in `$A sep`. With
        `trim_offsets`, the offsets of a byte-level piece leave out its space.
        """
        path, backend, usage = as_path(folder), deepcopy(self._backend), self.conventions
        # transformers 4 overwrites this switch in tokenizer.json with the one in the config.
        adds_space = getattr(backend.pre_tokenizer, "add_prefix_space", None)
        optional = {
            "bos_token": usage.bos,
            "eos_token": usage.eos or (template and self._specials["sep"]),
            "add_bos_token": usage.adds_bos,
            "add_prefix_space": adds_space,
            "split_special_tokens": usage.splits_specials,
            "additional_special_tokens": usage.listed,
            "model_max_length": max_length,
        }
        config = {
            "tokenizer_class": self._class_name,
            "model_input_names": ["input_ids", *(["token_type_ids"] if type_ids else []), "attention_mask"],
            "clean_up_tokenization_spaces": False,
            **{f"{role}_token": token for role, token in self._specials.items()},
            **{key: value for key, value in optional.items() if value},
        }
        if usage.omits_cls:
            config |= {"eos_token": self._specials["sep"], "add_bos_token": False, "add_eos_token": True}
        if template:
            template = f"bos {template}" if usage.adds_bos and template.startswith("$A") else template
            tokens = self._specials | {"bos": usage.bos}
            roles = [role for role in template.split() if role != "$A"]
            self.require(*(role for role in roles if role != "bos"))
            named = [{"id": r, "ids": [*self._ids_of(tokens[r])], "tokens": [tokens[r]]} for r in roles]
            backend.post_processor = TemplateProcessing(single=template, special_tokens=named)
        if trim_offsets and self.is_byte_level:
            # With `add_prefix_space`, the first piece is not trimmed for a space that the text lacks.
            has_prefix = self.encode("a") == self.encode(" a")
            trimming = processors.ByteLevel(add_prefix_space=has_prefix, trim_offsets=True)
            backend.post_processor = processors.Sequence([trimming, backend.post_processor])
        write_json(path / "tokenizer_config.json", config | self._write_original_files(path))
        spelled = json.dumps(specs.with_template_spelled(json.loads(backend.to_str())))
        write_text(path / "tokenizer.json", tokenizers.Tokenizer.from_str(spelled).to_str())

    def spec(self) -> specs.Spec:
        return json.loads(self._backend.to_str())

    def _write_original_files(self, folder: Path) -> dict[str, Any]:
        """Writes vocab.txt, for tools that read no tokenizer.json. Returns the settings that those need."""
        if not isinstance(self._backend.model, tokenizers.models.WordPiece):
            return {}
        write_text(folder / "vocab.txt", "".join(f"{self.token(i)}\n" for i in range(self.vocab_size)))
        settings = {"do_lower_case": self.normalize("A") == "a", "strip_accents": self.normalize("é") == "e"}
        return settings | ({"tokenize_chinese_chars": False} if self.normalize("一") == "一" else {})

    def _ids_of(self, *tokens: str | None) -> tuple[int, ...]:
        ids = (self._backend.token_to_id(token) for token in tokens if token)
        return tuple(id_ for id_ in ids if id_ is not None)

    def _changed(self, backend: tokenizers.Tokenizer, **conventions: Any) -> "Tokenizer":
        return Tokenizer(backend, self._specials, replace(self.conventions, **conventions))

    @cached_property
    def _frame_ids(self) -> frozenset[int]:
        named, roles = self.conventions, self._specials
        tokens = named.bos or roles.get("cls"), named.eos or roles.get("sep"), roles.get("pad")
        return frozenset(self._ids_of(*tokens))

    @cached_property
    def _before_markers(self) -> re.Pattern[str] | None:
        """Matches before each marker that absorbs a preceding space, so that `text` can restore the space."""
        markers = [self.token(id_) for id_ in self._markers]
        spaced, joined = (self._encode_input([f"a{gap}{x}" for x in markers]) for gap in (" ", ""))
        absorbing = [
            re.escape(x) for x, one, other in zip(markers, spaced, joined, strict=True) if one == other
        ]
        return re.compile(rf"(?<=\S)(?={'|'.join(absorbing)})") if absorbing else None

    @cached_property
    def _encode_plain(self) -> Encode:
        encode = partial(_encode, self._plain)
        return WordCache(encode) if words_are_independent(self.spec()) else encode

    @cached_property
    def _plain(self) -> tokenizers.Tokenizer:
        return build_backend(specs.with_specials_hidden(self.spec()))

    @cached_property
    def _markers(self) -> frozenset[int]:
        """The ids of the special tokens that an input may spell out, such as `[E1]`."""
        reserved = {id_ for role, id_ in self.roles.items() if role not in self.conventions.roles_in_inputs}
        return self.special_ids - reserved

    @cached_property
    def _encode_input(self) -> Encode:
        return self._encode_plain if self._input is self._plain else partial(_encode, self._input)

    @cached_property
    def _input(self) -> tokenizers.Tokenizer:
        if self.conventions.splits_specials or not (self._markers or self.conventions.listed):
            return self._plain
        backend = build_backend(specs.with_specials_hidden(self.spec(), self._markers))
        backend.add_special_tokens(list(self.conventions.listed))
        return backend

    @cached_property
    def _mid_word(self) -> tokenizers.Tokenizer:
        return build_backend(specs.without_leading_space(json.loads(self._input.to_str())))


def build_backend(spec: specs.Spec) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(json.dumps(spec | {"post_processor": None}))


def in_vocab(backend: tokenizers.Tokenizer, *tokens: str | None) -> list[str]:
    """Those of the tokens that have an id."""
    return [token for token in tokens if token and backend.token_to_id(token) is not None]


def special_token(content: str) -> tokenizers.AddedToken:
    """A token that absorbs the space before it, which would otherwise become a lone ▁."""
    return tokenizers.AddedToken(content, lstrip=True, special=True, normalized=False)


def _encode(backend: tokenizers.Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    try:
        if len(texts) <= _FEW_TEXTS and sum(map(len, texts)) <= _FEW_CHARACTERS:
            return [backend.encode(text, add_special_tokens=False).ids for text in texts]
        return [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]
    except (TypeError, UnicodeError) as error:
        if not all(isinstance(text, str) for text in texts):
            raise
        raise InputError("The text holds bytes that are not valid Unicode. Give it as UTF-8.") from error
