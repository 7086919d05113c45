"""Generates a text for each input, with a decoder or an encoder-decoder."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from bert_jax.arrays.hashing import fold
from bert_jax.config.generation import Generation
from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.data.framing import Framing
from bert_jax.data.labelled.examples import Chunks, Example
from bert_jax.data.readers import Data
from bert_jax.data.readers.context import IN_MEMORY
from bert_jax.data.readers.memory import paths_in
from bert_jax.data.shuffle import key_of
from bert_jax.engines.prompts import Prompt, generated_text
from bert_jax.errors import InputError
from bert_jax.inference.loaded import LoadedModel, Results, run_over
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.screening import BYTE_LEVEL_DECODER, BYTE_LEVEL_SEQ2SEQ, Screen, has_no_text, marks
from bert_jax.tasks.task import task_named, untuned_head

log = logging.getLogger(__name__)


class Generator:
    def __init__(
        self, model: LoadedModel, overrides: Overrides, asked: dict[str, Any], seed: int = 0
    ) -> None:
        """`asked` has the rules that take the place of those that the model declares."""
        overrides = parse_overrides(overrides)
        self.model, self.config, self.seed = model, model.settings(overrides, "generate"), seed
        if not 0 <= seed < 2**32:
            raise InputError(f"--seed is {seed}, but it should be from 0 to {2**32 - 1}.")
        beams = {"beams": self.config.task.beams} if self.config.task.beams else {}
        self.rules, self.may_cut = _rules(model, beams | asked), "data.seq_len" in overrides
        if self.may_cut and model.config.causal:
            raise InputError(
                "data.seq_len has no effect on a decoder, which reads its whole prompt. Leave it out."
            )

    def __call__(self, data: Data) -> Iterator[dict[str, Any]]:
        model, data = self.model, paths_in(data, strings_are_paths=False)[1]
        reader_class = task_named(untuned_head(model).task).data.reader
        reader = reader_class(self.config, trained_on=model.head.columns if model.head else ())
        wider_model = BYTE_LEVEL_DECODER if model.config.causal else BYTE_LEVEL_SEQ2SEQ
        examples = Screen(model, self.config, "inputs", wider_model).ahead(reader, data, self._refuse_long)
        run = model.backend.texts(self.rules, self.config.speed)
        return _texts(model, self.rules, run_over(run, examples, self._prompts, self.config.data.seq_len, 1))

    @property
    def limit(self) -> int:
        if self.rules.max_length:  # It counts the prompt, and must leave room for one new token.
            return min(self.rules.max_length - 1, self.model.config.length_limit)
        return self.config.data.seq_len if self.may_cut else self.model.config.length_limit

    def _prompts(self, examples: Sequence[Example]) -> list[Chunks]:
        """An example that is blank or too long has no prompt."""
        keys = fold(key_of(self.seed), np.array([x.row for x in examples], np.uint32))
        return [
            []
            if _is_left_blank(self.model, example) or (is_cut and not self.may_cut)
            else [Prompt(np.array(ids, np.int32), len(ids), truncated=is_cut, key=int(key))]
            for example, (ids, is_cut), key in zip(examples, self._framed(examples), keys, strict=True)
        ]

    def _refuse_long(self, examples: Sequence[Example]) -> None:
        for example, (_, is_cut) in zip(examples, self._framed(examples), strict=True):
            if is_cut and not self.may_cut:
                raise InputError(
                    f"{example.location} is longer than the {self.limit:,} tokens that {self.model.name} "
                    f"takes. Shorten it{self._other_way()}."
                )

    def _other_way(self) -> str:
        if longest := self.rules.max_length:
            return f", or give --max-new-tokens in place of the model's max_length of {longest:,}"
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


def _rules(model: Pretrained, asked: dict[str, Any]) -> Generation:
    """Asking for beams turns off any sampling that the model declares, and the other way round."""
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
        raise InputError(f"{model.name} generates {limit:,} tokens at most. Lower --max-new-tokens.")
    return rules


def _is_left_blank(model: Pretrained, example: Example) -> bool:
    """In Python, an empty string asks a decoder for a text from nothing. In a file it is a blank line."""
    is_request = model.config.causal and example.parts == ("",) and example.file in IN_MEMORY
    return has_no_text(example) and not is_request


def _texts(model: Pretrained, rules: Generation, results: Results) -> Iterator[dict[str, Any]]:
    crowded, is_decoder = 0, model.config.causal
    for example, prompts, outputs in results:
        place = {"row": example.row} | ({} if example.id is None else {"id": example.id})
        if prompts:
            (prompt,), (ids,) = prompts, outputs
            generated = generated_text(model.tokenizer, rules, ids, prompt.ids if is_decoder else ())
            is_short = len(ids) < min(rules.max_new_tokens, model.config.length_limit)
            crowded += is_decoder and is_short and not (generated.finished or rules.max_length)
            yield place | generated._asdict() | marks(example)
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
