"""Downloads and uploads through the real Hub client, against a fake on loopback."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.errors import ResumableError
from bert_jax.inference.models import load_model
from bert_jax.storage.locate import locate, model_files
from bert_jax.tpu.launcher.storage import open_folder
from bert_jax.tpu.launcher.worker.hub_cache import fill_cache, staged_model
from tests.fakes.gcs import FakeGcs
from tests.fakes.hub import FakeHub
from tests.fakes.network import offline
from tests.support import assert_close

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored/1"
EXPORT = STORED / "export"


@offline
def test_only_what_a_model_needs_is_downloaded(tmp_path):
    bare = shutil.copytree(EXPORT, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    modules = json.dumps([{"path": ""}, {"path": "1_Pooling"}, {"path": "2_Dense"}]).encode()
    index = json.dumps({"weight_map": {"a": "pytorch_model-1.bin", "b": "pytorch_model-2.bin"}}).encode()
    needed = {"modules.json": modules, "pytorch_model.bin.index.json": index}
    needed |= dict.fromkeys(["pytorch_model-1.bin", "pytorch_model-2.bin", "sentence_bert_config.json"], b"1")
    needed |= dict.fromkeys(
        ["1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors"], b"2"
    )
    others = ["pytorch_model-3.bin", "2_Dense/pytorch_model.bin", "onnx/config.json", "onnx/model.onnx"]
    with FakeHub(tmp_path / "cache") as hub:
        hub.push("lab/modules", bare, needed | dict.fromkeys(others, b"3"))
        folder = locate("lab/modules", weights=True)
        files = {x.relative_to(folder).as_posix() for x in Path(folder).rglob("*") if x.is_file()}
        assert files == set(model_files(folder)) == {*needed, *(x.name for x in bare.iterdir())}
        hub.is_down = True
        assert locate("lab/modules", weights=True) == folder

        hub.is_down, hub.downloads = False, []
        hub.push("lab/decoder", EXPORT, {"config.json": b'{"model_type": "mamba"}'})
        with pytest.raises(InputError, match="lab/decoder is a mamba model"):
            bert_jax.load_model("lab/decoder")
        assert "model.safetensors" not in hub.downloads


@offline
def test_an_export_is_pushed_or_stays_whole_with_one_message(tmp_path, monkeypatch, capsys):
    def push(name):
        capsys.readouterr()
        code = main(
            ["export", str(STORED / "tuned"), f"--out={out}", "--license=mit", f"--push-to-hub={name}"]
        )
        assert bert_jax.load_model(out).head == model.head
        return code, capsys.readouterr().err.splitlines()[-1]

    out, model = tmp_path / "out", bert_jax.load_model(STORED / "tuned")
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "no token"))
    with FakeHub(tmp_path / "cache") as hub:
        assert push("reviews") == (0, f"Uploaded to {hub.url}/our-lab/reviews.")
        assert hub.created == {"our-lab/reviews": "private"}
        (out / "private notes.txt").write_text("Mine.")
        assert push("our-lab/reviews")[0] == 0
        files = hub.files("our-lab/reviews")
        assert files == {x.name: x.read_bytes() for x in out.iterdir() if "private" not in x.name}
        assert 'MODEL = "our-lab/reviews"' in files["README.md"].decode()
        assert ModelCard(files["README.md"].decode()).data.license == "mit"
        downloaded = bert_jax.load_model("our-lab/reviews")
        assert_close(downloaded.params, model.params, 0)
        assert downloaded.head == model.head

        def fails(name, code, advice):
            ended, message = push(name)
            assert (ended, advice in message, f"whole in {out}" in message) == (code, True, True), message

        fails("their-lab/reviews", 2, "may not write there")
        hub.is_down = True
        fails("our-lab/reviews", 75, "Run the same command again")
        hub.is_down = False
        monkeypatch.setenv("HF_TOKEN", "hf_expired")
        fails("our-lab/reviews", 2, "does not accept the token")
        monkeypatch.delenv("HF_TOKEN")
        fails("our-lab/reviews", 2, "there is no Hugging Face token")
        assert hub.files("our-lab/reviews") == files


@offline
def test_a_mirror_without_trees_gives_any_revision_and_each_failure_has_its_advice(tmp_path, monkeypatch):
    def fails(name, error, advice):
        with pytest.raises(error, match=advice):
            locate(name, weights=True)

    def marked(name):
        return (locate(name, weights=True) / "merges.txt").read_text()

    with FakeHub(tmp_path / "cache") as hub:
        first = hub.tags["refs/pr/1"] = hub.push("lab/tides", EXPORT, {"merges.txt": b"first"})
        hub.push("lab/tides", EXPORT, {"merges.txt": b"second"})
        names = "lab/tides", "lab/tides@refs/pr/1", f"lab/tides@{first}"
        assert list(map(marked, names)) == ["second", "first", "first"]
        assert_close(bert_jax.load_model(names[1]).params, bert_jax.load_model(EXPORT).params, 0)

        fails("lab/tides@v9", InputError, "no branch, tag or commit v9")
        fails("lab/typo", InputError, "Check the name. If the model is private or gated, log in")
        hub.push("lab/gated", EXPORT)
        hub.gated.add("lab/gated")
        fails("lab/gated", InputError, "gated model. Accept its terms .*hf auth login")
        hub.push("lab/pooled", EXPORT, {"modules.json": b"[]"})
        hub.withheld.add("modules.json")
        fails("lab/pooled", InputError, "does not give it")
        hub.is_busy = True
        fails("lab/other", ResumableError, "again in a few minutes")
        assert marked("lab/tides") == "second"
        hub.is_down = True
        fails("lab/pooled", ResumableError, "could not be reached")  # Half a download is no model.
        assert list(map(marked, names)) == ["second", "first", "first"]

        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", "http://127.0.0.1:9")
        fails("lab/other", ResumableError, "could not be reached")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        fails("lab/other", InputError, "HF_HUB_OFFLINE")
        assert list(map(marked, names)) == ["second", "first", "first"]
        monkeypatch.undo()


@offline
def test_a_push_replaces_the_earlier_export_and_nothing_else(tmp_path, caplog):
    def push(model, out, **options):
        return bert_jax.export(model, tmp_path / out, push_to_hub=name, **options)

    name, plain = "our-lab/harbour", bert_jax.load_model(EXPORT)
    embedder = dataclasses.replace(plain, embedder=EmbedderConfig(pooling=("max",), seq_len=16))
    with FakeHub(tmp_path / "cache") as hub:
        push(embedder, "embedder")
        assert bert_jax.load_model(name).embedder == embedder.embedder
        hub.edit(name, {"notes/todo.txt": b"Mine."})
        folder = push(plain, "plain")
        assert hub.files(name).keys() == {"notes/todo.txt", *(x.name for x in folder.iterdir())}
        assert bert_jax.load_model(name).embedder is None

        for text in ("Edited here.", "Edited here again."):
            (folder / "README.md").write_text(text)
            push(plain, "plain")
            assert hub.files(name)["README.md"] == text.encode()
        hub.edit(name, {"README.md": b"Edited there."})
        folder = push(plain, "onnx", format="onnx")
        files = hub.files(name)
        assert (files["README.md"], "model.safetensors" in files) == (b"Edited there.", False)
        assert files["README.new.md"] == (folder / "README.md").read_bytes()
        assert "edited on the Hub" in caplog.text
        assert load_model(name).onnx == (folder / "model.onnx").read_bytes()

        for foreign in ("modules.json", "pytorch_model.bin", "added_tokens.json", "model.safetensors"):
            hub.edit(name, {foreign: b"Theirs."})
            with pytest.raises(InputError, match=f"it holds {foreign}, which no export"):
                push(plain, "plain")
            assert hub.files(name) == files | {foreign: b"Theirs."}
            hub.edit(name, {foreign: None})


@offline
def test_a_worker_finds_a_revision_in_the_cache_that_it_fills(tmp_path, monkeypatch):
    name, commit, out = "lab/tides@v2", "c" * 40, open_folder("gs://bucket/run")
    with FakeGcs():
        for file in EXPORT.iterdir():
            staged_model(out, name, commit).write(file.name, file.read_bytes())
        variables = fill_cache(tmp_path / "cache", out, {name: commit})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", variables["HF_HUB_CACHE"])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert locate(name, weights=True).name == commit
