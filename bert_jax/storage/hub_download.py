"""Downloads files of a model from the Hugging Face Hub, one by one, as some mirrors list no trees."""

import logging
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from bert_jax.errors import BertJaxError, InputError, disk_full, is_disk_full
from bert_jax.storage.files import Path, as_path, write_text
from bert_jax.storage.hub_errors import HubUnreachableError, is_temporary, reason_of, status_of

log = logging.getLogger(__name__)

_TIMEOUT = 30  # Seconds to wait for the list of files.
_TIMEOUT_WITH_A_COPY = 3
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


def split_revision(name: str) -> tuple[str, str | None]:
    """The repository of `NAME@REVISION`, and its branch, tag or commit if it names one."""
    repository, _, revision = name.partition("@")
    return repository, revision or None


@dataclass(frozen=True)
class Snapshot:
    """One commit of a repository, so that all files are of one version even if a push comes between them."""

    repository: str
    commit: str
    files: Collection[str]

    @property
    def folder(self) -> Path:
        return _cache_of(self.repository) / "snapshots" / self.commit

    def fetch(self, files: Iterable[str]) -> None:
        from huggingface_hub import hf_hub_download

        for file in files:
            hf_hub_download(self.repository, file, revision=self.commit)


def download(name: str, fetch: Callable[[Snapshot], None], is_whole: Callable[[Path], bool]) -> Path:
    """The folder that `fetch` fills. If the Hub fails, the cached copy is used, provided it `is_whole`."""
    from huggingface_hub import HfApi, constants

    repository, revision = split_revision(name)
    cached = cached_snapshot(name)
    has_copy = cached is not None and is_whole(cached)
    try:
        timeout = _TIMEOUT_WITH_A_COPY if has_copy else _TIMEOUT
        info = HfApi().model_info(repository, revision=revision, timeout=timeout)
        snapshot = Snapshot(repository, str(info.sha), [file.rfilename for file in info.siblings or ()])
        fetch(snapshot)
        if not snapshot.folder.exists():
            raise InputError(f"{name} is on the Hub, but has no files of a model or a tokenizer.")
        if cached != snapshot.folder and revision != snapshot.commit:
            # This comes last, so that a download that was cut short never passes for the model offline.
            reference = _cache_of(repository) / "refs" / (revision or "main")
            reference.parent.mkdir(parents=True, exist_ok=True)
            write_text(reference, snapshot.commit)
        return snapshot.folder
    except BertJaxError:
        raise
    except Exception as error:  # The Hub client also passes on httpx's and the system's errors.
        if is_disk_full(error):
            raise disk_full(f"the download of {name}") from error
        if cached is None or not has_copy:
            raise _explained(error, name) from error
        if not constants.HF_HUB_OFFLINE:
            log.info("The Hub did not give %s, so its copy in the cache is used.", name)
        return cached


def cached_snapshot(name: str) -> Path | None:
    """The folder that `NAME` or `NAME@REVISION` last meant on this machine. Asks nothing of the Hub."""
    repository, revision = split_revision(name)
    reference = _cache_of(repository) / "refs" / (revision or "main")
    commit = reference.read_text().strip() if os.path.isfile(reference) else revision
    folder = _cache_of(repository) / "snapshots" / (commit or "main")
    return folder if os.path.isdir(folder) else None


def _cache_of(repository: str) -> Path:
    from huggingface_hub import constants

    return as_path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"


def _explained(error: Exception, name: str) -> BertJaxError:
    from huggingface_hub import constants, errors

    repository, revision = split_revision(name)
    status, absent = status_of(error), f"{name} is not a folder here"
    if isinstance(error, errors.GatedRepoError):
        return InputError(
            f"{name} is a gated model. Accept its terms at {constants.ENDPOINT}/{repository}, then {_LOG_IN}."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"{repository} has no branch, tag or commit {revision}. Check what follows the @.")
    if isinstance(error, errors.HFValidationError):
        return InputError(f"{name} does not exist. Give a run folder, an exported folder or a Hub name.")
    if constants.HF_HUB_OFFLINE:
        return InputError(
            f"{absent}, nor whole in the Hugging Face cache, and HF_HUB_OFFLINE forbids a download. "
            "Unset that, or download the model and pass its folder."
        )
    if isinstance(error, OSError) and error.filename:
        return InputError(
            f"{name} could not be stored in {constants.HF_HUB_CACHE}: {error.strerror}. "
            "Set HF_HOME to a folder that you may write to."
        )
    if status == 429:
        return HubUnreachableError(
            f"The Hugging Face Hub limits how often it is asked, and did not give {name}. Run the same "
            f"command again in a few minutes. For a higher limit, {_LOG_IN}."
        )
    if is_temporary(error):
        return HubUnreachableError(
            f"{absent}, and the Hugging Face Hub could not be reached ({reason_of(error)}). "
            "Run the same command again, or download the model and pass its folder."
        )
    return InputError(
        f"{absent}, and the Hugging Face Hub does not give it ({reason_of(error)}). Check the name. "
        f"If the model is private or gated, {_LOG_IN}."
    )
