"""Runs the passes in order, on this machine or on Beam, and writes the manifest last."""

import functools
import logging
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from bert_jax.config import TextConfig
from bert_jax.data.corpus import MANIFEST, TOKENIZER, Corpus, Manifest, Origin, is_corpus
from bert_jax.data.preparation import rerun, workspace
from bert_jax.data.preparation.beam import run_on_beam
from bert_jax.data.preparation.fit import Fit, warn_if_unsuited
from bert_jax.data.preparation.parts import Part, Unit, encode_unit, input_signature, plan_units
from bert_jax.data.preparation.selection import select
from bert_jax.data.preparation.shards import SHARD_SUFFIX, ShardTask, finish_shards
from bert_jax.data.preparation.workers import Encoders, usable_cores
from bert_jax.data.readers import Reading, Source, Tally, find_sources
from bert_jax.errors import InputError
from bert_jax.files import Path, PathLike, as_path, path_list, write_json
from bert_jax.progress import progress_bar
from bert_jax.tokenization import Tokenizer, load_tokenizer

log = logging.getLogger(__name__)

_SMALL_BYTES = 4 << 20  # Encoded before worker processes would have started.
_CORES_FOR_A_SHARD_WRITER = 4
_MANY_DUPLICATES = 0.05
_LEFTOVER = re.compile(rf"(train|heldout)-\d+\{SHARD_SUFFIX}|\..*\.[0-9a-f]{{32}}\.partial")


@dataclass(frozen=True)
class Job:
    sources: Sequence[Source]
    out: Path
    text: TextConfig
    workers: int | None = None
    beam: Mapping[str, str] | None = None  # Pipeline options. None runs on this machine.

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers is {self.workers}. Give 1 or more, or leave it out to use every core.")

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)


def prepare_corpus(
    sources: Sequence[str],
    out: PathLike,
    tokenizer: Tokenizer,
    text: TextConfig = TextConfig(),  # noqa: B008 (it is frozen)
    *,
    workers: int | None = None,
) -> Corpus:
    """Makes the corpus, goes on with an unfinished one, or checks that a finished one is the same."""
    job = Job(find_sources(path_list(sources)), as_path(out), text, workers)
    if not is_corpus(job.out):
        with workspace.claim(job.out) as work:
            if not is_corpus(job.out):  # Another process may have finished since the last look.
                return build(job, tokenizer, work)
    corpus = Corpus(job.out)
    rerun.check_unchanged(corpus, job.sources, tokenizer, text)
    return corpus


def build(job: Job, tokenizer: Tokenizer, work: Path, trained_with: dict[str, Any] | None = None) -> Corpus:
    """`work` comes from `workspace.claim`."""
    units = plan_units(job.sources, job.text, tokenizer, work)
    said: set[str] = set()
    _encode(job, units, tokenizer, work, said)

    tally, fit, documents = Tally(), Fit(), 0
    parts: list[Part] = []
    for unit in units:
        result = unit.result()
        tally.add(result.tally)
        fit.add(result.fit)
        documents += result.documents
        parts += map(unit.part, range(result.parts))
    tally.say(said)  # What was read on Beam, or before a kill.
    if not fit.tokens:
        skipped = (
            f" Every record was skipped, the first because {tally.first_skipped[0]}"
            if tally.first_skipped
            else ""
        )
        raise InputError(f"{rerun.describe(job.sources)} gives no tokens. Check the data.{skipped}")

    tasks, duplicates = _plan_shards(job, parts, documents, tokenizer)
    _write_shards(job, tasks, work)
    contents = finish_shards(tasks, job.out, tokenizer)
    manifest = Manifest(
        fingerprint=contents.fingerprint,
        tokenizer_fingerprint=tokenizer.fingerprint,
        train=contents.train,
        heldout=contents.heldout,
        multi_sentence_tokens=contents.multi_sentence_tokens,
        largest_document=contents.largest_document,
        unknown_tokens=contents.unknown_tokens,
        duplicates=duplicates,
        deduplicated=job.text.deduplicate,
        skipped_records=tally.skipped_records,
        empty_records=tally.empty_records + contents.without_tokens,
        formats=tally.formats,
        fit=fit.facts(),
        origin=Origin(
            data=rerun.describe(job.sources),
            text=job.text.model_dump(),
            signature=input_signature(job.sources, job.text),
            text_fingerprint=contents.text_fingerprint,
            tokenizer_training=trained_with,
        ),
    )
    _publish(job.out, manifest, tokenizer)
    corpus = Corpus(job.out)
    _report(corpus, tally, job.text)
    return corpus


def _encode(job: Job, units: Sequence[Unit], tokenizer: Tokenizer, work: Path, said: set[str]) -> None:
    present = set(workspace.list_names(work))
    if any(unit.part(0).file("fit").name in present for unit in units):
        log.info("Going on with the unfinished corpus in %s.", job.out)
    units = [unit for unit in units if unit.result_file.name not in present]
    if job.beam is not None:
        tokenizer.save(work / TOKENIZER)
        alone = functools.partial(_encode_alone, job.text, len(job.sources), work / TOKENIZER)
        run_on_beam([functools.partial(alone, unit) for unit in units], work, job.beam)
        return
    workers = job.workers or (usable_cores() if job.size > _SMALL_BYTES else 0)
    size = sum(source.size for unit in units for source in unit.sources)
    with (
        Encoders(tokenizer, workers) as encoders,
        progress_bar("Encoding", size, unit="B", unit_scale=True) as bar,
    ):
        for unit in units:
            encode_unit(unit, Reading(job.text, len(job.sources), said=said, on_bytes=bar.update), encoders)


def _encode_alone(text: TextConfig, files: int, tokenizer: Path, unit: Unit) -> None:
    with Encoders(load_tokenizer(tokenizer), workers=0) as encoders:
        encode_unit(unit, Reading(text, files), encoders)


def _plan_shards(
    job: Job, parts: Sequence[Part], documents: int, tokenizer: Tokenizer
) -> tuple[list[ShardTask], int]:
    lengths = []

    def measured(part: Part) -> np.ndarray:
        index = part.index()
        lengths.append(len(index))
        return index

    selection = select(map(measured, parts), documents, job.text)
    fates = np.split(selection.fates, np.cumsum(lengths)[:-1])
    tasks = [
        ShardTask(
            part, fates[n], job.out / f"train-{n:05}{SHARD_SUFFIX}", tokenizer.vocab_size, tokenizer.cls_id
        )
        for n, part in enumerate(parts)
    ]
    return tasks, selection.duplicates


def _write_shards(job: Job, tasks: Sequence[ShardTask], work: Path) -> None:
    if job.beam is not None:
        run_on_beam(tasks, work, job.beam)
        return
    writers = max(1, (job.workers or usable_cores()) // _CORES_FOR_A_SHARD_WRITER)
    with ThreadPoolExecutor(writers) as threads, progress_bar("Writing", len(tasks), unit="shard") as bar:
        for _ in threads.map(ShardTask.__call__, tasks):
            bar.update()


def _publish(out: Path, manifest: Manifest, tokenizer: Tokenizer) -> None:
    """First removes what a kill, or an earlier try on other data, left of our own files."""
    listed = {shard.file for shard in manifest.train + manifest.heldout}
    for folder in (out, out / TOKENIZER):
        for name in workspace.list_names(folder):
            if _LEFTOVER.fullmatch(name) and name not in listed:
                (folder / name).unlink()
    tokenizer.save(out / TOKENIZER)
    write_json(out / MANIFEST, manifest.model_dump())


def _report(corpus: Corpus, tally: Tally, text: TextConfig) -> None:
    manifest = corpus.manifest
    heldout = sum(shard.documents for shard in manifest.heldout)
    log.info(
        "Prepared %s documents (%s held out) of %s tokens.",
        f"{corpus.documents:,}",
        f"{heldout:,}",
        f"{corpus.tokens:,}",
    )
    if not heldout and text.heldout_share:
        log.warning("Any one document is a large part of this corpus, so none is held out for evaluation.")
    if manifest.empty_records:
        log.info("Records with no text, left out: %s.", f"{manifest.empty_records:,}")
    if tally.skipped_records:
        first = "\n  ".join(tally.first_skipped)
        log.warning("Bad records skipped: %s. The first:\n  %s", f"{tally.skipped_records:,}", first)
    if manifest.duplicates:
        share = manifest.duplicates / (corpus.documents + manifest.duplicates * text.deduplicate)
        log.log(
            logging.WARNING if share > _MANY_DUPLICATES and not text.deduplicate else logging.INFO,
            "%s documents (%.1f%%) are duplicates of an earlier one. %s",
            f"{manifest.duplicates:,}",
            100 * share,
            "They were dropped." if text.deduplicate else "Set text.deduplicate=true to drop them.",
        )
    warn_if_unsuited(manifest.fit)
