import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.data.preparation import workspace
from bert_jax.storage import lock
from bert_jax.storage.files import as_path
from tests.fakes.gcs import FakeGcs
from tests.fakes.network import offline


def test_a_local_lock_leaves_only_what_its_holder_wrote(tmp_path):
    folder = as_path(tmp_path / "runs" / "new")
    for written in ([], ["run.json"]):
        with lock.exclusive(folder):
            with pytest.raises(InputError, match="Another run is using"), lock.exclusive(folder):
                pass
            for name in written:
                (folder / name).touch()
        assert [path.name for path in tmp_path.rglob("*")] == (written and ["runs", "new", *written])


@offline
@pytest.mark.slow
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

        lost = threading.Event()
        with lock.exclusive(folder, lambda _: lost.set()):
            gcs.put("gs://bucket/run/.lock", b'{"owner": "successor", "renewed": 1000}')
            assert lost.wait(30)
        assert b"successor" in gcs.files()["gs://bucket/run/.lock"]


class RacingGcs(FakeGcs):
    """Holds back the first upload until a second has arrived, so that both writers have looked first."""

    def __init__(self):
        super().__init__()
        self.uploads, self.arrived = 0, threading.Condition(self.lock)

    def respond(self, request):
        if request.path.startswith("/upload"):
            self.uploads += 1
            self.arrived.notify_all()
            self.arrived.wait_for(lambda: self.uploads >= 2, 30)
        return super().respond(request)


@pytest.mark.slow
@offline
def test_of_two_writers_at_once_one_wins():
    both_tried = threading.Barrier(2)

    def wins(_):
        try:
            with lock.exclusive(as_path("gs://bucket/run")):
                both_tried.wait(60)
                return True
        except InputError:
            both_tried.wait(60)
            return False

    for lapsed in (False, True):
        with RacingGcs() as gcs, ThreadPoolExecutor(2) as pool:
            if lapsed:
                gcs.put("gs://bucket/run/.lock", b'{"owner": "preempted", "renewed": 1000}')
            assert sorted(pool.map(wins, range(2))) == [False, True]


@pytest.mark.slow
@offline
def test_prepare_takes_the_lock(stories, monkeypatch):
    monkeypatch.setattr(lock, "_RENEW_SECONDS", 0.2)
    with FakeGcs() as gcs:
        with (
            workspace.claim(as_path("gs://bucket/corpus")),
            pytest.raises(InputError, match="Another process is preparing"),
        ):
            bert_jax.prepare(stories, "gs://bucket/corpus")
        assert bert_jax.prepare(stories, "gs://bucket/corpus").tokens
        assert not gcs.files("gs://bucket/corpus/.preparing")
