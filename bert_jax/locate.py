"""Resolves what users type for a model or a tokenizer: a file, a folder, a gs:// address or a Hub name."""

import os
import re

from bert_jax.errors import InputError
from bert_jax.files import Path, PathLike, as_path

_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*(/[\w.-]+)?")
_FILE_ENDINGS = (".txt", ".json", ".model", ".safetensors")
TOKENIZER_FILES = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "spiece.model",
)
WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "model-*.safetensors")


def locate(source: PathLike, *, weights: bool = False) -> Path:
    """The file or folder that `source` names. A Hub model is downloaded, with its weights if asked."""
    path = as_path(source)
    if path.exists():
        return path
    name = os.fspath(source)
    if not _HUB_NAME.fullmatch(name) or name.endswith(_FILE_ENDINGS) or _is_in_local_folder(name):
        raise InputError(f"{name} does not exist. Give a run folder, an exported folder or a Hub name.")
    return _download(name, TOKENIZER_FILES + (WEIGHT_FILES if weights else ()))


def _is_in_local_folder(name: str) -> bool:
    """`runs/typo` beside a real `runs` folder is a slip, and should not be sent to the Hub."""
    return "/" in name and as_path(name).parent.is_dir()


def _download(name: str, patterns: tuple[str, ...]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return as_path(snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:  # The Hub client raises its own, httpx's and the system's errors.
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(
            f"{name} is not a folder here, and the Hugging Face Hub did not give it: {reason} "
            "Check the name and the connection, or download the model and pass its folder."
        ) from error
