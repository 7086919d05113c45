"""Which trained model to continue: the best whose tokenizer suits the text, and that there is time for."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from bert_jax.advice.hardware import Hardware
from bert_jax.advice.recipe import Recipe
from bert_jax.advice.survey import Survey
from bert_jax.errors import BertJaxError
from bert_jax.progress import quietly
from bert_jax.runs.model_folders import read_model_config
from bert_jax.runs.resolve import ModelFacts
from bert_jax.tokenization import Tokenizer, load_tokenizer
from bert_jax.tokenization.unknown import MUCH, UnknownText


class Candidate(NamedTuple):
    name: str
    is_english: bool = False


RELEASED = (  # The better first.
    Candidate("answerdotai/ModernBERT-base", is_english=True),
    Candidate("google-bert/bert-base-multilingual-cased"),
    Candidate("google/bert_uncased_L-2_H-128_A-2", is_english=True),
)
_MOST_UNKNOWN = 0.05  # Curly quotes and dashes alone cost multilingual BERT a few percent.
# An English tokenizer cuts other languages finer than this. In bytes, the other limit holds for any script.
_LEAST_ENGLISH_CHARACTERS, _LEAST_BYTES = 3.7, 2.8
_ENOUGH_TO_ADAPT = 100_000_000  # Training tokens that suffice even if they are less than one pass.
_PASSAGES_MEASURED = 200


def continued(
    text: Survey, hardware: Hardware, hours: float, given: Sequence[str]
) -> tuple[Recipe | None, bool, list[str]]:
    """The recipe if any, whether its model is for English, and the reasons. `given` replaces RELEASED."""
    reasons, unreachable = [], []
    for name, is_english in [Candidate(name) for name in given] or RELEASED:
        try:
            with quietly():
                facts, tokenizer = ModelFacts(*read_model_config(name)), load_tokenizer(name)
        except BertJaxError:
            if given:
                raise
            unreachable.append(name)
            continue
        suits, fit = _fit(tokenizer, text, is_english)
        if not suits:
            reasons.append(f"The tokenizer of {name} does not suit this text: {fit}.")
            continue
        assert facts.start is not None
        settings = {"init": name} | ({"data.seq_len": n} if (n := facts.start.max_positions) < 128 else {})
        recipe = Recipe("continued", text.tokens(tokenizer), settings, facts).fitted(hardware, hours)
        if recipe.tokens >= min(recipe.corpus_tokens, _ENOUGH_TO_ADAPT):
            return recipe, is_english, [*reasons, f"The tokenizer of {name} suits this text: {fit}."]
        reasons.append(
            f"The tokenizer of {name} suits this text ({fit}), but the time allows that model only "
            f"{recipe.passes:.2g} passes. Fine-tuned as it is, it may still beat a smaller model, so put it "
            "in `bert-jax compare`."
        )
    if unreachable:
        reasons.append(
            f"The Hugging Face Hub did not give {', '.join(unreachable)}, so the command does without. "
            "Continuing a model that knows the language usually beats starting anew on under a billion "
            "tokens: if you have one, ask again with --init."
        )
    return None, False, reasons


def _fit(tokenizer: Tokenizer, text: Survey, is_english: bool) -> tuple[bool, str]:
    """Whether the tokenizer suits the text, and the evidence in words."""
    if text.prepared and text.prepared[0].manifest.tokenizer_fingerprint != tokenizer.fingerprint:
        return False, "the corpus was prepared with another; give its text as --data to choose freely"
    passages = [" ".join(passage.split()) for passage in text.passages[:_PASSAGES_MEASURED]]
    ids = [id_ for passage in tokenizer.encode_batch(passages) for id_ in passage]
    joined, count = "".join(passages), max(len(ids), 1)
    unknown, characters = sum(id_ == tokenizer.unk_id for id_ in ids) / count, len(joined) / count
    if is_english:
        is_coarse = characters >= _LEAST_ENGLISH_CHARACTERS
    else:
        is_coarse = len(joined.encode()) / count >= _LEAST_BYTES
    fit = f"{characters:.1f} characters a token, and {unknown:.1%} of the tokens unknown"
    # One unknown token can stand for a whole sentence of a script that has no spaces.
    lost = statistics.fmean(UnknownText(tokenizer, "", "").add([[x] for x in passages], passages))
    if lost > MUCH:
        return False, f"{fit}, which hide {lost:.0%} of the text"
    return is_coarse and unknown <= _MOST_UNKNOWN, fit
