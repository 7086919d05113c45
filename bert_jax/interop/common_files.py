"""The files that an export has in every format: its tokenizer, its model card and its metadata."""

from bert_jax.errors import BertJaxError
from bert_jax.interop.model_card import model_card
from bert_jax.interop.privacy import public_history
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path, write_json, write_text
from bert_jax.storage.locate import CARD_FILE, METADATA_FILE
from bert_jax.tasks.finetuning import spec_of
from bert_jax.tokenization import Tokenizer, load_tokenizer

FORMAT_VERSION = 1


def write_common_files(
    model: Pretrained, folder: Path, library: str, architecture: str, usage: str, example: str = ""
) -> None:
    history = public_history(model.history)
    tokenizer = _write_tokenizer(model, folder)
    metadata = {
        "format_version": FORMAT_VERSION,
        "tokenizer_fingerprint": tokenizer.fingerprint,
        "heads": model.heads,
        "pairs": model.pairs,
        "head": model.head and model.head.model_dump(mode="json"),
        "embedder": model.embedder and model.embedder.model_dump(mode="json"),
        "history": history,
    }
    write_json(folder / METADATA_FILE, metadata)
    write_text(folder / CARD_FILE, model_card(model, history, library, architecture, usage, example))


def _write_tokenizer(model: Pretrained, folder: Path) -> Tokenizer:
    """Returns the tokenizer as it was written, once that has read back the same."""
    config, tokenizer = model.config, model.tokenizer
    kind = spec_of(model.head).head_kind if model.head and not config.generates else None
    if kind == "token":  # A tagger is trained on each word as it is after a space.
        tokenizer = tokenizer.with_prefix_space()
    template = " ".join([*["cls"] * config.start_token, "$A", *["sep"] * (not config.causal)])
    is_like_roberta = tokenizer.separators == 2 or bool(config.decoder_layers)
    tokenizer.save(
        folder,
        max_length=config.max_positions,
        type_ids=config.type_vocab_size > 1,
        template=template if config.generates else None,
        trim_offsets=kind in ("token", "span") or is_like_roberta,
    )
    written = load_tokenizer(folder).with_separators(tokenizer.separators)
    if (written.fingerprint, written.conventions) != (tokenizer.fingerprint, tokenizer.conventions):
        raise BertJaxError("The tokenizer reads back differently, so nothing was exported.")
    return tokenizer
