"""`change_vocabulary`: a trained model with more words or fewer, or with another tokenizer."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bert_jax.config import Config, load_config
from bert_jax.config.loading import Overrides, parse_overrides, refuse_others
from bert_jax.data.preparation.fitting import trimmed_to
from bert_jax.data.readers import Data, data_paths, read_lines
from bert_jax.errors import InputError
from bert_jax.interop.export import export
from bert_jax.interop.loading import read_model
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import PathLike, as_path
from bert_jax.storage.ownership import check_not_input
from bert_jax.tasks.kinds import require_encoder
from bert_jax.tokenization import load_tokenizer
from bert_jax.tokenization.pieces import spell_in, with_words
from bert_jax.transforms.vocabulary import with_tokenizer


def change_vocabulary(
    model: Pretrained | PathLike,
    out: PathLike,
    *,
    add: PathLike | Sequence[str] | None = None,
    tokenizer: PathLike | None = None,
    trim: Data | None = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Exports the model with the words in `add` (a list, or a file of one a line), or with `tokenizer`.

    With `trim`, which is text, it drops the pieces which that does not need. `overrides` sets `text.*`.
    A piece that the model knows keeps its row, and a new one starts as the mean of its old pieces. Returns
    `out`, `vocab_size`, and how many rows are `kept`, `averaged`, and `unknown` to the old tokenizer.
    """
    if sum(given is not None for given in (add, tokenizer, trim)) != 1:
        raise InputError(
            "Give either --add, with words for the model's tokenizer, or a new --tokenizer, or --trim."
        )
    settings = load_config(Config(), overrides)
    refuse_others(parse_overrides(overrides), ("text.",), "vocabulary")
    check_not_input(as_path(out), [x for x in (model, tokenizer) if isinstance(x, str | os.PathLike)])
    model = read_model(model)
    require_encoder(model, "vocabulary")
    old = model.tokenizer
    if trim is not None:
        with data_paths(trim) as paths:
            new, model = trimmed_to(old, paths, settings.text), replace(model, is_trimmed=True)
    else:
        new = load_tokenizer(tokenizer) if tokenizer is not None else with_words(old, _words(add or ()))
    spellings = spell_in(old, new)
    changed = with_tokenizer(model, new, spellings)
    known = [ids for id_, ids in enumerate(spellings) if old.unk_id not in ids or id_ == new.unk_id]
    kept = sum(len(ids) == 1 for ids in known)
    counts = {"kept": kept, "averaged": len(known) - kept, "unknown": new.vocab_size - len(known)}
    return {"out": str(export(changed, out)), "vocab_size": new.vocab_size} | counts


def _words(add: PathLike | Sequence[str]) -> list[str]:
    lines = read_lines(os.fspath(add), None) if isinstance(add, str | os.PathLike) else add
    if not (words := [line.strip() for line in lines if line.strip()]):
        raise InputError("There are no words to add. Give a file with one on each line.")
    return words
