"""Installs the clients, and runs exports in them."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import tokenizers
from scipy.special import softmax

from tests.interop.clients.models import PASSAGES, QUERY, inputs_for

HERE = Path(__file__).parent
# A client may ask nothing of the Hub, and report nothing to its makers.
OFFLINE = {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0"}
OFFLINE |= {"INFINITY_HOST": "127.0.0.1", "PYTHONPATH": ""}


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def python_with(folder, *requirements):
    """A Python with only these packages."""
    if not (python := folder / "bin/python").exists():
        call("uv", "venv", "--clear", "--python", sys.executable, folder)
    call("uv", "pip", "install", "--python", python, *requirements)
    return python


def node_project(folder):
    """The packages hold their binaries, so no install script needs to run."""
    if not (folder / "node_modules/@huggingface/transformers").exists():
        call("npm", "install", "--ignore-scripts", "--prefix", folder, "@huggingface/transformers")
    return folder


def run_jobs(command, exports, scratch):
    """`exports` has a folder and a task for each name. Returns the outputs in the form of `our_outputs`."""
    jobs = [
        dict(zip(("folder", "task", "texts", "seconds"), (str(folder), task, *inputs_for(task)), strict=True))
        for folder, task in exports.values()
    ]
    (scratch / "jobs.json").write_text(json.dumps(jobs))
    call(*command, scratch / "jobs.json", scratch / "results.json", env=os.environ | OFFLINE)
    results = json.loads((scratch / "results.json").read_text())
    return {name: _decoded(x, **job) for name, job, x in zip(exports, jobs, results, strict=True)}


def in_python(python, client):
    return python, HERE / "in_python.py", client


def in_node(project):
    """Node looks for packages beside the script."""
    return "node", shutil.copy(HERE / "in_node.mjs", project)


def _decoded(result, folder, task, texts, seconds):
    if task not in ("tag", "qa"):
        return np.array(result)
    tokenizer, logits = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json"), np.array(result)
    if task == "tag":
        words = [tokenizer.encode(text).word_ids for text in texts]
        firsts = [(r, ids.index(n)) for r, ids in enumerate(words) for n in range(len(texts[r].split()))]
        return np.array([softmax(logits[0][place]).max() for place in firsts])
    answers = []
    for start, end, question, text in zip(*logits, texts, seconds, strict=True):
        pieces = tokenizer.encode(question, text)
        places = [n for n, part in enumerate(pieces.sequence_ids) if part == 1]
        _, first, last = max((start[a] + end[b], a, b) for a in places for b in places if a <= b)
        answers.append(text[pieces.offsets[first][0] : pieces.offsets[last][1]].strip())
    return answers


@contextlib.contextmanager
def serving(python, command, folder, scratch):
    """Runs a shell `command` that starts infinity-emb in `folder`, and gives its address on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"INFINITY_PORT": str(port), "INFINITY_HOME": str(scratch), "HF_HOME": str(scratch)}
    env = os.environ | OFFLINE | settings | {"PATH": f"{python.parent}:{os.environ['PATH']}"}
    env["INFINITY_MODEL_WARMUP"] = "false"  # It only measures the speed.
    with (log := scratch / f"{port}.log").open("w") as file:
        server = subprocess.Popen(
            command, shell=True, cwd=folder, env=env, stdout=file, stderr=file, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 600
        while "Uvicorn running" not in log.read_text():
            assert server.poll() is None, log.read_text()[-4000:]
            assert time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.5)
        yield f"127.0.0.1:{port}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def ask_infinity(address, task, labels, texts):
    """Its outputs in the form of `our_outputs`."""

    def post(route, body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://{address}/{route}", json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    if task == "embed":
        return np.array([x["embedding"] for x in post("embeddings", {"input": texts})["data"]])
    if task == "rerank":
        results = post("rerank", {"query": QUERY, "documents": PASSAGES})["results"]
        return np.array([[x["relevance_score"]] for x in sorted(results, key=lambda x: x["index"])])
    rows = [{x["label"]: x["score"] for x in row} for row in post("classify", {"input": texts})["data"]]
    return np.array([[row[label] for label in labels] for row in rows])
