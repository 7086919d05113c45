import pytest

from bert_jax import InputError, lock
from bert_jax.files import as_path
from tests.fakes.gcs import FakeGcs
from tests.fakes.network import offline


@offline
def test_a_bucket_folder_is_held_by_a_live_run_but_not_by_a_dead_one(monkeypatch):
    monkeypatch.setattr(lock, "_RENEW_SECONDS", 0.2)
    with FakeGcs() as gcs:
        folder = as_path("gs://bucket/run")
        with (
            lock.exclusive(folder),
            pytest.raises(InputError, match="Another run is using"),
            lock.exclusive(folder),
        ):
            pass
        gcs.put("gs://bucket/run/.lock", b'{"owner": "preempted", "renewed": 1000}')
        with lock.exclusive(folder):
            assert b"preempted" not in (folder / ".lock").read_bytes()
        assert not gcs.files("gs://bucket/run/")
