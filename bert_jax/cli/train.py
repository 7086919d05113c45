"""`bert-jax pretrain`."""

import argparse
import os
import shlex

import bert_jax
from bert_jax.cli.options import (
    Commands,
    add_command,
    add_data,
    add_hardware,
    add_json,
    add_set,
    options_of,
    report,
    sigterm_as_interrupt,
)
from bert_jax.config import preset_names
from bert_jax.config.task import TASK_NAMES
from bert_jax.data.demo import DEMO_PROMPTS


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "pretrain", _pretrain, "Train a model on text; with no arguments, a small demo."
    )
    parser.add_argument(
        "--config", metavar="NAME|FILE", help=f"a YAML file, or one of: {', '.join(preset_names())}"
    )
    add_data(parser, required=False)
    parser.add_argument(
        "--eval-data",
        action="extend",
        nargs="+",
        default=[],
        metavar="PATH",
        help="text to score on, in place of a held-out share of --data",
    )
    parser.add_argument("--tokenizer", metavar="T", help="a tokenizer to use, in place of training one")
    parser.add_argument("--init", metavar="MODEL", help="a run, an export or a Hub model to start from")
    parser.add_argument("--teacher", metavar="MODEL", help="a model to distil a student from")
    parser.add_argument(
        "--out", metavar="DIR", help="the run folder (default: runs/CONFIG); a run there is resumed"
    )
    parser.add_argument(
        "--steps", type=int, metavar="N", help="the run's length; the schedule is scaled to it"
    )
    parser.add_argument("--epochs", type=float, metavar="N", help="passes over the text, in place of --steps")
    parser.add_argument(
        "--probe",
        metavar="FILE",
        help="labelled examples to fine-tune a copy on at each evaluation, or `overlap`, which needs none",
    )
    parser.add_argument("--probe-task", choices=TASK_NAMES, help="default: told from the file")
    add_set(parser)
    add_hardware(parser)
    add_json(parser)


def _pretrain(arguments: argparse.Namespace) -> None:
    # With this, TensorFlow skips importing Keras, which takes seconds. A caller in Python may need Keras.
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    with sigterm_as_interrupt():
        result = bert_jax.pretrain(**options_of(arguments))
    summary = {"out": result.path} | result.metrics
    if arguments.json:
        compared = {"against_init": result.against_init} if result.against_init else {}
        return report(arguments, summary | compared)
    folder = _shortest(result.path)
    print(f"Finished step {result.step:,}. The run is in {folder}.")
    if "eval_unigram_loss" in summary:
        term = "mlm" if "eval_mlm_loss" in summary else "lm"
        loss, baseline = (result.metrics[f"eval_{name}_loss"] for name in (term, "unigram"))
        print(f"Held-out loss {loss:.3f}; word frequencies alone give {baseline:.3f}.")
    if result.against_init:
        print(result.against_init)
    for key, score in result.metrics.items():
        if (metric := key.removeprefix("eval_probe_")) != key:
            baseline = result.metrics[f"eval_baseline_probe_{metric}"]
            print(f"The probe's {metric} is {score:.3f}; with no model it is {baseline:.3f}.")
    next_commands = [f"bert-jax export {shlex.quote(folder)} --out {shlex.quote(folder + '-hf')}"]
    if not (
        arguments.data or arguments.config or arguments.init or arguments.teacher or arguments.coordinator
    ):
        _show_guesses(result.path)
        next_commands.append("bert-jax pretrain --config modern-tiny --data YOUR_TEXT_FILES --out runs/mine")
    print("\nNext:", *next_commands, sep="\n  ")
    return None


def _show_guesses(path: str) -> None:
    model = bert_jax.load_model(path)
    for prompt in DEMO_PROMPTS:
        if len(model.tokenizer.encode_masked(prompt)) + 2 <= model.config.max_positions:
            (guesses,) = bert_jax.fill_mask(model, prompt, top_k=3)
            print(f"\n  {prompt}\n    " + "   ".join(f"{g['token']} {g['score']:.0%}" for g in guesses))


def _shortest(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)
