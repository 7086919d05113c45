"""Resolves what users type for a model or a tokenizer: a file, a folder, a gs:// address or a Hub name."""

import os
import pathlib
import re
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatch

from bert_jax.errors import InputError
from bert_jax.storage.files import Path, PathLike, as_path, read_json
from bert_jax.storage.hub_download import Snapshot, download, split_revision

_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*(/[\w.-]+)?(@\w[\w.-]*(/\w[\w.-]*)*)?")
_FILE_ENDINGS = (".txt", ".json", ".model", ".spm", ".safetensors")
_TOKENIZER_FILES = (
    *("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt"),
    *("spiece.model", "spm.model", "tokenizer.model", "sentencepiece.model", "sentencepiece.bpe.model"),
    *("source.spm", "target.spm", "target_vocab.json"),  # Marian's.
)
_MODULES_FILE = "modules.json"  # Of sentence-transformers. It names the folders of pooling and dense layers.
_MODULE_FILES = (_MODULES_FILE, "sentence_*_config.json", "config_sentence_transformers.json")
# As in transformers, the first of these that a folder has holds its weights or names their shards.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# An ONNX export has its graph under both names. Releases up to 0.2.0 wrote only the second.
ONNX_FILES = ONNX_FILE, TOP_ONNX_FILE = "onnx/model.onnx", "model.onnx"
CARD_FILE, NEW_CARD_FILE = "README.md", "README.new.md"  # The second is written beside an edited card.
GENERATION_FILE = "generation_config.json"
METADATA_FILE = "bert_jax.json"  # An export keeps here what other libraries' files have no place for.
SETTINGS_FILES = (*_TOKENIZER_FILES, *_MODULE_FILES, GENERATION_FILE, METADATA_FILE)  # Some have wildcards.


def locate(
    source: PathLike, *, weights: bool = False, check: Callable[[Path, str], object] | None = None
) -> Path:
    """The file or folder that `source` names. A Hub model is downloaded, with its weights if asked.

    `check` gets a Hub model's folder and name before its weights are downloaded, and may refuse it.
    """
    path = as_path(source)
    if path.exists():
        return path
    name = os.fspath(source)
    if not _may_be_on_hub(name):
        raise InputError(f"{name} does not exist. Give a run folder, an exported folder or a Hub name.")

    def fetch(snapshot: Snapshot) -> None:
        snapshot.fetch(file for file in _TOKENIZER_FILES if file in snapshot.files)
        if weights:
            if check and not _onnx_file(snapshot.files):
                check(snapshot.folder, name)
            snapshot.fetch(_needed(snapshot.folder, snapshot.files))

    return download(name, fetch, _has_weights if weights else lambda folder: True)


def _may_be_on_hub(name: str) -> bool:
    """Whether a name that is no local path may be asked of the Hub, as `NAME` or `NAME@REVISION`."""
    repository, _ = split_revision(name)
    # `runs/typo` beside a real `runs` folder is a slip, and should not be sent to the Hub.
    is_in_local_folder = "/" in repository and as_path(repository).parent.is_dir()
    is_local = repository.endswith(_FILE_ENDINGS) or is_in_local_folder
    return bool(_HUB_NAME.fullmatch(name)) and not is_local and not as_path(repository).exists()


def weight_files(folder: Path) -> list[Path]:
    """The file that holds a folder's weights, or the shards that its index names. Empty if it has neither."""
    entry = next((name for name in WEIGHT_FILES if (folder / name).exists()), None)
    return [folder / name for name in _shards(folder, entry)] if entry else []


def model_files(folder: Path) -> list[str]:
    """The files of a local folder that loading it reads, by their paths inside it."""
    files = (file for file in pathlib.Path(folder).rglob("*") if file.is_file())
    return sorted(_needed(folder, [file.relative_to(folder).as_posix() for file in files]))


def _needed(folder: Path, available: Collection[str]) -> Iterator[str]:
    """The files that loading reads. An index comes before it is read, so the caller can download it first.

    The model's weights come last, so a download that has them has everything else too.
    """
    patterns = (*SETTINGS_FILES, CARD_FILE)
    yield from (name for name in available if "/" not in name and any(fnmatch(name, x) for x in patterns))
    for prefix in (*reversed(_module_prefixes(folder)), ""):
        weights = [prefix + name for name in WEIGHT_FILES]
        if prefix:
            inside = (name for name in available if name.startswith(prefix) and name not in weights)
            yield from (name for name in inside if name.endswith((".json", ".txt", ".model", ".spm")))
        if entry := next((name for name in weights if name in available), None):
            yield entry
            shards = (prefix + name for name in _shards(folder / prefix, entry.removeprefix(prefix)))
            yield from (name for name in shards if name != entry and name in available)
        elif not prefix and (graph := _onnx_file(available)):
            yield graph


def _onnx_file(available: Collection[str]) -> str | None:
    """The graph among a folder's files, if they are an ONNX export of ours. No other can be run here."""
    if METADATA_FILE not in available or any(name in available for name in WEIGHT_FILES):
        return None
    return next((name for name in ONNX_FILES if name in available), None)


def is_onnx_export(folder: Path) -> bool:
    """Whether it has our metadata and a graph, but no weights."""
    return bool(_onnx_file([x for x in (METADATA_FILE, *WEIGHT_FILES, *ONNX_FILES) if (folder / x).exists()]))


def _has_weights(folder: Path) -> bool:
    # Early sentence-transformers models keep their encoder in a subfolder, such as 0_Transformer.
    files = [file for place in (folder, *folder.glob("0_*")) for file in weight_files(place)]
    return all(file.exists() for file in files) if files else is_onnx_export(folder)


def _shards(folder: Path, entry: str) -> list[str]:
    if not entry.endswith(".index.json"):
        return [entry]
    try:
        names = sorted(set(read_json(folder / entry)["weight_map"].values()))
    except (KeyError, TypeError, AttributeError):
        names = []
    if not names or not all(isinstance(name, str) and "/" not in name for name in names):
        raise InputError(f"{folder / entry} does not list the files beside it. Download the model again.")
    return names


def _module_prefixes(folder: Path) -> list[str]:
    modules = read_json(folder / _MODULES_FILE) if (folder / _MODULES_FILE).exists() else []
    return [f"{module['path']}/" for module in modules if isinstance(module, dict) and module.get("path")]
