import os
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
)

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("BERT_JAX_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BERT_JAX_TEST_DATA does not name a folder of real corpora (see docs/testing.md)")
    return Path(folder).resolve()
