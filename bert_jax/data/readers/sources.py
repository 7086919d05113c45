"""Expands what users give as data (files, folders, globs, gs:// addresses, TFDS names) into sources."""

import glob
import logging
import os
import re
import stat
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import fsspec

from bert_jax.data.corpus import is_corpus
from bert_jax.data.readers import memory, names, tfds
from bert_jax.data.readers.context import Source, raise_if_transient
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.versions import local_version
from bert_jax.errors import BertJaxError, InputError
from bert_jax.storage.files import PathLike, as_path, is_remote, path_list
from bert_jax.storage.own_files import VECTOR_SUFFIXES
from bert_jax.storage.ownership import is_result_table, outputs_among
from bert_jax.storage.staging import is_leftover

log = logging.getLogger(__name__)

_SPLIT = re.compile(r"(?i)(?<![a-z])(train|dev|valid|validation|test)(?![a-z])")
_NAMES_LISTED = 20


@dataclass
class _Listing:
    """What is at a path, by full names."""

    files: dict[str, tuple[int, str]] = field(default_factory=dict)  # Each one's size and version.
    others: list[str] = field(default_factory=list)  # Hidden entries, pipes, devices and broken links.
    errors: dict[str, OSError] = field(default_factory=dict)  # For what may be data, but cannot be opened.


def find_sources(
    data: PathLike | Sequence[PathLike],
    *,
    quiet: bool = False,
    one_split: bool = False,
    also: Collection[str] = (),
    skip_unreadable: bool = False,
) -> list[Source]:
    """In the order given, and by name within a folder or a glob. A file given twice is read once.

    With `one_split`, a folder that holds all the splits of a dataset is refused.
    In a folder, files with one of the suffixes in `also` are data too, whatever their names.
    Unless `quiet`, all that a folder holds and that is not read is listed.
    """
    if not (entries := path_list(data)):
        raise InputError("No data was given. Name a file, a folder, a glob or tfds:NAME with --data.")
    sources: dict[object, Source] = {}
    for entry in entries:
        try:
            found = _expand(entry, quiet, one_split, also, skip_unreadable)
        except BertJaxError:
            raise
        except Exception as error:  # The GCS client and its HTTP library each have their error classes.
            raise_if_transient(error, entry)
            if not (isinstance(error, OSError) or is_remote(entry)):
                raise
            raise InputError(f"Cannot read {entry}: {error}. Check the path and your access.") from error
        before = len(sources)
        for source in found:
            sources.setdefault((source.name, source.rows), source)
        if len(sources) < before + len(found) and not quiet:
            log.warning("%s names files that were already given. Each is read once.", entry)
    return list(sources.values())


def refuse_test_split(data: Sequence[str], *, labelled: bool = False) -> None:
    """For data that trains or picks an epoch. A test split named by file or glob is the user's choice."""
    for entry in data:
        if entry.startswith((tfds.PREFIX, memory.PREFIX)) or not (folder := as_path(entry)).is_dir():
            continue
        files = [source.name.removeprefix(f"{folder}/") for source in find_sources(entry, quiet=True)]
        if tests := names.in_test_split(files, alone=labelled):
            raise InputError(
                f"{entry} holds the test split {tests[0]}, which cannot score a model that was trained "
                f"or chosen on it. Name the files to use; or, for all of them, give '{folder}/**'."
            )


def _expand(
    entry: str, quiet: bool, one_split: bool, also: Collection[str], skip_unreadable: bool
) -> list[Source]:
    if entry.startswith(tfds.PREFIX):
        return tfds.find_slices(entry)
    if entry.startswith(memory.PREFIX):
        return [memory.find_table(entry)]
    if _is_text(entry):
        raise InputError(
            f"{textwrap.shorten(entry, 80, placeholder='...')} does not exist. Check the path; "
            'or, if it is a text, give texts in Python as {"text": texts}.'
        )
    if not entry or ("://" in entry and not is_remote(entry)):
        raise InputError(f"'{entry}' is not a local path or a gs:// address. Download the data first.")
    path = str(as_path(entry))
    if not glob.has_magic(path) and is_corpus(path):
        raise InputError(
            f"{entry} is a prepared corpus, and this needs text. Give the files that it was made from."
        )
    listing = _Listing(dict(_list_remote(path))) if is_remote(path) else _list_local(path)
    if listing.errors and not (skip_unreadable and listing.files):
        raise next(iter(listing.errors.values()))
    if path in (files := listing.files):
        return [Source(path, *files[path])]

    root = path
    while glob.has_magic(root) and not os.path.isdir(root):
        root = os.path.dirname(root)

    def inside(full_names: Iterable[str]) -> list[str]:
        return [name.removeprefix(root).lstrip("/") for name in full_names]

    relative = dict(zip(inside(files), files, strict=True))
    outputs = _earlier_outputs(relative) if under_earlier_rules() else {*inside(outputs_among(files.keys()))}
    chosen = names.choose_data([name for name in relative if name not in outputs], also)
    if not chosen:  # With nothing else there, it is the predictions that the user wants read.
        chosen = names.choose_data(inside(filter(is_result_table, files)))
    if not chosen:
        what = "holds no data files" if files or os.path.isdir(path) else "does not exist"
        raise InputError(f"{entry} {'matches no data files' if root != path else what}. Check the path.")
    if one_split and "dataset_dict.json" in relative and root == path:
        splits = sorted({name.partition("/")[0] for name in chosen if "/" in name})
        if len(splits) > 1:
            found, example = ", ".join(splits), os.path.join(entry, splits[0])
            raise InputError(f"{entry} holds the splits {found}. Give one of them, such as {example}.")
    if not quiet:
        splits = sorted({match[1].lower() for name in chosen if (match := _SPLIT.search(name))})
        if len(splits) > 1:
            problem = f"{entry} holds the splits {', '.join(splits)}, which are read as one"
            log.warning(f"{problem}. Name one to read it alone.")
        unread = relative.keys() - chosen
        not_data = [*unread - outputs, *inside(listing.others)]
        _report_skipped(entry, "they are not named like data files", not_data)
        _report_skipped(entry, "they are results, or belong to a model, a run or a corpus", unread & outputs)
        _report_skipped(entry, "they cannot be opened", inside(listing.errors))
    return [Source(relative[name], *files[relative[name]], named=False) for name in chosen]


def _is_text(entry: str) -> bool:
    """Whether something that is not there looks more like a text than like a path."""
    if not entry.strip() or is_remote(entry) or entry.startswith(("/", "./", "../", "~")):
        return False
    has_spaces = len(entry.split()) > 1
    if (not has_spaces and re.search(r"[/*?\[]|\.\w", entry)) or names.suffix(entry) in names.DATA_SUFFIXES:
        return False
    return "\0" in entry or not (
        os.path.lexists(entry) or (len(entry) < 1000 and glob.glob(entry, recursive=True))
    )


def _list_local(path: str) -> _Listing:
    matches = [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True))
    listing, visited = _Listing(), set[str]()
    found = [name for match in matches for name in _walk(match, visited, listing)]
    # Links can lead to one folder by several ways, and only the shortest counts.
    folders = sorted({os.path.dirname(name) for name in found}, key=lambda folder: (len(folder), folder))
    shortest = set({os.path.realpath(folder): folder for folder in reversed(folders)}.values())
    for name in (name for name in found if os.path.dirname(name) in shortest):
        try:
            status = os.stat(name)
        except OSError as error:
            if os.path.islink(name) and not names.is_data(os.path.basename(name)):
                listing.others.append(name)
            else:
                listing.errors[name] = error
            continue
        if stat.S_ISREG(status.st_mode):
            listing.files[name] = status.st_size, local_version(status)
        elif name == path:
            raise InputError(f"{path} is a pipe or a device, which cannot be read twice. Save it as a file.")
        else:
            listing.others.append(name)
    return listing


def _walk(path: str, visited: set[str], listing: _Listing) -> Iterator[str]:
    """Follows links, but enters no folder twice. What it passes over goes into `listing`."""
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) not in visited:
        visited.add(real)
        try:
            inside = sorted(os.listdir(path))
        except OSError as error:
            listing.errors[path], inside = error, []
        for name in inside:
            if is_leftover(name):  # Of a command that is writing here, perhaps this one.
                continue
            if name.startswith(".") or name == "lost+found":
                listing.others.append(os.path.join(path, name))
            else:
                yield from _walk(os.path.join(path, name), visited, listing)


def _list_remote(path: str) -> Iterator[tuple[str, tuple[int, str]]]:
    bucket = fsspec.filesystem("gs")
    matches = bucket.glob(path, detail=True) if glob.has_magic(path) else bucket.find(path, detail=True)
    for name, info in list(matches.items()):
        if info["type"] == "directory":
            matches |= bucket.find(name, detail=True)
    for name, info in matches.items():
        if info["type"] == "file" and not name.endswith("/"):
            yield f"gs://{name}", (int(info["size"]), str(info.get("generation") or info.get("updated")))


def _earlier_outputs(files: Collection[str]) -> set[str]:
    """What version 0.2.0 left out: stored vectors, and all of a subfolder with a tokenizer."""
    marks = (re.fullmatch(r"(.*?/)(tokenizer/)?tokenizer_config\.json", name) for name in files)
    folders = tuple(mark[1] for mark in marks if mark)
    groups = ({name[:-4] + end for end in VECTOR_SUFFIXES} for name in files if name.endswith(".npy"))
    vectors = {name for group in groups if all(x in files for x in group) for name in group}
    return vectors | {name for name in files if name.startswith(folders)}


def _report_skipped(entry: str, reason: str, skipped: Collection[str]) -> None:
    if skipped:
        level = logging.INFO if all(map(names.is_clutter, skipped)) else logging.WARNING
        log.log(level, f"Skipped in {entry}, as {reason}: {listed(skipped)}. Name a file to have it read.")


def listed(skipped: Collection[str]) -> str:
    ordered = sorted(skipped, key=lambda name: (names.is_clutter(name), name))
    if len(ordered) > _NAMES_LISTED:  # So that one large subfolder or one format does not hide the others.
        ordered = _grouped(ordered)
    return ", ".join(ordered)


def _grouped(files: Sequence[str]) -> list[str]:
    """Five or more in one subfolder, or outside any with one suffix, become a pattern and a count."""

    def pattern(name: str) -> str:
        ending = names.suffix(name)
        return f"{name.partition('/')[0]}/*" if "/" in name else f"*.{ending}" if ending.isalpha() else "*"

    counts = Counter(map(pattern, files))
    rare = [name for name in files if counts[pattern(name)] < 5]
    return rare + [f"{shared} ({count:,} files)" for shared, count in counts.items() if count >= 5]
