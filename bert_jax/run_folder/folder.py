"""What a run keeps on disk. docs/formats.md describes it."""

from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from bert_jax.config import Config, Head, Teacher, load_config
from bert_jax.config.embedder import Embedder
from bert_jax.config.generation import Generation
from bert_jax.config.loading import to_yaml
from bert_jax.config.task import DevSet
from bert_jax.errors import InputError
from bert_jax.storage.files import (
    Path,
    PathLike,
    as_path,
    check_format,
    read_json,
    write_bytes,
    write_json,
    write_text,
)
from bert_jax.storage.own_files import RUN_FILE, SEEDS_FILE
from bert_jax.version import __version__

FORMAT_VERSION = 1
DATA_VERSION = 2


class CorpusMetadata(BaseModel):
    fingerprint: str
    documents: int
    tokens: int


class Start(BaseModel):
    step: int
    time: float


class RunMetadata(BaseModel):
    format_version: int = FORMAT_VERSION
    bert_jax_version: str = __version__
    setup: dict[str, Any]  # The settings that the stored tokenizer and corpora were made from.
    # The rest is filled in when every check has passed and training is about to begin.
    tokenizer_fingerprint: str | None = None
    corpora: list[CorpusMetadata] = []
    eval_corpora: list[CorpusMetadata] = []
    heads: tuple[str, ...] = ()  # Of a pretraining run.
    head: Head | None = None  # Of a fine-tuning run, whose corpora count examples as documents.
    teacher: Teacher | None = None  # Its weights are in each checkpoint.
    starts: list[Start] = []
    model_fingerprints: dict[str, str] = {}  # Of the folders of `init` and `objective.teacher`, as they were.
    bag_of_words: dict[str, float] = {}  # The dev scores that word counts alone get.
    stopped_at: int | None = None  # The step at which early stopping finished the run.
    data_version: int = 1  # Of the rules by which a fine-tuning run read and split its examples.
    dev_set: DevSet | None = None  # Of a fine-tuning run. Releases up to 0.2.0 stored none.
    file_roles: dict[str, str] = {}  # By their digests, the files that it trains on or that pick its epoch.
    model_defaults: dict[str, Any] = {}  # The default settings that followed from a fine-tuning run's `init`.
    loaded_fingerprints: dict[str, str] = {}  # Of its `init` and `task.miner`, with all that they declare.
    probe_fingerprint: str | None = None  # Of the examples and settings behind the probe's latest scores.
    hub_names: list[str] = []  # The settings' values that named a Hub repository, and not a local path.
    # The rest is about the `init` of a pretraining run.
    embedder: Embedder | None = None  # How it made vectors. Its dense layers are in `embedder_file`.
    unsupported_modules: str = ""  # Why its sentence-transformers modules could not be followed.
    generation: Generation | None = None  # The rules by which it wrote text.
    init_unscored: str = ""  # Why the held-out loss at step 0 is not the loss of that model.

    @property
    def started(self) -> bool:
        return self.tokenizer_fingerprint is not None


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        self.config_file = self.path / "config.yaml"
        self.metadata_file = self.path / RUN_FILE
        self.tokenizer = self.path / "tokenizer"
        self.data = self.path / "data"
        self.checkpoints = self.path / "checkpoints"
        self.best = self.path / "best"
        self.samples_file = self.path / "samples.json"
        self.tuned_file = self.path / "tuned.json"
        self.negatives_file = self.path / "negatives.json"
        self.embedder_file = self.path / "embedder.safetensors"
        self.breakdown_file = self.best / "breakdown.json"

    def exists(self) -> bool:
        return self.metadata_file.exists()

    def metadata(self) -> RunMetadata:
        stored = read_json(self.metadata_file)
        try:
            check_format(self.path, stored["format_version"], FORMAT_VERSION)
            return RunMetadata.model_validate(stored)
        except (KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{self.metadata_file} is damaged. Restore it from a good copy.") from error

    def config(self) -> Config:
        return load_config(self.config_file)

    def dev_set(self) -> DevSet | None:
        """That of a fine-tuning run. In a run that stored none, it picked the epoch."""
        metadata = self.metadata()
        if metadata.dev_set or not metadata.head or not metadata.eval_corpora:
            return metadata.dev_set
        is_held_out = not self.config().data.eval_paths
        return DevSet(held_out=is_held_out, size=metadata.eval_corpora[0].documents, chooses=True)

    def tuned(self, step: int) -> dict[str, Any]:
        """The fields of the head that were last fitted to the dev set at or before `step`."""
        stored = read_json(self.tuned_file) if self.tuned_file.exists() else {}
        return dict(stored.get(max((key for key in stored if int(key) <= step), key=int, default=""), {}))

    def mined(self) -> list[list[int]]:
        """For each training pair, the indices of the passages that were mined as its negatives."""
        return list(read_json(self.negatives_file)["mined"]) if self.negatives_file.exists() else []

    def embedder_weights(self) -> dict[str, np.ndarray]:
        try:
            return safetensors.numpy.load(self.embedder_file.read_bytes())
        except (FileNotFoundError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{self.embedder_file} is missing or damaged. Restore it from a good copy."
            ) from error

    def write_embedder_weights(self, weights: dict[str, np.ndarray]) -> None:
        contiguous = {name: np.ascontiguousarray(x) for name, x in weights.items()}  # Or they are scrambled.
        write_bytes(self.embedder_file, safetensors.numpy.save(contiguous))

    def write_tuned(self, step: int, fields: dict[str, Any]) -> None:
        stored = read_json(self.tuned_file) if self.tuned_file.exists() else {}
        write_json(self.tuned_file, stored | {str(step): fields})

    def write_metadata(self, metadata: RunMetadata) -> None:
        write_json(self.metadata_file, metadata.model_dump())

    def update_metadata(self, **fields: Any) -> None:
        self.write_metadata(self.metadata().model_copy(update=fields))

    def write_config(self, config: Config) -> None:
        write_text(self.config_file, to_yaml(config))


def read_seeds(path: Path) -> dict[str, Any] | None:
    """The seeds.json that `finetune --seeds` wrote in this folder. A user's file of that name is not one."""
    try:
        stored = read_json(path / SEEDS_FILE) if path.is_dir() and (path / SEEDS_FILE).exists() else None
    except InputError:
        return None
    return stored if isinstance(stored, dict) and {"format_version", "runs"} <= stored.keys() else None


def runs_in(path: Path) -> list[RunFolder]:
    """The run at `path`, or those that `finetune --seeds` put there, the best first."""
    if not path.is_dir():
        return []
    if seeds := read_seeds(path):
        check_format(path, seeds.get("format_version"), FORMAT_VERSION)
        return [RunFolder(path / name) for name in seeds["runs"]]
    return [RunFolder(path)] if RunFolder(path).exists() else []


def seed_runs(path: Path) -> list[RunFolder]:
    """Every run that `finetune --seeds` has begun at `path`. seeds.json lists them only once all are done."""
    runs = (RunFolder(folder) for folder in sorted(path.glob("seed-*"))) if path.is_dir() else ()
    return [run for run in runs if run.path.is_dir() and run.exists()]
