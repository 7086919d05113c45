"""`generate`: the text that a decoder or an encoder-decoder writes for each input."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import ValidationError

from bert_jax.arrays.hashing import fold
from bert_jax.config import Config
from bert_jax.config.generation import Generation
from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.data.framing import Framing
from bert_jax.data.labelled.examples import Chunks, Example
from bert_jax.data.labelled.reading import Data
from bert_jax.data.readers import memory
from bert_jax.data.readers.context import IN_MEMORY
from bert_jax.data.shuffle import key_of
from bert_jax.errors import InputError
from bert_jax.inference.generator import Prompt
from bert_jax.inference.screening import Screen, has_no_text, marks
from bert_jax.inference.session import run_over, settings_for
from bert_jax.interop.loading import load_to_run
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import PathLike
from bert_jax.tasks.finetuning import spec_of, untuned_head
from bert_jax.tasks.written_text import written_text

log = logging.getLogger(__name__)


def generate(
    model: Pretrained | PathLike,
    data: Data,
    *,
    max_new_tokens: int | None = None,
    beams: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    overrides: Overrides = (),
) -> Iterator[dict[str, Any]]:
    """For each input, in order and as they are made: `row`, any `id`, `text`, and whether it `finished`.

    `data` is a path, a table or a list of texts. What is not given is as the model declares, or else greedy.
    With a `temperature` above 0 tokens are sampled, by `seed` and the input's row alone.
    """
    model, overrides = load_to_run(model), parse_overrides(overrides)
    if not model.config.generates:
        raise InputError(
            f"{model.name} is an encoder, and cannot write text. Use `predict`, `fill-mask` or `embed`, or "
            "give a model such as GPT-2, T5 or BART."
        )
    config = settings_for(model, overrides, "generate")
    if not 0 <= seed < 2**32:
        raise InputError(f"--seed is {seed}, but it should be from 0 to {2**32 - 1}.")
    asked = {"max_new_tokens": max_new_tokens, "beams": config.task.beams if beams is None else beams}
    asked |= {"temperature": temperature, "top_k": top_k, "top_p": top_p}  # type: ignore[dict-item]
    rules = _rules(model, {key: value for key, value in asked.items() if value is not None})
    if (may_cut := "data.seq_len" in overrides) and model.config.causal:
        raise InputError(
            "data.seq_len has no effect on a decoder, which reads its whole prompt. Leave it out."
        )
    _, data = memory.paths_in(data, strings_are_paths=False)
    reader = spec_of(untuned_head(model)).reader(config, False, model.head.columns if model.head else ())
    prompts = _Prompts(model, config, rules, seed, may_cut)
    examples = Screen(model, config, "inputs").ahead(reader, data, prompts.refuse_long)
    return _texts(model, rules, run_over(model, rules, config, examples, lambda some, *_: prompts(some)))


def _rules(model: Pretrained, asked: dict[str, Any]) -> Generation:
    """To ask for beams or for sampling turns off the other, if only the model declared it."""
    other = {"beams": 1} if asked.get("temperature") else {"temperature": 0} if "beams" in asked else {}
    length = {"max_length": None} if "max_new_tokens" in asked else {}
    try:
        rules = Generation.model_validate(model.generation.model_dump() | other | length | asked)
    except ValidationError as error:
        problem = error.errors()[0]
        flag, wanted = str(problem["loc"][0]).replace("_", "-"), problem["msg"].removeprefix("Input ")
        raise InputError(f"--{flag} is {problem['input']}, but it {wanted}.") from error
    if rules.temperature and rules.beams > 1:
        raise InputError("Beam search does not sample. Give --beams 1, or --temperature 0.")
    if not rules.temperature and asked.keys() & {"top_k", "top_p"}:
        raise InputError("--top-k and --top-p are for sampling. Give a --temperature above 0 too.")
    if asked.get("max_new_tokens", 0) > (limit := model.config.length_limit):
        raise InputError(f"{model.name} writes {limit:,} tokens at most. Lower --max-new-tokens.")
    return rules


@dataclass(frozen=True)
class _Prompts:
    model: Pretrained
    config: Config
    rules: Generation
    seed: int
    may_cut: bool

    @property
    def limit(self) -> int:
        if self.rules.max_length:  # It counts the prompt, and must leave room for one new token.
            return min(self.rules.max_length - 1, self.model.config.length_limit)
        return self.config.data.seq_len if self.may_cut else self.model.config.length_limit

    def __call__(self, examples: Sequence[Example]) -> list[Chunks]:
        """An example that is blank or too long has no prompt."""
        keys = fold(key_of(self.seed), np.array([x.row for x in examples], np.uint32))
        return [
            []
            if _is_left_blank(self.model, example) or (is_cut and not self.may_cut)
            else [Prompt(np.array(ids, np.int32), len(ids), truncated=is_cut, key=int(key))]
            for example, (ids, is_cut), key in zip(examples, self._framed(examples), keys, strict=True)
        ]

    def refuse_long(self, examples: Sequence[Example]) -> None:
        for example, (_, is_cut) in zip(examples, self._framed(examples), strict=True):
            if is_cut and not self.may_cut:
                raise InputError(
                    f"{example.location} is longer than the {self.limit:,} tokens that {self.model.name} "
                    f"takes. Shorten it{self._other_way()}."
                )

    def _other_way(self) -> str:
        if self.rules.max_length:
            return (
                f", or give --max-new-tokens in place of the model's max_length of {self.rules.max_length:,}"
            )
        usual = self.model.config.max_positions
        return "" if self.model.config.causal else f", or cut every input with --set data.seq_len={usual}"

    def _framed(self, examples: Sequence[Example]) -> Iterator[tuple[list[int], bool]]:
        """Each example's ids with their special tokens, and whether they were cut to the limit."""
        model, head, tokenizer = self.model, self.model.head, self.model.tokenizer.for_prompts
        framing = Framing.of(model.config, tokenizer)
        frame = framing.prompt if model.config.causal else framing.whole
        prefix = self.config.task.prefix
        prefix = prefix if prefix is not None else head.prefix if head else ""
        texts = [prefix + (x.parts[0].strip() if head else x.parts[0]) for x in examples]
        mask = tokenizer.roles.get("mask")
        fills = model.config.decoder_layers and not head and mask and mask < (model.config.vocab_size or 0)
        room = self.limit + 1 - len(frame([0]))
        for text, ids in zip(texts, tokenizer.encode_inputs(texts, room + 1), strict=True):
            if fills and len(ids) <= room and tokenizer.token(tokenizer.mask_id) in text:
                ids = tokenizer.encode_masked(text)
            yield frame(ids[:room]), len(ids) > room


def _is_left_blank(model: Pretrained, example: Example) -> bool:
    """In Python, an empty string asks a decoder for a text from nothing. In a file it is a blank line."""
    is_request = model.config.causal and example.parts == ("",) and example.file in IN_MEMORY
    return has_no_text(example) and not is_request


def _texts(
    model: Pretrained, rules: Generation, results: Iterator[tuple[Example, Chunks, list[np.ndarray]]]
) -> Iterator[dict[str, Any]]:
    crowded, is_decoder = 0, model.config.causal
    for example, prompts, outputs in results:
        place = {"row": example.row} | ({} if example.id is None else {"id": example.id})
        if prompts:
            (prompt,), (ids,) = prompts, outputs
            written = written_text(model.tokenizer, rules, ids, prompt.ids if is_decoder else ())
            is_short = len(ids) < min(rules.max_new_tokens, model.config.length_limit)
            crowded += is_decoder and is_short and not (written.finished or rules.max_length)
            yield place | written._asdict() | marks(example)
        elif has_no_text(example):
            yield place | {"text": "", "finished": True} | marks(example)
        else:  # Only an iterator's later inputs get here, since they cannot be checked before the work.
            log.warning(f"{example.location} is longer than {model.name} takes, so it has no text.")
            yield place | {"text": "", "finished": False, "too_long": True}
    if crowded:
        limit = model.config.length_limit
        log.warning(
            f"{crowded:,} text(s) stopped early, where they and their prompts filled {limit:,} positions."
        )
