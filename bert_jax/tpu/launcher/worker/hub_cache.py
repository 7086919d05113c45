"""Hub models travel through the bucket, laid out as a Hugging Face cache, so a worker needs no Hub."""

from __future__ import annotations

import shutil
from pathlib import Path

from .bucket import Folder


def staged_model(out: Folder, name: str, commit: str) -> Folder:
    return out / "pod/models" / _repository(name) / "snapshots" / commit


def fill_cache(cache: Path, out: Folder, models: dict[str, str]) -> dict[str, str]:
    """Copies `models`, each a name and a commit. Returns the variables that make a name mean that copy."""
    shutil.rmtree(cache, ignore_errors=True)
    for name, commit in models.items():
        source, repository = staged_model(out, name, commit), cache / _repository(name)
        files = {f"snapshots/{commit}/{file}": source.read(file) for file in source.versions()}
        revision = name.partition("@")[2] or "main"
        for file, content in {**files, f"refs/{revision}": commit.encode()}.items():
            (repository / file).parent.mkdir(parents=True, exist_ok=True)
            (repository / file).write_bytes(content)
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"} if models else {}


def _repository(name: str) -> str:
    return "models--" + name.partition("@")[0].replace("/", "--")
