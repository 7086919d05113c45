"""Each client has an environment of its own, which stays in pytest's cache between runs."""

import shutil

import pytest

from tests.interop.clients.running import node_project, python_with


@pytest.fixture(scope="session")
def older_python(pytestconfig, torch):
    """optimum-onnx needs transformers 4."""
    needs = "transformers>=4.57,<5", "optimum-onnx[onnxruntime]", "sentence-transformers<6"
    same_torch = f"torch=={torch.__version__.partition('+')[0]}"
    return python_with(pytestconfig.cache.mkdir("transformers-4"), *needs, same_torch)


@pytest.fixture(scope="session")
def infinity_python(pytestconfig):
    """infinity-emb 0.0.78 does not start with the newest versions that it allows."""
    needs = "infinity-emb[server,torch,optimum]", "optimum<2", "pyarrow<22", "transformers<4.49", "torch<2.9"
    return python_with(pytestconfig.cache.mkdir("infinity-emb"), *needs)


@pytest.fixture(scope="session")
def npm_folder(pytestconfig):
    if not shutil.which("npm"):
        pytest.skip("transformers.js needs Node and npm.")
    return node_project(pytestconfig.cache.mkdir("transformers-js"))
