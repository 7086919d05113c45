"""The model for one call of `predict`, `embed` or the like, which may be one of many in a server."""

import itertools
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sized
from contextlib import suppress

from bert_jax.inference.models import Model, load_model
from bert_jax.interop.families import check_supported
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path, PathLike, is_remote
from bert_jax.storage.hub_download import cached_snapshot
from bert_jax.storage.locate import locate

_MOST_MODELS, _MOST_BYTES = 4, 2**30  # The newest model is kept whatever its size.
_INPUTS_OF_A_JOB = 1000
_MOST_FILES = 2000  # A folder with more is loaded again, since looking through it would take as long.
_Version = list[tuple[object, ...]]

_kept: OrderedDict[str, tuple[_Version, Model]] = OrderedDict()
_lock = threading.Lock()
_loading = threading.Lock()  # Calls that name a new model at once load it once.


def model_for_call(model: Pretrained | PathLike, inputs: object = ()) -> Model:
    """More calls are expected of a model that the caller holds, or names for the second time.

    Such a model compiles for all lengths at once, unless its `inputs` are files or a long list.
    """
    if isinstance(model, Pretrained):
        is_held = (loaded := load_model(model)) is model
    else:
        loaded, is_held = _named(os.fspath(model))
    if is_held and not _is_job(inputs):
        loaded.enter_service()
    return loaded


def forget_models() -> None:
    """Frees the models that calls have named, so that training has the devices' memory."""
    with _lock:
        _kept.clear()


def _is_job(inputs: object) -> bool:
    first = inputs[0] if isinstance(inputs, list | tuple) and inputs else None
    are_files = isinstance(inputs, str | os.PathLike) or isinstance(first, os.PathLike)
    return are_files or (isinstance(inputs, Sized) and len(inputs) >= _INPUTS_OF_A_JOB)


def _named(name: str) -> tuple[Model, bool]:
    """The model, and whether it was loaded already."""
    is_local = not is_remote(name) and os.path.exists(folder := os.path.expanduser(name))
    if is_local:
        version = _version(folder)
    else:  # The Hub is asked each time, since a name may come to mean a newer commit.
        version = _commit(locate(name, weights=True, check=check_supported)) if name in _kept else None
    if model := _find(name, version):
        return model, True
    with _loading:
        if model := _find(name, version):
            return model, True
        model = load_model(name)
        if not is_local and not is_remote(name):
            version = _commit(cached_snapshot(name))
        with _lock:
            _kept.pop(name, None)
            if version:
                _kept[name] = version, model
            while len(_kept) > _MOST_MODELS or (len(_kept) > 1 and _kept_bytes() > _MOST_BYTES):
                _kept.popitem(last=False)
    return model, False


def _find(name: str, version: _Version | None) -> Model | None:
    with _lock:
        if name not in _kept or _kept[name][0] != version:
            return None
        _kept.move_to_end(name)
        return _kept[name][1]


def _kept_bytes() -> int:
    return sum(4 * model.parameters + len(model.onnx or b"") for _, model in _kept.values())


def _commit(snapshot: Path | None) -> _Version | None:
    return snapshot and [(str(snapshot),)]


def _version(folder: str) -> _Version | None:
    """It differs after any file in the folder is written, added or removed. None if that cannot be told."""
    with suppress(OSError):
        files = [(x.path, x.stat()) for x in itertools.islice(_files_in(folder), _MOST_FILES)]
        if len(files) < _MOST_FILES:
            return [(path, x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for path, x in files]
    return None


def _files_in(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            yield from _files_in(entry.path) if entry.is_dir() else [entry]
