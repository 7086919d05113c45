"""Uploads an export to a model repository on the Hugging Face Hub, in place of any earlier export there."""

import hashlib
import logging
import tempfile
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase

from bert_jax.errors import BertJaxError, InputError, ResumableError
from bert_jax.storage.files import Path, as_path, is_remote, read_json
from bert_jax.storage.hub_errors import is_temporary, reason_of, status_of
from bert_jax.storage.locate import CARD_FILE, METADATA_FILE, NEW_CARD_FILE, SETTINGS_FILES, WEIGHT_FILES
from bert_jax.storage.own_files import is_model_metadata

log = logging.getLogger(__name__)

_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."
# The files that this or another library would load along with an export, or in its place.
_LOADED = (
    *(*SETTINGS_FILES, *WEIGHT_FILES, "adapter_config.json", "tf_model.h5*", "flax_model.msgpack*"),
    *("rust_model.ot", "model*.onnx", "onnx/*.onnx", "openvino_model*", "openvino/openvino_model*"),
)


def check_repository_name(name: str) -> None:
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(name)
    except HFValidationError as error:
        raise InputError(
            f"--push-to-hub is {name!r}, but it should be a name such as my-account/my-model, "
            "of letters, digits, hyphens, dots and underscores."
        ) from error


def card_checksum(card: Path) -> str:
    """An export's metadata stores this, so that a later upload recognises a card that we uploaded."""
    return hashlib.sha256(card.read_bytes()).hexdigest()[:16]


def upload(folder: Path, files: Sequence[str], name: str, is_unedited: Callable[[Path], bool]) -> str:
    """Uploads in one commit, so the repository never holds half a model. Returns the repository's URL.

    A new repository is private. `is_unedited` says whether a model card is as an export wrote it.
    """
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token, hf_hub_download

    failed = f"The export is whole in {folder}, but was not uploaded to {name}"
    if not get_token():
        raise InputError(f"{failed}: there is no Hugging Face token. {_LOG_IN}")
    contents = {x: (folder / x).read_bytes() if is_remote(folder) else str(folder / x) for x in files}
    try:
        api = HfApi()
        repository = api.create_repo(name, private=True, exist_ok=True)
        head = api.model_info(repository.repo_id)
        present = {file.rfilename for file in head.siblings or ()}
        with tempfile.TemporaryDirectory(prefix="bert-jax-") as scratch:
            for file in present & {METADATA_FILE, CARD_FILE, NEW_CARD_FILE}:
                hf_hub_download(repository.repo_id, file, revision=head.sha, local_dir=scratch)
            ours = present & _written_by_us(as_path(scratch), folder, is_unedited)
        if keeps_card := CARD_FILE in present - ours and CARD_FILE in contents:
            contents[NEW_CARD_FILE] = contents.pop(CARD_FILE)
        _refuse_foreign(present - ours, contents, failed)
        changes: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(file, content) for file, content in contents.items()),
            *(CommitOperationDelete(file) for file in sorted(ours - contents.keys())),
        ]
        # With its parent named, the commit fails if someone else has pushed since the files were listed.
        api.create_commit(
            repository.repo_id, changes, commit_message="Upload with bert-jax", parent_commit=head.sha
        )
    except BertJaxError:
        raise
    except Exception as error:  # The Hub client also passes on httpx's and the system's errors.
        raise _explained(error, failed) from error
    if keeps_card:
        log.warning(
            f"The {CARD_FILE} of {name} was written or edited on the Hub, so it is kept, and may describe "
            f"another model. This export's card is beside it, as {NEW_CARD_FILE}."
        )
    return str(repository)


def _written_by_us(copy: Path, export: Path, is_unedited: Callable[[Path], bool]) -> set[str]:
    """The files that an earlier export put in a repository. `copy` has its metadata and cards."""
    earlier = read_json(copy / METADATA_FILE) if is_model_metadata(copy / METADATA_FILE) else {}
    known = earlier.get("card"), read_json(export / METADATA_FILE).get("card")
    cards = [card for card in (copy / CARD_FILE, copy / NEW_CARD_FILE) if card.exists()]
    our_cards = {card.name for card in cards if is_unedited(card) or card_checksum(card) in known}
    return {*earlier.get("files", ())} - {CARD_FILE} | our_cards


def _refuse_foreign(foreign: Collection[str], new: Collection[str], failed: str) -> None:
    if in_the_way := sorted(x for x in foreign if x in new or any(fnmatchcase(x, name) for name in _LOADED)):
        raise InputError(
            f"{failed}: it holds {', '.join(in_the_way)}, which no export there lists as its own, and which "
            "would be overwritten or loaded with this model. Delete those there, or choose another name."
        )


def _explained(error: BaseException, failed: str) -> BertJaxError:
    status, reason = status_of(error), reason_of(error)
    if status == 401:
        return InputError(f"{failed}: the Hub does not accept the token. {_LOG_IN}")
    if status in (403, 404):
        return InputError(f"{failed}: the token may not write there ({reason}). Check the name. {_LOG_IN}")
    if status == 412:
        return ResumableError(f"{failed}: another commit came between. Run the same command again.")
    if is_temporary(error):
        return ResumableError(
            f"{failed}: the Hub could not be reached ({reason}). Run the same command again."
        )
    return InputError(f"{failed}: the Hub refuses it ({reason}). Change that, and export again.")
