"""What a run keeps on disk. docs/formats.md describes it."""

from typing import Any

from pydantic import BaseModel, ValidationError

from bert_jax.config import Config, Head, Teacher, load_config
from bert_jax.config.loading import to_yaml
from bert_jax.errors import InputError
from bert_jax.files import Path, PathLike, as_path, check_format, read_json, write_json, write_text
from bert_jax.version import __version__

FORMAT_VERSION = 1
SEEDS_FILE = "seeds.json"


class CorpusFacts(BaseModel):
    fingerprint: str
    documents: int
    tokens: int


class Start(BaseModel):
    step: int
    time: float


class RunFacts(BaseModel):
    format_version: int = FORMAT_VERSION
    bert_jax_version: str = __version__
    setup: dict[str, Any]  # The settings that the stored tokenizer and corpora were made from.
    # The rest is filled in when every check has passed and training is about to begin.
    tokenizer_fingerprint: str | None = None
    corpora: list[CorpusFacts] = []
    eval_corpora: list[CorpusFacts] = []
    head: Head | None = None  # Of a fine-tuning run, whose corpora count examples as documents.
    teacher: Teacher | None = None  # Its weights are in each checkpoint.
    starts: list[Start] = []

    @property
    def started(self) -> bool:
        return self.tokenizer_fingerprint is not None


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path)
        self.config_file = self.path / "config.yaml"
        self.facts_file = self.path / "run.json"
        self.tokenizer = self.path / "tokenizer"
        self.data = self.path / "data"
        self.checkpoints = self.path / "checkpoints"
        self.best = self.path / "best"
        self.samples_file = self.path / "samples.json"

    def exists(self) -> bool:
        return self.facts_file.exists()

    def facts(self) -> RunFacts:
        stored = read_json(self.facts_file)
        try:
            check_format(self.path, stored["format_version"], FORMAT_VERSION)
            return RunFacts.model_validate(stored)
        except (KeyError, TypeError, ValidationError) as error:
            raise InputError(f"{self.facts_file} is damaged. Restore it from a good copy.") from error

    def config(self) -> Config:
        return load_config(self.config_file)

    def write_facts(self, facts: RunFacts) -> None:
        write_json(self.facts_file, facts.model_dump())

    def write_config(self, config: Config) -> None:
        write_text(self.config_file, to_yaml(config))


def runs_in(path: Path) -> list[RunFolder]:
    """The run at `path`, or those that `finetune --seeds` put there, the best first."""
    if not path.is_dir():
        return []
    if (path / SEEDS_FILE).exists():
        seeds = read_json(path / SEEDS_FILE)
        check_format(path, seeds.get("format_version"), FORMAT_VERSION)
        return [RunFolder(path / name) for name in seeds["runs"]]
    return [RunFolder(path)] if RunFolder(path).exists() else []
