import json
import random

import numpy as np
import pytest

from bert_jax.data.preparation import parts
from bert_jax.tokenization import load_tokenizer

WORDS = [first + second for first in "bcdfghklmn" for second in ("at", "ob", "ip", "ow", "ug")]


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    path = tmp_path_factory.mktemp("tokenizer") / "vocab.txt"
    path.write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "[", "]", "sep", *WORDS]))
    return load_tokenizer(path)


@pytest.fixture(scope="session")
def documents():
    """400 documents, with one to six sentences, each on its own line."""
    generator = random.Random(0)

    def sentence():
        return " ".join(generator.choices(WORDS, k=generator.randint(5, 12))).capitalize() + "."

    return ["\n".join(sentence() for _ in range(generator.randint(1, 6))) for _ in range(400)]


@pytest.fixture
def write(tmp_path):
    def write_json_lines(documents, name="data.jsonl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
        return str(tmp_path / name)

    return write_json_lines


@pytest.fixture
def small_parts(monkeypatch):
    """Makes 400 documents take the paths that gigabytes do."""
    monkeypatch.setattr(parts, "BATCH_CHARACTERS", 1000)
    monkeypatch.setattr(parts, "PART_CHARACTERS", 8000)
    monkeypatch.setattr(parts, "UNIT_BYTES", 20_000)


@pytest.fixture(scope="session")
def stored():
    def stored_documents(corpus, split):
        """Each document's ids with their markers, read back through the store."""
        stream = corpus.stream(split)
        ids, _ = stream.read(0, stream.size)
        return [tuple(part.tolist()) for part in np.split(ids, np.flatnonzero(ids == stream.document_id))[1:]]

    return stored_documents
