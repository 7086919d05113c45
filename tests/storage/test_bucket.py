"""Outages, refusals and placeholders, through the file system class that production uses."""

import fsspec
import pytest

import bert_jax
from bert_jax import InputError, ResumableError
from bert_jax.storage.files import as_path, write_text
from tests.fakes.gcs import Bucket, FakeGcs
from tests.fakes.network import offline
from tests.support import finish, pretrain_command, start

pytestmark = pytest.mark.slow


@offline
def test_a_passing_fault_is_waited_out_and_a_lasting_one_is_resumable(monkeypatch):
    with FakeGcs() as gcs:
        from gcsfs.extended_gcsfs import ExtendedGcsFileSystem

        path = as_path("gs://bucket/run/file")
        assert isinstance(fsspec.filesystem("gs"), ExtendedGcsFileSystem)
        write_text(path, "first")
        assert path.parent.is_dir()
        for status in (401, 403, 429, 502, 503):
            fault = gcs.fail(status, times=1)
            write_text(path, str(status))
            assert (fault.hits, path.read_text()) == (1, str(status))

        monkeypatch.setattr("bert_jax.storage.bucket.OUTAGE_SECONDS", 0)
        gcs.fail(403)
        for use in (path.read_text, path.exists, path.parent.is_dir, lambda: write_text(path, "")):
            with pytest.raises(ResumableError, match="Could not reach gs://bucket: Forbidden"):
                use()


@offline
def test_access_that_was_never_granted_is_bad_input():
    with FakeGcs() as gcs:
        gcs.buckets["theirs"] = Bucket(denied=("read", "write", "metadata"))
        with pytest.raises(InputError, match=r"gs://theirs refuses access.*objectAdmin"):
            as_path("gs://theirs/run").is_dir()
        gcs.buckets["objects-only"] = Bucket(denied=("metadata",))
        write_text(as_path("gs://objects-only/run/file"), "")
        as_path("gs://objects-only/run/folder").mkdir(parents=True, exist_ok=True)


@offline
@pytest.mark.exhaustive
def test_a_bucket_that_is_down_at_the_start_is_retried_and_then_resumable(story_corpus):
    with FakeGcs() as gcs:
        faults = {
            s: gcs.fail(s, when=lambda request, s=s: f"/b/down{s}/" in request.path) for s in (502, 503)
        }
        commands = [
            pretrain_command(story_corpus.path, "gs://down502/run", 2),
            pretrain_command("gs://down503/corpus", "gs://bucket/run", 2),
        ]
        for process in list(map(start, commands)):
            errors = finish(process, 75)
            assert "Could not reach" in errors
            assert "Traceback" not in errors
        assert all(fault.hits > 3 for fault in faults.values())


@offline
def test_a_folder_made_in_the_console_is_empty(stories, small_bert):
    with FakeGcs() as gcs:
        for name in ("text", "corpus", "export", "run", "run/checkpoints"):
            gcs.put(f"gs://bucket/{name}/", b"")
        gcs.put("gs://bucket/text/stories.jsonl", stories.read_bytes())
        assert bert_jax.prepare("gs://bucket/text", "gs://bucket/corpus").tokens
        assert bert_jax.load_model(bert_jax.export(small_bert, "gs://bucket/export")).parameters
        finish(start(pretrain_command("gs://bucket/corpus", "gs://bucket/run", 2)))
        gcs.put("gs://bucket/full/full/notes.txt", b"")
        with pytest.raises(InputError, match="already holds other files"):
            bert_jax.prepare(stories, "gs://bucket/full")
