"""The files that an export has in every format: its tokenizer, its model card and its metadata."""

from typing import Any

from pydantic import BaseModel

from bert_jax.errors import BertJaxError
from bert_jax.interop.kinds import export_kind
from bert_jax.interop.model_card import model_card
from bert_jax.interop.privacy import public_history
from bert_jax.interop.usage import Usage
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path, write_json, write_text
from bert_jax.storage.locate import CARD_FILE, METADATA_FILE
from bert_jax.tokenization import Tokenizer, load_tokenizer

FORMAT_VERSION = 1


def write_common_files(
    model: Pretrained, folder: Path, architecture: str, usage: Usage, more_metadata: dict[str, Any]
) -> None:
    history = public_history(model.history)
    metadata = {
        "format_version": FORMAT_VERSION,
        "tokenizer_fingerprint": _write_tokenizer(model, folder).fingerprint,
        "heads": model.heads,
        "pairs": model.pairs,
        "head": model.head,
        "embedder": model.embedder,
        "history": history,
    }
    as_json = {
        key: x.model_dump(mode="json") if isinstance(x, BaseModel) else x
        for key, x in (metadata | more_metadata).items()
    }
    write_json(folder / METADATA_FILE, as_json)
    write_text(folder / CARD_FILE, model_card(model, history, architecture, usage))


def _write_tokenizer(model: Pretrained, folder: Path) -> Tokenizer:
    """Returns the tokenizer as it was written, once that has read back the same."""
    config, kind = model.config, export_kind(model)
    tokenizer = kind.tokenizer
    tokenizer.save(
        folder, max_length=config.max_positions, type_ids=config.type_vocab_size > 1, **kind.tokenizer_options
    )
    written = load_tokenizer(folder).with_separators(tokenizer.separators)
    if (written.fingerprint, written.conventions) != (tokenizer.fingerprint, tokenizer.conventions):
        raise BertJaxError("The tokenizer reads back differently, so nothing was exported.")
    return tokenizer
