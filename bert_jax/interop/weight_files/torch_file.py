"""Reads the tensors of a `pytorch_model.bin`, without PyTorch and without running what the file names.

The file is a pickle. Its few usual names are given stand-ins that only describe arrays; any other is refused.
"""

import pickle
import struct
import zipfile
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from bert_jax.errors import InputError

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
}


class _Storage(NamedTuple):
    key: str
    dtype: np.dtype


class _Tensor(NamedTuple):
    """Offsets and strides count elements."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def view(self, content: bytes) -> np.ndarray:
        """NumPy refuses a view that reaches outside `content`."""
        dtype = self.storage.dtype
        if not content and all(self.shape):  # NumPy takes an empty buffer for one of any size.
            raise ValueError("a tensor has no data")
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, content, self.offset * dtype.itemsize, strides)


class _StateDict(dict[str, Any]):
    """Unlike a plain dict, it takes the attributes that PyTorch sets."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], name: str) -> None:
        super().__init__(file, encoding="utf-8")
        self._name = name
        self.dtypes: dict[str, np.dtype] = {}  # Of each storage.

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return lambda *items: _StateDict(*items)
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *fields: _Tensor(*fields[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in _DTYPES:
                return name
        raise InputError(
            f"{self._name} holds {module}.{name}, and bert-jax reads only plain float weights from a pickle, "
            "since anything else could run code. Use a copy in safetensors that is not quantised."
        )

    def persistent_load(self, description: Any) -> _Storage:
        _, kind, key, _device, _size, *view = description
        if any(view):
            raise ValueError("it has views of storages, which PyTorch stopped writing in 0.4")
        return _Storage(key, self.dtypes.setdefault(key, np.dtype(_DTYPES[kind])))


def read_torch_file(file: IO[bytes], name: str) -> dict[str, np.ndarray]:
    """Of what `torch.save` writes for a state dict: a zip archive since PyTorch 1.6, and a stream before."""
    try:
        is_zip = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        state, storages = (_read_zip if is_zip else _read_legacy)(file, name)
        if not isinstance(state, dict) or not all(isinstance(x, _Tensor) for x in state.values()):
            raise InputError(
                f"{name} holds more than a model's weights, as a training checkpoint does. "
                "Save the model with save_pretrained."
            )
        return {str(key): tensor.view(storages[tensor.storage.key]) for key, tensor in state.items()}
    except InputError:
        raise
    except Exception as error:  # A damaged pickle may raise anything.
        raise InputError(f"{name} is damaged ({error}). Download the model again.") from error


def _read_zip(file: IO[bytes], name: str) -> tuple[Any, dict[str, bytes]]:
    with zipfile.ZipFile(file) as archive:
        root = zipfile.Path(archive, archive.namelist()[0].partition("/")[0] + "/")
        if (root / "byteorder").exists() and (root / "byteorder").read_bytes() != b"little":
            raise InputError(f"{name} was saved on a big-endian machine. Use a copy in safetensors.")
        with (root / "data.pkl").open("rb") as description:
            unpickler = _Unpickler(description, name)
            state = unpickler.load()
        return state, {key: (root / "data" / key).read_bytes() for key in unpickler.dtypes}


def _read_legacy(file: IO[bytes], name: str) -> tuple[Any, dict[str, bytes]]:
    """Five pickles, then each storage after its length. The bytes are little-endian on any machine."""
    if _Unpickler(file, name).load() != _LEGACY_MAGIC:
        raise ValueError("it does not start as PyTorch's files do")
    _protocol, _system = (_Unpickler(file, name).load() for _ in range(2))
    unpickler = _Unpickler(file, name)
    state, storages = unpickler.load(), {}
    for key in _Unpickler(file, name).load():
        size = struct.unpack("<Q", file.read(8))[0] * unpickler.dtypes[key].itemsize
        storages[key] = file.read(size)
        if len(storages[key]) < size:
            raise ValueError("it is cut short")
    return state, storages
