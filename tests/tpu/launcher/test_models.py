"""Hub models, through the real Hub client: checked first, pinned, and handed to workers that have no Hub."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from bert_jax.cli.main import main
from bert_jax.errors import InputError, ResumableError
from bert_jax.tpu.launcher import pod_stop
from tests.fakes.hub import FakeHub
from tests.fakes.network import offline
from tests.tpu.launcher.stand_in import LIMIT, end, until_told, wait_until

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
EXPORT = ROOT / "tests/stored/1/export"
NAME = "our-lab/private-bert"
RUN = {"init": NAME, "overrides": ["data.seq_len=16"]}
# As `pretrain` finds a model, but with no token.
SHOW_MODEL = f"""HF_TOKEN= PYTHONPATH='{ROOT}' '{sys.executable}' -c "
from bert_jax.storage.locate import locate
path = locate('{NAME}', weights=True)
print('has', path.name, len((path / 'model.safetensors').read_bytes()))" || exit 2"""


def changed_config(**changes):
    return {"config.json": json.dumps(json.loads((EXPORT / "config.json").read_text()) | changes).encode()}


@offline
def test_a_private_model_stays_pinned_when_the_hub_moves_on_or_is_down(pod, tmp_path):
    with pod.gcs, FakeHub(tmp_path / "laptop") as hub:
        commit = hub.push(NAME, EXPORT)
        has_model = f"has {commit} {(EXPORT / 'model.safetensors').stat().st_size}"
        pod.training = f"{SHOW_MODEL}; {until_told(pod)}"
        launcher = pod.launch(**RUN, spot=True)
        wait_until(lambda: pod.output().count("training") == 2 or launcher.done())
        assert pod.output().count(has_model) == 2

        hub.push(NAME, EXPORT, changed_config(note="newer"))
        pod.save(10)
        pod.preempt()
        pod.wait_for("training", 4)
        pod_stop(pod.out)
        with pytest.raises(ResumableError):
            launcher.result(LIMIT)

        hub.is_down = True  # And the next launch is from another machine.
        shutil.rmtree(tmp_path / "laptop")
        end(pod, pod.launch(**RUN, spot=True))
        assert pod.output().count(has_model) == 6
        assert not any(b"hf_token" in content for content in pod.gcs.files().values())


@offline
def test_a_model_that_cannot_be_used_is_refused_before_anything_is_made(pod, tmp_path, monkeypatch, capsys):
    def refuses(advice, error=InputError, **options):
        with pytest.raises(error, match=advice):
            pod.launch(**RUN | options).result(LIMIT)

    with pod.gcs, FakeHub(tmp_path / "laptop") as hub:
        hub.push(NAME, EXPORT)
        hub.push("our-lab/gpt", EXPORT, changed_config(model_type="mamba"))
        hub.push("our-lab/bare", ROOT / "tests/stored/1/corpus/tokenizer", changed_config())
        refuses("our-lab/gpt.* mamba", init="our-lab/gpt")
        assert "model.safetensors" not in hub.downloads
        refuses("our-lab/bare has no model.safetensors", init=None, teacher="our-lab/bare")
        for flag in ("init", "teacher", "tokenizer"):
            refuses("our-lab/typo", **{"init": None, flag: "our-lab/typo"})

        dry_run = shlex.split("launch --tpu v4-8 --zone us-central1-a --dry-run --set data.seq_len=16")
        dry_run += ["--data=gs://bucket/corpus", f"--out={pod.out}"]
        assert main([*dry_run, "--init=our-lab/typo"]) == 2
        assert main([*dry_run, f"--init={NAME}"]) == 0
        assert "parameters with 120 tokens" in capsys.readouterr().out

        shutil.rmtree(tmp_path / "laptop")
        monkeypatch.setenv("HF_TOKEN", "hf_another")
        refuses(NAME)
        hub.is_down = True
        refuses(NAME, ResumableError)
        assert main([*dry_run, f"--init={NAME}"]) == 0
        assert f"so {NAME} was not checked" in capsys.readouterr().out
        assert (pod.requested, pod.gcs.files()) == ([], {})
