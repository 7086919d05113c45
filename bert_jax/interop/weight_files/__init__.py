"""Reads the tensors in a model's folder, by the names that its files give them."""

import ml_dtypes
import numpy as np
import safetensors

from bert_jax.errors import InputError
from bert_jax.interop.families import Tensors
from bert_jax.interop.weight_files.torch_file import read_torch_file
from bert_jax.storage.files import Path
from bert_jax.storage.locate import weight_files

_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16, "I64": "<i8", "I32": "<i4"}
_DTYPES |= {"U8": "u1", "BOOL": "?"}  # Of the causal masks that some GPT-2 files store.


def read_tensors(folder: Path, name: str) -> Tensors:
    """From safetensors or PyTorch's files: one, or the shards that an index names."""
    files = weight_files(folder) or sorted(x for x in folder.iterdir() if x.match("model*.safetensors"))
    if not files:
        raise InputError(f"{name} has no model.safetensors or pytorch_model.bin. Use a complete copy.")
    if absent := [path.name for path in files if not path.exists()]:
        raise InputError(f"{name} lacks {absent[0]}, which its index names. Use a complete copy.")
    tensors: Tensors = {}
    for path in files:
        if path.suffix == ".safetensors":
            part = _read_safetensors(path)
        else:
            with path.open("rb") as file:
                part = read_torch_file(file, str(path))
        if differing := [
            key for key in part if key in tensors and not np.array_equal(part[key], tensors[key])
        ]:
            raise InputError(f"{differing[0]} differs between two files of {name}. Remove the stale one.")
        tensors |= part
    return tensors


def _read_safetensors(path: Path) -> Tensors:
    try:
        return {
            key: np.frombuffer(view["data"], _DTYPES[view["dtype"]]).reshape(view["shape"])
            for key, view in safetensors.deserialize(path.read_bytes())
        }
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Download or export the model again.") from error
    except KeyError as error:
        raise InputError(f"{path} holds {error} weights. Use a copy that is not quantised.") from error
