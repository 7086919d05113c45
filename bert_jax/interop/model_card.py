"""The README of an export, from the history of its run."""

import hashlib
import json
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import yaml

from bert_jax.config import Config
from bert_jax.config.adaptation import Outcome
from bert_jax.config.stages import Sampling, all_stages, own_phases
from bert_jax.interop.caveats import HELD_OUT_NOTE, against_init, caveats, dev_note, dev_role
from bert_jax.interop.kinds import export_kind
from bert_jax.interop.outcome import outcome_rows, verdict
from bert_jax.interop.privacy import is_hub_name, last_part
from bert_jax.interop.usage import Example, Usage
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path
from bert_jax.storage.hub_download import split_revision
from bert_jax.tasks.task import model_of
from bert_jax.version import __version__

# By an example's language: the line that names the model, and what follows it while that is this folder.
_NAMING = {"python": ("MODEL = {}", "  #"), "js": ("const MODEL = {};", " //"), "sh": ("MODEL={}", "  #")}
_SEAL = "\n<!-- bert-jax replaces this card only while it is unedited: {} -->\n"
_FRONT_MATTER = re.compile(r"\s*---[\r\n]+(.*?)[\r\n]+---(?:\r?\n|$)", re.DOTALL)
_OBJECTIVES = {
    "nsp": " and next-sentence prediction",
    "sop": " and sentence-order prediction",
    "rtd": " and replaced-token detection",
}
_SCORES = {
    "eval_mlm_loss": "MLM loss",
    "eval_lm_loss": "Loss",
    "eval_init_loss": "Loss of the model that it began from",
    "eval_perplexity": "Perplexity",
    "eval_unigram_loss": "Loss from word frequencies alone",
    "eval_mlm_accuracy": "MLM accuracy",
    "eval_nsp_accuracy": "Sentence-pair accuracy",
    "eval_rtd_loss": "Discriminator loss",
    "eval_baseline_rtd_loss": "Loss from always answering original",
}


def model_card(model: Pretrained, history: dict[str, Any], architecture: str, usage: Usage) -> str:
    config, name = model.config, split_revision(model.name)[0] if is_hub_name(model.name) else model.name
    layers = " + ".join(str(stack.num_layers) for stack in config.stacks)
    rows = {
        "Architecture": f"`{architecture}`",
        "Layers, width, heads": f"{layers}, {config.hidden_size}, {config.num_heads}",
        "Parameters": f"{model.parameters:,}",
        "Vocabulary": f"{model.tokenizer.vocab_size:,}",
        "Length limit": f"{config.length_limit:,} tokens",
    }
    for label, value in model_of(model.head).card().items() if model.head else ():
        rows[label] = value if isinstance(value, str) else ", ".join(map(_as_text, value))
    lines = [
        "---",
        f"library_name: {usage.library}",
        f"pipeline_tag: {export_kind(model).pipeline_tag}",
        "tags: [bert-jax]",
        "---",
        "",
        f"# {_as_text(last_part(name))}",
        "",
        f"{config.shape_in_words.capitalize()} exported by bert-jax {__version__}. {usage.advice}",
        "",
        *(f"> {caveat}\n" for caveat in caveats(history).values()),
        *_table(rows),
        *(["", "## Usage"] if usage.examples else []),
        *(line for example in usage.examples for line in _example_section(example)),
        *_outcome_section(history),
        *_training_section(history),
        *_scores_section(history),
    ]
    return "\n".join(lines) + "\n"


def completed(card: str, fields: dict[str, Any], hub_name: str | None) -> str:
    """Adds `fields` to the front matter, and makes the examples load `hub_name`."""
    front_matter, body = split_card(card)
    stated = yaml.safe_dump(yaml.safe_load(front_matter) | fields, sort_keys=False, allow_unicode=True)
    for language, (line, _) in _NAMING.items() if hub_name else ():
        body = body.replace(_this_folder(language), line.format(json.dumps(hub_name)))
    return f"---\n{stated}---\n{body}"


def before_and_after(data: str, note: str, rows: list[list[str]]) -> str:
    """The section that `export --data` adds. Each row has a name, the model's score and the export's."""
    lines = [
        "",
        "## Scores before and after the export",
        "",
        f"Scored with {_as_text(data)}. {note}".rstrip(),
    ]
    lines += ["", "| | Original | This export |", "|---|---|---|", *(f"| {' | '.join(x)} |" for x in rows)]
    return "\n".join(lines) + "\n"


def split_card(card: str) -> tuple[str, str]:
    """Its front matter and its body."""
    match = _FRONT_MATTER.match(card)
    return (match[1], card[match.end() :]) if match else ("", card)


def sealed(card: str) -> str:
    """Adds a checksum to the card itself, so that the two cannot part."""
    return card + _SEAL.format(hashlib.sha256(card.encode()).hexdigest()[:16])


def is_unedited(file: Path) -> bool:
    """Whether the card is as an export wrote it. One with no checksum counts as edited."""
    if not file.exists():
        return False
    card = file.read_bytes().decode(errors="replace").replace("\r\n", "\n")  # Git may change line ends.
    return sealed(card[: -len(_SEAL.format("0" * 16))]) == card


def is_fine_tuned(history: dict[str, Any]) -> bool:
    """An embedding model has no head, so only its run's settings tell."""
    return bool(history["config"].get("task", {}).get("name"))


def _outcome_section(history: dict[str, Any]) -> list[str]:
    if not history.get("outcome") or not history.get("scores"):  # A changed model has dropped its scores.
        return []
    outcome = Outcome.model_validate(history["outcome"])
    rows = (f"| {' | '.join(row)} |" for row in outcome_rows(outcome))
    return [
        "",
        "## Did adapting help?",
        "",
        verdict(outcome).text,
        "",
        "| | Before | After |",
        "|---|---|---|",
        *rows,
    ]


def _training_section(history: dict[str, Any]) -> list[str]:
    if not history:
        return []
    rows = _fine_tuning_rows(history) if is_fine_tuned(history) else _pretraining_rows(history)
    return ["", "## Training", "", *_table(rows)]


def _scores_section(history: dict[str, Any]) -> list[str]:
    if not (scores := history.get("scores")):
        return []
    config, step = Config.model_validate(history["config"]), scores["step"]
    files = ", ".join(map(_as_text, config.data.eval_paths))
    if is_fine_tuned(history):
        heading, note = f"Dev scores at step {step:,} (this set {dev_role(history)})", dev_note(history)
        rows = {"Dev set": files} if files else {}
        labels = {key: key.removeprefix("eval_").replace("_", " ") for key in scores if key != "step"}
    else:
        unscored = "" if history.get("outcome") else history.get("init_unscored", "")
        compared = against_init(config, scores, unscored)
        heading, note = f"Held-out scores at step {step:,}", " ".join(filter(None, [HELD_OUT_NOTE, compared]))
        rows, labels = {"Held-out text": files} if files else {}, _SCORES
    rows |= {label: f"{scores[key]:.3f}" for key, label in labels.items() if scores.get(key) is not None}
    return ["", f"## {heading}", "", note, "", *_table(rows)]


def _example_section(example: Example) -> list[str]:
    """`MODEL` goes after the imports."""
    client, code, language = example
    imports = re.match(r"(?:(?:from|import) .*\n+)*", code)
    end = imports.end() if imports else 0
    named = f"{code[:end]}{_this_folder(language)}\n{code[end:]}"
    return ["", f"### {client}", "", f"```{language}", named, "```"]


def _this_folder(language: str) -> str:
    line, comment = _NAMING[language]
    path = json.dumps("./" if language == "js" else ".")
    return f"{line.format(path)}{comment} This folder: its path, or its name on the Hub."


def _pretraining_rows(history: dict[str, Any]) -> dict[str, str]:
    config, step = Config.model_validate(history["config"]), history["step"]
    taken = [(min(x.stop, step) - x.start, x) for x in all_stages(config) if x.start < step]
    documents, tokens = (sum(corpus[key] for corpus in history["corpora"]) for key in ("documents", "tokens"))
    objective, train = config.objective, config.train
    rest = "".join(_OBJECTIVES.get(name, "") for name in objective.heads)
    hiding = objective.kind.replace("_", " ") if objective.denoises else f"{objective.masking} masking{rest}"
    origin = {"Distilled from": _as_text(objective.teacher)} if objective.teacher else {}
    if config.init or not origin:
        origin["Started from"] = _as_text(config.init) if config.init else "random weights"
    if parts := history.get("averaged"):
        text = dict.fromkeys(path for part in parts for path in part["text"])
        return origin | {"Mean of": ", ".join(map(_checkpoint, parts)), "Text": _texts(text)}
    if ancestors := history.get("ancestors"):
        origin["Branched from"] = ", then ".join(
            f"{_checkpoint(x)} (on {_texts(x['text'])})" for x in ancestors
        )
    return origin | {
        "Text": _texts(config.data.paths),
        **_mixture_row(config, step),
        "Corpus": f"{documents:,} documents, {tokens:,} tokens",
        "Objective": "next-token prediction"
        if objective.kind == "causal"
        else f"{objective.mask_rate:.0%} {hiding}",
        "Steps": f"{step:,} of {train.steps:,}",
        "Batches": ", then ".join(f"{steps:,} of {s.batch_size:,} x {s.seq_len:,}" for steps, s in taken),
        "Longest row in this run": f"{max(stage.seq_len for _, stage in taken):,} tokens",
        "Optimizer": f"{train.optimizer}, peak rate {train.learning_rate:g}, {train.schedule} schedule",
        "Seed": str(config.seed),
    }


def _checkpoint(run: dict[str, Any]) -> str:
    return f"{_as_text(run['name'])} at step {run['step']:,}"


def _texts(paths: Iterable[str]) -> str:
    return ", ".join(map(_as_text, paths)) or "the Python language reference"


def _mixture_row(config: Config, step: int) -> dict[str, str]:
    """Only the mixtures that these weights have been trained on."""
    if not config.is_mixed or len(config.data.paths) < 2:
        return {}
    phases = [phase for phase in own_phases(config) if phase.start < step]
    firsts = [next(group) for _, group in groupby(phases, lambda phase: phase.sampling)]
    described = "; ".join(f"from step {x.start + 1:,}, {_sampling(x.sampling)}" for x in firsts)
    return {"Weights of those texts": described} if described else {}


def _sampling(sampling: Sampling) -> str:
    weights = " : ".join(x if isinstance(x, str) else f"{x:g}" for x in sampling.weights) or "by size"
    return weights + f" at temperature {sampling.temperature:g}" * (sampling.temperature != 1)


def _fine_tuning_rows(history: dict[str, Any]) -> dict[str, str]:
    config = Config.model_validate(history["config"])
    return {
        "Started from": _as_text(config.init) if config.init else "random weights",
        "Data": f"{history['corpora'][0]['documents']:,} examples",
        "Files": ", ".join(map(_as_text, config.data.paths)),
        **_teacher_rows(config, history),
        **({"Method": f"`{config.task.method}`"} if config.task.method else {}),
        **({"Last layer": "takes the mean of the tokens"} if config.task.pooling_layer else {}),
        "Steps": f"{history['step']:,} of {config.train.steps:,}",
        "Examples in a step": f"{config.train.batch_size:,}",
        "Longest input": f"{config.data.seq_len:,} tokens",
        "Peak learning rate": f"{config.train.learning_rate:g}",
        "Seed": str(config.seed),
    }


def _teacher_rows(config: Config, history: dict[str, Any]) -> dict[str, str]:
    if not config.task.teacher:
        return {}
    files = f" ({_texts(config.task.extra_text)})" if config.task.extra_text else ""
    extra = f", {count:,} extra texts{files}" if (count := history.get("extra_texts")) else ""
    return {
        "Distilled from": _as_text(config.task.teacher),
        "Model-labelled by that teacher": f"those examples{extra}, and variants of them",
    }


def _table(rows: dict[str, str]) -> list[str]:
    return ["| | |", "|---|---|", *(f"| {label} | {value} |" for label, value in rows.items())]


def _as_text(text: str) -> str:
    """A name that neither Markdown nor HTML can take for markup."""
    return re.sub(r"[^\w ./-]|(?<!\w)_|_(?!\w)", lambda match: f"&#{ord(match[0])};", text)
