"""Settings for reading text and for training a tokenizer."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from bert_jax.config.base import Positive, Section, Share

DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ","}
NO_DELIMITER = "\x1f"  # No text has it, so each line is one cell.
_DELIMITER_NAMES = DELIMITERS | {"\\t": "\t", "pipe": "|", "none": NO_DELIMITER}


class TextConfig(Section):
    """How files are read, and how they become a corpus. A setting that is None is detected from the file."""

    layout: Literal["auto", "blank-lines", "lines", "files"] = "auto"
    field: str | None = None
    encoding: str | None = None
    header: bool | Positive | None = None  # Whether a table has a header, or the header's line number.
    delimiter: str | None = None
    quoting: bool | None = None
    decimal: Literal["point", "comma"] | None = None
    sheet: str | None = None
    skip_bad_records: bool = False
    allow_unknown: bool = False  # Whether to go on with text that the tokenizer loses.
    keep_whitespace: bool | None = None  # By default, only for a decoder.
    deduplicate: bool = False
    heldout_share: Share = 0.02

    @field_validator("delimiter")
    @classmethod
    def _as_character(cls, given: str | None) -> str | None:
        character = given and _DELIMITER_NAMES.get(given.lower(), given)
        if character is not None and (len(character) != 1 or character in '"\r\n'):
            raise ValueError(
                f"text.delimiter is {given!r}. Give {', '.join(DELIMITERS)}, none or one character"
            )
        return character


class TokenizerConfig(Section):
    """The tokenizer to load (`source`), or how to train one."""

    source: str | None = None
    kind: Literal["wordpiece", "sentencepiece", "bpe"] = "wordpiece"
    vocab_size: Annotated[int, Field(gt=0, le=2**24)] = 30_522  # The trainer allocates memory by this.
    lowercase: bool = False
    strip_accents: bool = False
    sentinels: Annotated[int, Field(gt=0, le=10_000)] | None = None  # T5's <extra_id_N>, added at the end.
