"""`export`: writes a model into a folder that another library loads."""

import logging
from collections.abc import Callable, Sequence

from bert_jax.data.labelled.examples import Chunks
from bert_jax.errors import InputError
from bert_jax.interop.card_metadata import given_fields, origin_fields, score_fields
from bert_jax.interop.export_scores import Scorer, add_scores
from bert_jax.interop.formats import FORMATS
from bert_jax.interop.kinds import export_kind
from bert_jax.interop.loading import read_model
from bert_jax.interop.model_card import completed, is_unedited, sealed
from bert_jax.interop.run_samples import sample_inputs
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path, PathLike, as_path, read_json, write_json, write_text
from bert_jax.storage.hub_upload import card_checksum, check_repository_name, upload
from bert_jax.storage.locate import CARD_FILE, METADATA_FILE, NEW_CARD_FILE
from bert_jax.storage.own_files import is_model_metadata
from bert_jax.storage.ownership import check_not_input, check_output
from bert_jax.storage.staging import files_in, is_leftover, move_in, remove, staging_for

log = logging.getLogger(__name__)


def export(
    model: Pretrained | PathLike,
    out: PathLike,
    *,
    format: str = "hf",
    quantize: str | None = None,
    scorer: Scorer | None = None,
    step: int | None = None,
    generator: bool = False,
    language: str | Sequence[str] = (),
    license: str | None = None,
    push_to_hub: str | None = None,
) -> Path:
    """As `bert_jax.export`, whose `scorer` comes from a layer that can run models."""
    folder, given = as_path(out), given_fields(language, license)
    _check_destination(folder, format)
    write = _writer(format, quantize)
    check_not_input(folder, [] if isinstance(model, Pretrained) else [model])
    if push_to_hub is not None:
        check_repository_name(push_to_hub)
    loaded = read_model(model, step=step)
    if (chosen := loaded.generator if generator else loaded) is None:
        raise InputError(
            f"{loaded.name} is not an ELECTRA run, so it has no generator. Leave --generator out."
        )
    if chosen.unsupported:
        log.warning("%s The export leaves out its sentence-transformers files.", chosen.unsupported)
    chosen = read_model(chosen)
    before, inputs = scorer.original(chosen) if scorer else ({}, [])
    if quantize and not inputs:
        inputs = sample_inputs(model, chosen)
    with staging_for(folder) as staging:
        write(export_kind(chosen).unscaled(), staging, inputs)
        if scorer:
            add_scores(staging, chosen, before, scorer.exported(staging), scorer.paths)
        if (card := staging / CARD_FILE).exists():
            name = (push_to_hub or folder.name).rpartition("/")[2]
            scores = {} if quantize else score_fields(chosen, name)
            fields = origin_fields(model, given) | scores
            write_text(card, sealed(completed(card.read_text("utf-8"), fields, push_to_hub)))
        files = _replace_export(staging, folder)
    if push_to_hub is not None:
        log.info("Uploaded to %s.", upload(folder, files, push_to_hub, is_unedited))
    return folder


def _writer(format: str, quantize: str | None) -> Callable[[Pretrained, Path, Chunks], None]:
    if quantize is None:
        return lambda model, folder, _: FORMATS[format].write(model, folder)
    if quantize not in FORMATS[format].QUANTIZED:
        able = [f"--format {name} --quantize {x}" for name in FORMATS for x in FORMATS[name].QUANTIZED]
        raise InputError(f"--format {format} has no --quantize {quantize}. Use {' or '.join(able)}.")
    return FORMATS[format].QUANTIZED[quantize]


def _check_destination(folder: Path, format: str) -> None:
    if format not in FORMATS:
        raise InputError(f"The format is {format!r}, but it should be one of: {', '.join(FORMATS)}.")
    is_free = not folder.exists() or (folder.is_dir() and all(is_leftover(x.name) for x in folder.iterdir()))
    if not is_free and not _is_export(folder):
        raise InputError(f"{folder} holds other files, which an export could overwrite. Choose a new --out.")
    foreign = {file for other in FORMATS.values() for file in other.FILES} - set(FORMATS[format].FILES)
    if any((folder / file).exists() for file in foreign):
        raise InputError(f"{folder} holds an export in another format. Choose a new --out.")


def _is_export(folder: Path) -> bool:
    """A checkpoint has a metadata file of the same name, beside Orbax's `_METADATA`."""
    return (
        folder.is_dir() and is_model_metadata(folder / METADATA_FILE) and not (folder / "_METADATA").exists()
    )


def _replace_export(staging: Path, folder: Path) -> list[str]:
    """Returns the export's files. Until the last is in place, nothing loads the folder."""
    files = files_in(staging)
    earlier = read_json(folder / METADATA_FILE) if (folder / METADATA_FILE).exists() else None
    markers = sorted({format.FILES[0] for format in FORMATS.values()} & {*files})
    # Release 0.1.0 listed no files. Only this one of its files is not in every export.
    stale = [] if earlier is None else [*earlier.get("files", ["vocab.txt"])]
    stale += [NEW_CARD_FILE] * is_unedited(folder / NEW_CARD_FILE)
    for file in files if earlier and "files" in earlier else ():
        if file not in (*stale, CARD_FILE):
            check_output(folder / file)
    card = staging / CARD_FILE
    if CARD_FILE in files and (folder / CARD_FILE).exists() and not is_unedited(folder / CARD_FILE):
        check_output(folder / NEW_CARD_FILE, is_unedited)
        card.rename(staging / NEW_CARD_FILE)
        card = folder / CARD_FILE
        log.warning(
            f"{card} has been edited or has no checksum, so it is kept, and may describe the earlier model. "
            f"This export's card is beside it, as {NEW_CARD_FILE}."
        )
    if METADATA_FILE in files:
        listed = {"files": files, "card": card_checksum(card)}
        write_json(staging / METADATA_FILE, read_json(staging / METADATA_FILE) | listed)
    remove(folder, [*markers, *(file for file in stale if file not in files)])
    # The metadata comes first, so that a rerun knows the folder for an export.
    move_in(staging, folder, sorted(files_in(staging), key=lambda x: (x != METADATA_FILE, x in markers)))
    return files
