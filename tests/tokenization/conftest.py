import functools

import pytest

from bert_jax.errors import BertJaxError
from bert_jax.storage.locate import locate


@pytest.fixture(scope="session")
def hub():
    """The folder of a Hub model's tokenizer files."""

    @functools.cache
    def fetch(name):
        try:
            return locate(name)
        except BertJaxError as error:
            pytest.skip(str(error))

    return fetch


@pytest.fixture(scope="session")
def udhr(real_data):
    return [line for path in sorted(real_data.glob("udhr/*.txt")) for line in path.read_text().splitlines()]


@pytest.fixture(scope="session")
def auto_tokenizer():
    transformers = pytest.importorskip("transformers")
    return lambda folder: transformers.AutoTokenizer.from_pretrained(str(folder))
