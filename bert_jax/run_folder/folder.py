"""What a run keeps on disk. docs/formats.md describes it."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from bert_jax.config import Config, Head, Teacher, load_config
from bert_jax.config.adaptation import Outcome
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.config.generation import Generation
from bert_jax.config.loading import to_yaml
from bert_jax.config.task import DevSet, SideBySide
from bert_jax.errors import InputError
from bert_jax.run_folder.metrics import read_metrics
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
from bert_jax.storage.own_files import IN_A_PRETRAINING_RUN, RUN_FILE, SEEDS_FILE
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
    # Releases up to 0.2.0 stored neither.
    platform: str | None = None
    precision: str | None = None


class Ancestor(BaseModel):
    name: str
    identity: str
    step: int  # At which the next run branched from it.
    text: list[str]  # Its --data.


class Reading(BaseModel):
    """The mixtures of some steps. The place that they reach in each corpus follows from them."""

    corpora: list[str] = []  # Fingerprints. A corpus's index here, its slot, seeds its shuffle.
    mixtures: dict[int, list[float]] = {}  # By the step from which they hold, a weight for each slot.

    def slots_of(self, fingerprints: Sequence[str]) -> list[int]:
        """A corpus that is not among `corpora` gets the next free slot."""
        free: list[str | None] = [*self.corpora]
        slots = []
        for fingerprint in fingerprints:
            if fingerprint not in free:
                free.append(fingerprint)
            slots.append(free.index(fingerprint))
            free[slots[-1]] = None  # A run may be given the same corpus twice.
        return slots


class RunMetadata(BaseModel):
    format_version: int = FORMAT_VERSION
    bert_jax_version: str = __version__
    setup: dict[str, Any]  # The settings that the stored tokenizer and corpora were made from.
    # The rest is filled in when every check has passed and training is about to begin.
    tokenizer_fingerprint: str | None = None
    corpora: list[CorpusMetadata] = []
    eval_corpora: list[CorpusMetadata] = []
    extra_corpora: list[CorpusMetadata] = []  # The text that a teacher labelled.
    heads: tuple[str, ...] = ()  # Of a pretraining run.
    head: Head | None = None  # Of a fine-tuning run, whose corpora count examples as documents.
    teacher: Teacher | None = None  # Its weights are in each checkpoint.
    starts: list[Start] = []
    model_fingerprints: dict[str, str] = {}  # Of the files of those models, to know a copy without JAX.
    bag_of_words: dict[str, float] = {}  # The dev scores that word counts alone get.
    frozen_vectors: dict[str, float] = {}  # Those of a linear model on the starting model's vectors.
    starting_model: dict[str, float] = {}  # Its own, if the run has to beat them.
    side_by_side: SideBySide | None = None  # Of a student, once it has finished.
    stopped_at: int | None = None  # The step at which early stopping finished the run.
    data_version: int = 1  # Of the rules by which a fine-tuning run read and split its examples.
    dev_set: DevSet | None = None  # Of a fine-tuning run. Releases up to 0.2.0 stored none.
    file_roles: dict[str, str] = {}  # By their digests, the files that it trains on or that pick its epoch.
    loaded_fingerprints: dict[str, str] = {}  # Of the models that it began from, with all that they declare.
    probe_fingerprint: str | None = None  # Of the examples and settings behind the probe's latest scores.
    hub_names: list[str] = []  # The settings' values that named a Hub repository, and not a local path.
    # These are about the parent of a branch.
    ancestors: list[Ancestor] = []  # The parent is the last.
    roots: list[str] = []  # The `origins` of the parent, or of `init`.
    inherited: Reading = Reading()
    trains_on_heldout: bool = False  # Whether the first ancestor had --eval-data.
    # The rest is about the `init` of a pretraining run.
    embedder: EmbedderConfig | None = None  # How it made vectors. Its dense layers are in `embedder_file`.
    unsupported_modules: str = ""  # Why its sentence-transformers modules could not be followed.
    generation: Generation | None = None  # The rules by which it generated text.
    init_unscored: str = ""  # Why the held-out loss at step 0 is not the loss of that model.
    outcome: Outcome | None = None  # Of `adapt`, once it has finished.

    @property
    def started(self) -> bool:
        return self.tokenizer_fingerprint is not None

    @property
    def identity(self) -> str:
        """The same for a run at any step and in any folder. No release stored one, so it is derived."""
        corpora, parents = [x.fingerprint for x in self.corpora], [x.identity for x in self.ancestors]
        return _digest(
            [x.time for x in self.starts[:1]], self.setup, self.tokenizer_fingerprint, corpora, parents
        )

    @property
    def origins(self) -> list[str]:
        """Runs that have one of these in common began from the same weights."""
        # The seed decides the weights of any head that --init lacks.
        init = self.loaded_fingerprints.get("init")
        return [*self.roots, self.identity, *([_digest(init, self.setup.get("seed"))] if init else [])]


class StoredRequest(BaseModel):
    """What the command that began a run asked for. The settings that may change are the latest start's."""

    preset: str | None
    preset_keys: list[str] = []  # The settings whose values it took from the preset.
    settings: dict[str, Any]  # Beyond the preset's, by dotted keys.
    epochs: float | None = None
    hours: float | None = None


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        self.config_file = self.path / "config.yaml"
        self.request_file = self.path / "request.json"
        self.metadata_file = self.path / RUN_FILE
        self.tokenizer = self.path / "tokenizer"
        self.data = self.path / "data"
        self.checkpoints = self.path / "checkpoints"
        self.best = self.path / "best"
        self.samples_file = self.path / "samples.json"
        self.tuned_file = self.path / "tuned.json"
        self.cross_validation_file = self.path / "cross_validation.safetensors"
        self.negatives_file = self.path / "negatives.json"
        self.transfer_file = self.path / "transfer_set.safetensors"
        self.embedder_file = self.path / "embedder.safetensors"
        self.breakdown_file = self.best / "breakdown.json"

    def exists(self) -> bool:
        return self.metadata_file.exists()

    def has_begun(self) -> bool:
        """Whether a run has passed every check here, and stored its config."""
        return self.exists() and self.metadata().started

    def metadata(self) -> RunMetadata:
        stored = read_json(self.metadata_file)
        try:
            check_format(self.path, stored["format_version"], FORMAT_VERSION)
            return RunMetadata.model_validate(stored)
        except (KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{self.metadata_file} is damaged. Restore it from a good copy.") from error

    def config(self) -> Config:
        return load_config(self.config_file)

    def request(self) -> StoredRequest | None:
        """Releases up to 0.2.0 stored none."""
        if not self.request_file.exists():
            return None
        try:
            return StoredRequest.model_validate(read_json(self.request_file))
        except ValidationError as error:
            raise InputError(f"{self.request_file} is damaged. Restore it from a good copy.") from error

    def metric(self, metrics: Sequence[str]) -> str:
        """The one of a task's `metrics` that picks the epoch. Releases up to 0.2.0 stored no default."""
        if stored := self.config().task.metric:
            return "macro_f1" if stored == "f1" and stored not in metrics else stored
        first = next((line for line in read_metrics(self.path) if line.get("eval_loss") is not None), {})
        return next((name for name in (*metrics, "spearman") if f"eval_{name}" in first), metrics[0])

    def corpora(self) -> list[Path]:
        """Those that the run prepared. Users may keep files of their own in data/ too."""
        found = self.data.iterdir() if self.data.is_dir() else ()
        return [x for x in found if re.fullmatch(IN_A_PRETRAINING_RUN, f"data/{x.name}") and x.is_dir()]

    def dev_set(self) -> DevSet | None:
        """That of a fine-tuning run. In a run that stored none, it picked the epoch."""
        metadata = self.metadata()
        if metadata.dev_set or not metadata.head or not metadata.eval_corpora:
            return metadata.dev_set
        is_held_out = not self.config().data.eval_paths
        return DevSet(held_out=is_held_out, size=metadata.eval_corpora[0].documents, chooses=True)

    def outcome(self, step: int) -> Outcome | None:
        """What `adapt` found, if that was for the weights of this step."""
        outcome = self.metadata().outcome
        return outcome if outcome and outcome.step == step else None

    def tuned(self, step: int) -> dict[str, Any]:
        """The fields of the head that were last fitted to the dev set at or before `step`."""
        stored = read_json(self.tuned_file) if self.tuned_file.exists() else {}
        return dict(stored.get(max((key for key in stored if int(key) <= step), key=int, default=""), {}))

    def mined(self) -> list[list[int]]:
        """For each training pair, the indices of the passages that were mined as its negatives."""
        return list(read_json(self.negatives_file)["mined"]) if self.negatives_file.exists() else []

    def embedder_weights(self) -> dict[str, np.ndarray]:
        return _read_arrays(self.embedder_file)

    def cross_validation(self) -> np.ndarray:
        """The logits of each example that was scored."""
        return _read_arrays(self.cross_validation_file)["logits"]

    def transfer_set(self) -> dict[str, np.ndarray]:
        return _read_arrays(self.transfer_file)

    def write_transfer_set(self, arrays: dict[str, np.ndarray]) -> None:
        write_bytes(self.transfer_file, safetensors.numpy.save(arrays))

    def write_cross_validation(self, logits: np.ndarray) -> None:
        write_bytes(self.cross_validation_file, safetensors.numpy.save({"logits": logits}))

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

    def write_request(self, request: StoredRequest) -> None:
        write_json(self.request_file, request.model_dump())

    def write_config(self, config: Config) -> None:
        write_text(self.config_file, to_yaml(config))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _read_arrays(file: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(file.read_bytes())
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise InputError(f"{file} is missing or damaged. Restore it from a good copy.") from error


def different_run(folder: RunFolder, what: str) -> InputError:
    return InputError(
        f"{folder.path} holds a different run: {what}. Give the same settings to resume it, or choose "
        "another --out (with --init to start from its weights)."
    )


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
