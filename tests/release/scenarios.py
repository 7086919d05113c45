"""Commands that run the same way on the release and on the current code, and what they report.

Only the command line and the public API are used. As a script, with the release on PYTHONPATH,
`scenarios.py RELEASE_FOLDER OUT CASE...` stores the release's side of each case in OUT/CASE.
"""

import contextlib
import hashlib
import inspect
import io
import json
import random
import re
import runpy
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

from safetensors.numpy import load_file

import bert_jax

PRETRAIN = "pretrain --steps 4 --set train.batch_size=4 eval.max_tokens=500 train.log_every=1 data.seq_len=32"
FINETUNE = "finetune --init model --epochs 2 --set train.batch_size=8 train.log_every=1"
TASKS = ("classify", "regress", "qa", "tag")
RUNS = {
    "demo": PRETRAIN,
    "bert-tiny": f'{PRETRAIN} train.phases=[{{"start":3,"seq_len":64}}] --config bert-tiny --data corpus',
    "modern-tiny": f"{PRETRAIN} objective.softmax_samples=64 --config modern-tiny --data stories.jsonl",
    "electra": f"{PRETRAIN} model.num_layers=2 --config electra-small --data corpus",
    "distillation": f"{PRETRAIN} --teacher model --data corpus",
} | {task: f"{FINETUNE} --task {task} --train {task}-train.jsonl --dev {task}-dev.jsonl" for task in TASKS}
# For version 0.2.0: its new kinds of run, on files that later versions read or split in another way.
LATER_RUNS = {
    "gpt2": f"{PRETRAIN} model.num_layers=1 tokenizer.vocab_size=300 --config gpt2-tiny --data poems.txt",
    "seq2seq": "finetune --task seq2seq --config transformer-tiny --train seq2seq.jsonl --epochs 1 --set "
    "train.batch_size=8 train.log_every=1 model.num_layers=1 model.decoder_layers=1 task.beams=1",
    "embed": f"{FINETUNE} task.hard_negatives=1 --task embed --train mirrored.jsonl",
    "rerank": f"{FINETUNE} --task rerank --train mirrored.jsonl",
    "multilabel": f"{FINETUNE} --task multilabel --train multilabel.jsonl",
    "numbered": f"{FINETUNE} --task classify --train numbered.csv",
}
USES = dict.fromkeys(("gpt2", "seq2seq"), "generate run --data new.txt --max-new-tokens 4") | {
    "embed": "search run --data vectors.npy --queries new.txt --top 1",
    "rerank": "predict run --data mirrored.jsonl",
}

PREPARE = "prepare --data stories.jsonl --workers 1 --set tokenizer.vocab_size=120 text.heldout_share=0.1"
OTHER_COMMANDS = (
    f"{PREPARE} --out corpus",  # Finds it finished.
    f"{PREPARE} --out new-corpus",
    f"{PREPARE.replace('stories', 'wiki')} --out wiki-corpus",  # The same, though its file has moved.
    "tokenizer train --data stories.jsonl --vocab-size 120 --out new-tokenizer",
    "inspect corpus",
    "inspect corpus/tokenizer --data stories.jsonl",
    "embed model --data stories.jsonl --out vectors.npy",
    "vocabulary model --add words.txt --out larger-model",
)
WHO = ["The miller", "A sailor", "Her cousin", "One farmer"]
COLOURS, THINGS = ["red", "blue", "green"], ["boat", "cart"]


def command(line, exit_code=0):
    """Runs `bert-jax LINE` in this process, and returns its stdout."""
    with (
        mock.patch("sys.argv", ["bert-jax", *line.split()]),
        contextlib.redirect_stdout(io.StringIO()) as out,
    ):
        try:
            runpy.run_module("bert_jax", run_name="__main__")
            code = 0
        except SystemExit as ended:
            code = ended.code
    assert code == exit_code, f"bert-jax {line} exited with {code}"
    return out.getvalue()


def json_of(line):
    return json.loads(command(f"{line} --json"))


def train(case, settings=""):
    """Starts or resumes the run. Returns the command's output, and the lines of its metrics.jsonl."""
    output = json_of(f"{(RUNS | LATER_RUNS)[case]} --out run {settings}")
    lines = Path("run/metrics.jsonl").read_text().splitlines()
    return {"output": output, "metrics": [json.loads(line) for line in lines]}


def score(case):
    """What the finished run predicts, and its scores."""
    if case in LATER_RUNS:
        if case == "embed" and not Path("vectors.npy").exists():  # Later code searches the release's vectors.
            command("embed run --data new.txt --out vectors.npy")
        lines = command(USES.get(case, "predict run --data new.txt")).splitlines()
        return [json.loads(line) for line in lines]
    if case in TASKS:
        lines = command(f"predict run --data {case}-dev.jsonl").splitlines()
        predictions, data = [json.loads(line) for line in lines], f"{case}-dev.jsonl"
    else:
        predictions, data = json_of("fill-mask run The[MASK]boat"), "stories.jsonl --set eval.max_tokens=500"
    return {"predictions": predictions, "scores": json_of(f"evaluate run --data {data}")}


def export(out):
    """The files, config and weights of an export of the run."""
    json_of(f"export run --out {out}")
    return {
        "files": dict.fromkeys(path.name for path in Path(out).iterdir()),
        "config": json.loads(Path(out, "config.json").read_text()),
        "weights": checksums(load_file(f"{out}/model.safetensors")),
    }


def describe(model):
    return {"inspect": json_of(f"inspect {model}"), "weights": checksums(bert_jax.load_model(model).params)}


def checksums(weights):
    return {name: hashlib.sha256(weight.tobytes()).hexdigest() for name, weight in weights.items()}


def other_outputs():
    return {line: json_of(line) for line in OTHER_COMMANDS}


def interface(presets):
    """The public names with their arguments, each command's flags, and each preset's settings."""
    return {
        "names": {name: _arguments(getattr(bert_jax, name)) for name in bert_jax.__all__},
        "flags": _flags(""),
        "presets": {name: bert_jax.load_config(name).model_dump(mode="json") for name in presets},
    }


def _arguments(value):
    if not inspect.isfunction(value):
        return {}
    return {
        p.name: {"default": repr(p.default)} | ({} if p.kind is p.KEYWORD_ONLY else {"position": position})
        for position, p in enumerate(inspect.signature(value).parameters.values())
    }


def _flags(name):
    """As --help lists them: subcommands with their own flags, and flags with their choices."""
    text = command(f"{name} --help")
    subcommands = re.findall(r"^    ([a-z-]+)(?:  |$)", text.partition("\ncommands:")[2], re.MULTILINE)
    flags = re.findall(r"^  (--[a-z-]+)(?: \{(.*?)\})?", text, re.MULTILINE)
    return {sub: _flags(f"{name} {sub}") for sub in subcommands} | {
        flag: dict.fromkeys(filter(None, choices.split(","))) for flag, choices in flags
    }


def _write_inputs():
    rng = random.Random(0)

    def sentence():
        verb = rng.choice(["sold", "found", "mended"])
        return f"{rng.choice(WHO)} {verb} the {rng.choice(COLOURS)} {rng.choice(THINGS)}"

    def record(task, text):
        thing = text.split()[-1]
        return {
            "classify": {"text": text, "label": thing},
            "regress": {"text": text, "score": len(text)},
            "qa": {"question": "the one found", "context": text, "answer": "boat" * (thing == "boat")},
            "tag": {"tokens": text.split(), "tags": ["B-WHO", "I-WHO", "O", "O", "O", "B-THING"]},
        }[task]

    files = {"stories": [{"text": " ".join(f"{sentence()}." for _ in range(6))} for _ in range(100)]}
    article = {"id": "1", "revid": "1", "url": "", "title": "Boats"}
    files["wiki"] = [article | {"text": f"Boats &amp; carts. {story['text']}"} for story in files["stories"]]
    for split, size in (("train", 24), ("dev", 32)):
        files |= {f"{task}-{split}": [record(task, sentence()) for _ in range(size)] for task in TASKS}
    texts = list(dict.fromkeys(sentence() for _ in range(200)))[:48]
    files["seq2seq"] = [{"instruction": "Say who it was", "input": x, "output": x[:10]} for x in texts]
    files["multilabel"] = [{"text": x, "labels": x.split()[-2:]} for x in texts]
    files["mirrored"] = [
        {"sentence1": text, "sentence2": texts[n ^ 1], "label": int(n < 40)} for n, text in enumerate(texts)
    ]
    rows = (f"{text},{('1.0', '1', '2')[n % 3]}\n" for n, text in enumerate(texts))
    Path("numbered.csv").write_text("text,label\n" + "".join(rows))
    Path("poems.txt").write_text("\n<|endoftext|>\n".join(f"{x}\n\n{sentence()}" for x in 4 * texts))
    Path("new.txt").write_text("\n".join(texts[:2]))
    for name, records in files.items():
        Path(f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    Path("words.txt").write_text("lantern\nkettle\n")


def _store_inputs():
    """Text, labelled files, a corpus and an exported model, from which every case starts."""
    _write_inputs()
    command(f"{PREPARE} --out corpus")
    command(f"{PRETRAIN} --config bert-tiny --data corpus --out first-run")
    command("export first-run --out model")
    shutil.rmtree("first-run")


def _store_run(case):
    """The run stopped by SIGTERM in `stopped`, the same run finished in `run`, and its `export`."""

    def stop_at_second_step(event, arguments):
        appends = event == "open" and str(arguments[0]).endswith("metrics.jsonl") and "a" in str(arguments[1])
        if appends and pending and '"step": 1,' in Path(arguments[0]).read_text():
            signal.raise_signal(pending.pop())

    pending = [signal.SIGTERM]
    sys.addaudithook(
        stop_at_second_step
    )  # A step is too short for a signal from outside to hit a chosen one.
    command(f"{(RUNS | LATER_RUNS)[case]} --out run", exit_code=75)
    shutil.copytree("run", "stopped")
    return {
        "train": train(case),
        "score": score(case),
        "export": export("export"),
        "models": {model: describe(model) for model in ("stopped", "run", "export")},
        "report": json_of("report run"),
    }


def _store(release, out, cases):
    presets = sorted(path.stem for path in (release / "configs").glob("*.yaml"))
    # An installed copy of the current code must not stand in for the release, nor its presets.
    assert Path(bert_jax.__file__).is_relative_to(release), bert_jax.__file__
    (release / "configs/only-in-the-release.yaml").write_text("seed: 7\n")
    assert bert_jax.load_config("only-in-the-release").seed == 7

    for case in ("inputs", *cases):
        folder = out / case
        if (folder / "expected.json").exists():
            continue
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with contextlib.chdir(folder):
            if case == "inputs":
                expected = _store_inputs()
            elif case == "interface":
                expected = interface(presets)
            else:
                shutil.copytree(out / "inputs", ".", dirs_exist_ok=True, ignore=lambda *_: ["expected.json"])
                expected = other_outputs() if case == "outputs" else _store_run(case)
            Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    _store(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
