"""Small corpora, models and commands that many tests share."""

import json
import random
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from tokenizers import Tokenizer as Backend
from tokenizers.models import WordPiece
from tokenizers.pre_tokenizers import WhitespaceSplit

from bert_jax.arrays.batch import Batch, Targets, Tokens
from bert_jax.checkpoint import read_newest
from bert_jax.config import Head, load_config
from bert_jax.data.store import Shard, TokenStream, encode_shard, id_dtype
from bert_jax.inference.models import load_model
from bert_jax.interop.families import family_of
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.runs.finetuning import dataset_for
from bert_jax.runs.recipe import finetuning_config
from bert_jax.runs.request import finetuning_request
from bert_jax.runs.train import build_train_step
from bert_jax.sizing.layout import choose_layout
from bert_jax.storage.files import as_path
from bert_jax.tasks.pretraining import objective_class
from bert_jax.tasks.task import model_of, task_named
from bert_jax.tokenization import Tokenizer

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
PAD, UNK, CLS, SEP, MASK = range(5)

SMALL_MODEL = {
    "model.hidden_size": 32,
    "model.num_layers": 2,
    "model.num_heads": 2,
    "model.intermediate_size": 64,
    "model.max_positions": 64,
}
SMALL_RUN = SMALL_MODEL | {
    "model.num_layers": 1,
    "data.seq_len": 32,
    "train.phases": [],
    "train.batch_size": 8,
    "train.learning_rate": 3e-3,
    "train.log_every": 1,
    "eval.max_tokens": 1000,
}


def exhaustive(*values):
    """Parameters that CI leaves out."""
    return [pytest.param(value, marks=[pytest.mark.slow, pytest.mark.exhaustive]) for value in values]


def write_stories(path, documents=120, seed=0):
    rng = random.Random(seed)
    who = ["The miller", "A sailor", "Her cousin", "The old judge", "One farmer", "His neighbour"]
    did = ["painted", "sold", "found", "mended", "carried", "borrowed"]
    colours, things = ["red", "blue", "green", "small"], ["boat", "cart", "lantern", "kettle", "ladder"]

    def story():
        thing = rng.choice(things)
        return " ".join(
            f"{rng.choice(who)} {rng.choice(did)} the {rng.choice(colours)} {thing}."
            for _ in range(rng.randint(3, 12))
        )

    path.write_text("".join(json.dumps({"text": story()}) + "\n" for _ in range(documents)))
    return path


def numbered_tokenizer(size, pieces=None):
    """The five special tokens, then `pieces` or w5, w6, ..."""
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(pieces or (f"w{n}" for n in range(5, size)))]
    backend = Backend(WordPiece({name: n for n, name in enumerate(names)}, unk_token="[UNK]"))
    backend.pre_tokenizer = WhitespaceSplit()
    return Tokenizer(backend, dict(zip(("pad", "unk", "cls", "sep", "mask"), names, strict=False)))


def write_stream(folder, documents, vocab_size, shards=1):
    """A token store of `documents`, each a list of sentences, each a sequence of ids."""
    entries = []
    for index in range(shards):
        part = documents[index * len(documents) // shards : (index + 1) * len(documents) // shards]
        runs = [run for d in part for n, sentence in enumerate(d) for run in ([SEP if n else CLS], sentence)]
        ids = np.concatenate([[], *runs]).astype(id_dtype(vocab_size))
        path = as_path(folder / f"shard-{index}")
        path.write_bytes(encode_shard(ids, CLS))
        entries.append(Shard(path, len(part), len(runs) // 2, len(ids) - len(runs) // 2))
    return TokenStream(entries, id_dtype(vocab_size), CLS, SEP)


def random_examples(lengths, vocab_size=100, seed=0):
    """Labelled, masked pairs: (ids, type_ids, masked places, their labels, the pair's label)."""
    rng = np.random.default_rng(seed)
    examples = []
    for length in lengths:
        indices = np.sort(rng.choice(np.arange(1, length), max(length // 8, 1), replace=False))
        types = (np.arange(length) > length // 2).astype(int)
        labels = rng.integers(5, vocab_size, len(indices))
        examples.append((rng.integers(5, vocab_size, length), types, indices, labels, rng.integers(2)))
    return examples


def batch_of(rows, task, seq_len):
    """Packs each list of examples into one row."""
    shapes = task.batch_shapes(len(rows), seq_len)
    tokens, masked, pairs = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    for r, row in enumerate(rows):
        column = slot = 0
        for n, (ids, types, indices, labels, follows) in enumerate(row):
            for array, value in zip(tokens, (ids, types, n + 1, np.arange(len(ids))), strict=True):
                array[r, column : column + len(ids)] = value
            for array, value in zip(masked, (indices + column, labels, 1), strict=True):
                array[r, slot : slot + len(indices)] = value
            for array, value in zip(pairs, (column, follows, 1), strict=True):
                array[r, n] = value
            column, slot = column + len(ids), slot + len(indices)
    return Batch(Tokens(*tokens), Targets(*masked), Targets(*pairs))


def make_train_step(preset, settings, devices=1, teacher=None):
    config = load_config(preset, {"model.vocab_size": 100, "data.seq_len": 64, "train.phases": []} | settings)
    return build_train_step(
        config, choose_layout(config, devices=devices), jax.devices()[:devices], teacher=teacher
    )


def take_steps(train_step, params, batches, microbatches=1):
    """The state and each step's metrics, on the host."""
    step = train_step.lower(*batches[0].tokens.ids.shape, microbatches).compile()
    state, history = train_step.initial_state(params), []
    for batch in batches:
        state, metrics = step(state, batch, np.zeros(train_step.mesh.size, np.int32))
        history.append(jax.device_get(metrics))
    return jax.device_get(state), history


def lively(params, seed=0, liveliness=0.1):
    """Weights, biases and scales varied enough that a mistake in using any of them shows."""
    rng = np.random.default_rng(seed)
    return {name: (x + rng.normal(0, liveliness, x.shape)).astype(np.float32) for name, x in params.items()}


def untrained(tokenizer, preset="bert-tiny", settings=(), task=None, liveliness=0.1):
    """A small model of that preset, with its pretraining heads or with the head of `task`."""
    sizes = {"model.vocab_size": tokenizer.vocab_size, "data.seq_len": 64, "train.phases": []}
    config, head = load_config(preset, SMALL_MODEL | sizes | dict(settings)), None
    if task:
        things = "boat", "cart", "other"
        labels = {"classify": things, "multilabel": things, "tag": ("B-WHO", "I-WHO", "O")}.get(task, ())
        activation = family_of(config.model).heads[task_named(task).model.head_kind].activation
        pooling = "mean" if activation == "gelu_norm" else "cls"
        units = {"mean": 3.0, "spread": 2.0} if task == "regress" else {}
        head = Head(task=task, labels=labels, activation=activation, pooling=pooling, **units)
        model_def = ModelDef(model_of(head).network.module(config.model, ComputeConfig()))
    else:
        model_def = objective_class(config.objective)(config, ComputeConfig()).model_def
    params = lively(model_def.initialize(0), liveliness=liveliness)
    params = {name: x for name, x in params.items() if not name.startswith("generator.")}
    tokenizer = tokenizer.with_separators(family_of(config.model).separators)
    heads = () if task else config.objective.heads
    return load_model(Pretrained("model", config.model, params, tokenizer, heads, head=head))


def untrained_generative(tokenizer, preset, settings=(), liveliness=0.1):
    """A small decoder or encoder-decoder."""
    depth = {"model.decoder_layers": 2 * (load_config(preset).model.decoder_layers > 0)}
    return untrained(tokenizer, preset, depth | dict(settings), liveliness=liveliness)


def finetuning_setup(task, start, train, dev=None, overrides=()):
    """The config and the dataset of a new run from the model `start`."""
    request = finetuning_request(task, "model", None, overrides)
    dataset = dataset_for(finetuning_config(request, start), start, train, dev)
    return finetuning_config(request, start, dataset), dataset


def packed(rows, length=None):
    """Tokens from rows of segments, each a list of ids or (ids, type ids)."""
    rows = [[x if isinstance(x, tuple) else (x, 0) for x in row] for row in rows]
    length = length or max(sum(len(ids) for ids, _ in row) for row in rows)
    tokens = Tokens(*np.zeros((4, len(rows), length), np.int32))
    for r, row in enumerate(rows):
        column = 0
        for n, (ids, types) in enumerate(row):
            for array, value in zip(tokens, (ids, types, n + 1, np.arange(len(ids))), strict=True):
                array[r, column : column + len(ids)] = value
            column += len(ids)
    return tokens


def assert_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=tolerance, rtol=0, err_msg=name)


def saved_weights(out):
    return read_newest(as_path(out) / "checkpoints").groups["params"]


def losses(out):
    return {line["step"]: line["loss"] for line in read_metrics(as_path(out)) if "loss" in line}


def pretrain_command(data, out, steps, settings=(), config="bert-tiny"):
    sets = [f"--set={key}={json.dumps(value)}" for key, value in (SMALL_RUN | dict(settings)).items()]
    flags = ["--config", config, "--data", str(data), "--out", str(out), "--steps", str(steps)]
    return [sys.executable, "-m", "bert_jax", "pretrain", *flags, *sets]


def start(command, **options):
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process, code=0):
    """Waits for a process, checks its exit code, and returns its stderr."""
    try:
        _, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == code, errors
    return errors


def wait_until(condition, *processes):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        for process in processes:
            assert process.poll() is None, process.communicate()[1]
        time.sleep(0.01)


def start_hosts(commands):
    """One process for each command, joined on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        flags = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", f"--num-processes={len(commands)}"]
    return [command and start([*command, *flags, f"--process-id={n}"]) for n, command in enumerate(commands)]
