import logging
import os
import tempfile
from pathlib import Path

# Set before JAX, libtpu or a Google client is imported: none of them may look for a cloud host.
os.environ.update(
    JAX_PLATFORMS="cpu",
    TPU_SKIP_MDS_QUERY="1",
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:9",
    GCE_METADATA_ROOT="127.0.0.1:9",
    GCE_METADATA_IP="127.0.0.1:9",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    JAX_COMPILATION_CACHE_DIR=os.path.join(tempfile.gettempdir(), "bert-jax-test-cache"),
    XLA_FLAGS="--xla_backend_optimization_level=0",  # Compiling these models takes longer than running.
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.2",
)

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 4)  # In this process only; commands run by tests have one.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("BERT_JAX_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BERT_JAX_TEST_DATA does not name a folder of real corpora (see docs/testing.md)")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def _logs_reach_caplog():
    """The command line gives the package's logger its own handler, which would outlive a test."""
    logger = logging.getLogger("bert_jax")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.INFO)


@pytest.fixture(scope="session")
def stories(tmp_path_factory):
    """A JSON Lines file of made-up documents."""
    from tests.support import write_stories

    return write_stories(tmp_path_factory.mktemp("stories") / "stories.jsonl")


@pytest.fixture(scope="session")
def story_corpus(stories, tmp_path_factory):
    from bert_jax import prepare

    return prepare(stories, tmp_path_factory.mktemp("story-corpus"), overrides=["text.heldout_share=0.1"])


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def small_bert(story_corpus, tmp_path_factory):
    """An export of an untrained model, with a tokenizer for the stories."""
    from bert_jax import export
    from tests.support import untrained

    model = untrained(story_corpus.tokenizer, settings={"model.num_layers": 1}, liveliness=0.02)
    return export(model, tmp_path_factory.mktemp("small-bert"))
