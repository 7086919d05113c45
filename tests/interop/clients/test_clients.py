"""Each client gives our outputs, and runs the model card's example for it. `-s` shows the gaps."""

import json
import os
import sys

import pytest

import bert_jax
from tests.interop.cards import examples
from tests.interop.clients.models import (
    BASE,
    TEXTS,
    fine_tuned,
    inputs_for,
    our_outputs,
    random_models,
    task_of,
)
from tests.interop.clients.running import OFFLINE, ask_infinity, call, in_node, in_python, run_jobs, serving

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

HEADS, SENTENCES = ("classify", "multilabel", "regress", "rerank", "tag", "qa"), ("embed", "rerank")
# In int8, another build of onnxruntime may round an activation the other way.
TOLERANCES = {"hf": 1e-4, "onnx": 1e-4, "int8": 2e-2}
MAIN = "classify", "tag", "embed", "rerank"
# Runs each example in a folder, in one process, as importing a client takes most of the time.
_RUN_ALL = (
    "import json, os, sys\nfor folder, code in json.loads(sys.argv[1]): os.chdir(folder); exec(code, {})"
)


class Exports:
    """Every model in both formats, and the fine-tuned ones in int8 too, with our outputs for each."""

    def __init__(self, models, folder):
        self.models, self.folders, self.ours = models, {}, {}
        for name, model in models.items():
            outputs = our_outputs(model)
            for format in ("hf", "onnx"):
                self.folders[format, name] = bert_jax.export(model, folder / format / name, format=format)
                self.ours[format, name] = outputs
            if name in MAIN:
                int8 = bert_jax.export(model, folder / "int8" / name, format="onnx", quantize="int8")
                self.folders["int8", name], self.ours["int8", name] = (
                    int8,
                    our_outputs(bert_jax.load_model(int8)),
                )

    def of(self, formats, tasks=(*HEADS, "embed")):
        found = {key: (folder, task_of(self.models[key[1]])) for key, folder in self.folders.items()}
        return {key: job for key, job in found.items() if key[0] in formats and job[1] in tasks}

    def check(self, results, reads_long=True):
        """Unless the client `reads_long` texts as we do, the last of `TEXTS` is left out."""

        def gap(key, theirs):
            if isinstance(theirs, list):
                return float(theirs != self.ours[key])
            is_cut = not reads_long and inputs_for(task_of(self.models[key[1]]))[0] is TEXTS
            return abs(theirs - self.ours[key])[: -1 if is_cut else None].max()

        gaps = {key: gap(key, theirs) for key, theirs in results.items()}
        print({" ".join(key): f"{gap:.0e}" for key, gap in gaps.items()})
        assert gaps
        assert not {key: x for key, x in gaps.items() if not x < TOLERANCES[key[0]]}

    def examples(self, client, formats):
        found = {key: examples(folder).get(client) for key, (folder, _) in self.of(formats).items()}
        assert any(found.values())
        return [(str(self.folders[key]), code) for key, code in found.items() if code]


@pytest.fixture(scope="module")
def exports(story_corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    released = {"released-embed": bert_jax.load_model(BASE)}  # It has no Dense.
    return Exports(fine_tuned(folder / "runs") | released | random_models(story_corpus.tokenizer), folder)


@pytest.mark.parametrize(
    ("client", "version", "formats", "tasks"),
    [
        ("transformers", 4, ["hf"], HEADS),
        ("transformers", 5, ["hf"], HEADS),
        ("sentence-transformers", 4, ["hf", "onnx", "int8"], SENTENCES),
        ("sentence-transformers", 5, ["hf"], SENTENCES),
        ("optimum-onnx", 4, ["onnx", "int8"], HEADS),
    ],
)
def test_a_python_client(request, torch, exports, tmp_path, client, version, formats, tasks):
    python = request.getfixturevalue("older_python") if version == 4 else sys.executable
    command = in_python(python, client.replace("-", "_"))
    exports.check(run_jobs(command, exports.of(formats, tasks), tmp_path))
    assert call(
        python, "-c", _RUN_ALL, json.dumps(exports.examples(client, formats)), env=os.environ | OFFLINE
    )


def test_transformers_js(npm_folder, exports, tmp_path):
    # It cuts the final [SEP] off a long text.
    exports.check(run_jobs(in_node(npm_folder), exports.of(["onnx", "int8"]), tmp_path), reads_long=False)
    for folder, code in exports.examples("transformers.js", ["onnx"]):
        (script := npm_folder / "example.mjs").write_text(
            f'(await import("@huggingface/transformers")).env.allowRemoteModels = false;\n{code}'
        )
        assert call("node", script, cwd=folder)


@pytest.mark.parametrize(
    ("format", "name"),
    [
        *(("hf", name) for name in ("classify", "embed", "rerank")),
        *(("onnx", name) for name in ("classify", "released-embed", "rerank")),
        ("int8", "classify"),
    ],
)
def test_infinity_started_as_the_card_says(infinity_python, exports, tmp_path, format, name):
    folder, model = exports.folders[format, name], exports.models[name]
    start, request = examples(folder)["infinity-emb"].split("# In another shell:\n")
    with serving(infinity_python, start, folder, tmp_path) as address:
        answer = json.loads(call("sh", "-c", request.replace("127.0.0.1:7997", f"--noproxy '*' {address}")))
        assert answer.get("data") or answer.get("results")
        # Its ONNX engine does not cut a text at the tokenizer's length, so it is not given the long one.
        texts = TEXTS if format == "hf" else TEXTS[:2]
        outputs = ask_infinity(address, task_of(model), model.head and model.head.labels, texts)
    tolerance, gap = TOLERANCES[format], abs(outputs - exports.ours[format, name][: len(outputs)]).max()
    print(f"{format} {name}: {gap:.0e}")
    assert gap < tolerance
