"""Which files of a folder hold its weights, and PyTorch's own files, read beside PyTorch."""

import io
import json
import os
import pickle
import shutil
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import bert_jax
from bert_jax import InputError
from bert_jax.interop.weight_files.torch_file import read_torch_file
from tests.support import assert_close

EXPORT = Path(__file__).parents[1] / "stored/1/export"
BOTH_FORMATS = pytest.mark.parametrize("is_zip", [True, False])


@pytest.fixture
def bare(tmp_path):
    return shutil.copytree(EXPORT, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))


def saved(torch, state, is_zip):
    torch.save(state, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    return file.getvalue()


def write_shards(folder, entry, save):
    tensors, (stem, ending) = load_file(EXPORT / "model.safetensors"), entry.split(".")
    homes = {name: f"{stem}-0000{n % 2 + 1}-of-00002.{ending}" for n, name in enumerate(tensors)}
    for home in set(homes.values()):
        save({name: x for name, x in tensors.items() if homes[name] == home}, folder / home)
    (folder / f"{entry}.index.json").write_text(json.dumps({"weight_map": homes}))
    return tensors


def assert_is_the_stored_model(folder):
    assert_close(bert_jax.load_model(folder).params, bert_jax.load_model(EXPORT).params, 0)


@BOTH_FORMATS
def test_tensors_read_as_torch_wrote_them(torch, is_zip):
    base = torch.randn(6, 10, generator=torch.Generator().manual_seed(0))
    state = torch.nn.Linear(3, 2).state_dict()  # It has attributes as well as items.
    state |= {"tied": base, "turned": base.T, "cut": base[2:5, 1::3], "parameter": torch.nn.Parameter(base)}
    state |= {"spread": torch.arange(4).expand(2, 4), "scalar": torch.tensor(1.5), "none": torch.zeros(0, 3)}
    state |= {str(dtype): base.to(dtype) for dtype in (torch.float16, torch.bfloat16, torch.float64)}
    read = read_torch_file(io.BytesIO(saved(torch, state, is_zip)), "file")
    assert list(read) == list(state)
    for name, tensor in state.items():
        np.testing.assert_array_equal(read[name].astype(float), tensor.detach().double().numpy(), strict=True)


@BOTH_FORMATS
def test_a_folder_of_pytorch_files_loads(torch, bare, is_zip):
    def save(tensors, path):
        path.write_bytes(saved(torch, OrderedDict((n, torch.tensor(x)) for n, x in tensors.items()), is_zip))

    tensors = write_shards(bare, "pytorch_model.bin", save)
    assert_is_the_stored_model(bare)
    for file in bare.glob("pytorch_model*"):
        file.unlink()
    save(tensors, bare / "pytorch_model.bin")
    assert_is_the_stored_model(bare)


@BOTH_FORMATS
def test_a_pickle_that_would_run_code_is_refused_unrun(torch, tmp_path, is_zip):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content in (saved(torch, {"weight": MakesAFolder()}, is_zip), pickle.dumps(MakesAFolder())):
        with pytest.raises(InputError, match=r"holds posix\.mkdir"):
            read_torch_file(io.BytesIO(content), "file")
    assert not (tmp_path / "made").exists()


@BOTH_FORMATS
def test_a_file_cut_short_or_of_another_kind_is_refused(torch, is_zip):
    content = saved(torch, {"weight": torch.ones(50)}, is_zip)
    for length in range(0, len(content), 7):
        with pytest.raises(InputError):
            read_torch_file(io.BytesIO(content[:length]), "file")
    with pytest.raises(InputError, match="more than a model's weights"):
        read_torch_file(io.BytesIO(saved(torch, {"epoch": 3, "model": {}}, is_zip)), "file")


def test_the_index_decides_which_shards_are_read(bare):
    tensors = write_shards(bare, "model.safetensors", save_file)
    save_file({name: x + 1 for name, x in tensors.items()}, bare / "model-00003-of-00003.safetensors")
    assert_is_the_stored_model(bare)
    (bare / "model-00002-of-00002.safetensors").rename(bare / "model-aside.safetensors")
    with pytest.raises(InputError, match=r"lacks model-00002-of-00002\.safetensors"):
        bert_jax.load_model(bare)
    (bare / "model.safetensors.index.json").unlink()
    with pytest.raises(InputError, match="differs between two files"):
        bert_jax.load_model(bare)
