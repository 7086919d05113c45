"""How a model generates text, as it declares and as the flags of `generate` change it."""

from typing import Annotated, Literal

from pydantic import Field

from bert_jax.config.base import Positive, PositiveFloat, Section

MOST_BEAMS = 64
Count = Annotated[int, Field(ge=0)]


class Generation(Section):
    """The defaults are greedy decoding."""

    max_new_tokens: Positive = 128
    max_length: Positive | None = None  # Of a decoder's prompt and its new tokens together.
    min_new_tokens: Count = 0
    beams: Annotated[int, Field(gt=0, le=MOST_BEAMS)] = 1
    length_penalty: float = 1.0  # A finished beam's log-probability is divided by its length to this power.
    early_stopping: bool | Literal["never"] = False  # Whether a search ends once `beams` have finished.
    temperature: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0  # Above 0, tokens are sampled.
    top_k: Count = 0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    repetition_penalty: PositiveFloat = 1.0
    no_repeat_ngram: Count = 0
    banned_tokens: tuple[Count, ...] = ()
    renormalize: bool = False  # Whether the probability that the rules take away goes to the other tokens.
    first_token: Count | None = None  # Forced.
    last_token: Count | None = None  # Forced, once `max_new_tokens` are reached.
    end_token: Count | None = None  # If it is not the tokenizer's.
    unsupported: tuple[str, ...] = ()  # What a published model declares beyond these.
    declared: str = ""  # If it does, all its rules as JSON, so that an export can pass them on.

    def end_token_or(self, usual: int) -> int:
        return usual if self.end_token is None else self.end_token
