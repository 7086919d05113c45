"""The README of an export, from the history of its run."""

import json
import re
from collections.abc import Collection
from typing import Any

import yaml

from bert_jax.config import Config, Head
from bert_jax.config.stages import stages
from bert_jax.interop.caveats import HELD_OUT_NOTE, against_init, caveats, dev_note, dev_role
from bert_jax.interop.privacy import is_hub_name, last_part
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder.metrics import repeated_scores
from bert_jax.storage.hub_download import split_revision
from bert_jax.tasks.finetuning import spec_of
from bert_jax.version import __version__

_HERE = 'MODEL = "."  # This folder: its path, or its name on the Hub.'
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


def model_card(
    model: Pretrained, history: dict[str, Any], library: str, architecture: str, usage: str, example: str = ""
) -> str:
    """`example` is Python code that finds the model at `MODEL`."""
    config = model.config
    layers = " + ".join(str(stack.num_layers) for stack in config.stacks)
    rows = {
        "Architecture": f"`{architecture}`",
        "Layers, width, heads": f"{layers}, {config.hidden_size}, {config.num_heads}",
        "Parameters": f"{model.parameters:,}",
        "Vocabulary": f"{model.tokenizer.vocab_size:,}",
        "Length limit": f"{config.length_limit:,} tokens",
    }
    lines = [
        "---",
        f"library_name: {library}",
        f"pipeline_tag: {pipeline_tag(model)}",
        "tags: [bert-jax]",
        "---",
        "",
        title(model.name),
        "",
        f"{'A' if config.causal else 'An'} {config.shape} exported by bert-jax {__version__}. {usage}",
        "",
        *(f"> {caveat}\n" for caveat in caveats(history).values()),
        *table(rows | head_rows(model.head)),
        *(["", "## Usage", "", "```python", _with_model(example.strip()), "```"] if example else []),
        *training_section(history),
        *_scores_section(history),
    ]
    return "\n".join(lines) + "\n"


def completed(card: str, fields: dict[str, Any], hub_name: str | None) -> str:
    """With more `fields` in its front matter, and with an example that loads `hub_name`."""
    front_matter, body = split_card(card)
    stated = yaml.safe_dump(yaml.safe_load(front_matter) | fields, sort_keys=False, allow_unicode=True)
    return f"---\n{stated}---\n" + (
        body.replace(_HERE, f"MODEL = {json.dumps(hub_name)}") if hub_name else body
    )


def split_card(card: str) -> tuple[str, str]:
    """Its front matter and its body."""
    match = _FRONT_MATTER.match(card)
    return (match[1], card[match.end() :]) if match else ("", card)


def pipeline_tag(model: Pretrained) -> str:
    if model.head:
        return spec_of(model.head).pipeline_tag
    if model.config.generates:
        return "text-generation" if model.config.causal else "text2text-generation"
    if model.embedder:
        return "sentence-similarity"
    return "fill-mask" if "mlm" in model.heads else "feature-extraction"


def title(name: str) -> str:
    return f"# {_as_text(last_part(split_revision(name)[0] if is_hub_name(name) else name))}"


def head_rows(head: Head | None) -> dict[str, str]:
    rows = spec_of(head).card() if head else {}
    return {label: x if isinstance(x, str) else ", ".join(map(_as_text, x)) for label, x in rows.items()}


def is_fine_tuned(history: dict[str, Any]) -> bool:
    """An embedding model has no head, so only its run's settings tell."""
    return bool(history["config"].get("task", {}).get("name"))


def training_section(history: dict[str, Any]) -> list[str]:
    """`card_edits` knows a released card by these lines, so a change of wording must keep that one's."""
    if not history:
        return []
    return ["", "## Training", "", *table((_fine_tuning if is_fine_tuned(history) else _training)(history))]


def score_rows(history: dict[str, Any], without: Collection[str] = ()) -> dict[str, str]:
    """`card_edits` knows a released card by these too."""
    scores = history["scores"]
    own = {key: key.removeprefix("eval_").replace("_", " ") for key in scores if key != "step"}
    labels = own if is_fine_tuned(history) else _SCORES
    shown = [key for key in labels if scores.get(key) is not None and key not in without]
    return {labels[key]: f"{scores[key]:.3f}" for key in shown}


def _scores_section(history: dict[str, Any]) -> list[str]:
    if not (scores := history.get("scores")):
        return []
    config, step = Config.model_validate(history["config"]), scores["step"]
    files = ", ".join(map(_as_text, config.data.eval_paths))
    if is_fine_tuned(history):
        heading, note = f"Dev scores at step {step:,} (this set {dev_role(history)})", dev_note(history)
        origin = {"Dev set": files} if files else {}
    else:
        compared = against_init(config, scores, history.get("init_unscored", ""))
        heading, note = f"Held-out scores at step {step:,}", " ".join(filter(None, [HELD_OUT_NOTE, compared]))
        origin = {"Held-out text": files} if files else {}
    rows = origin | score_rows(history, repeated_scores(scores, "eval_"))
    return ["", f"## {heading}", "", note, "", *table(rows)]


def _with_model(example: str) -> str:
    """`MODEL` goes after the imports."""
    imports = re.match(r"(?:(?:from|import) .*\n+)*", example)
    end = imports.end() if imports else 0
    return f"{example[:end]}{_HERE}\n{example[end:]}"


def _training(history: dict[str, Any]) -> dict[str, str]:
    config, step = Config.model_validate(history["config"]), history["step"]
    taken = [(min(stage.stop, step) - stage.start, stage) for stage in stages(config) if stage.start < step]
    documents, tokens = (sum(corpus[key] for corpus in history["corpora"]) for key in ("documents", "tokens"))
    objective, train = config.objective, config.train
    rest = "".join(_OBJECTIVES.get(name, "") for name in objective.heads)
    hiding = objective.kind.replace("_", " ") if objective.denoises else f"{objective.masking} masking{rest}"
    origin = {"Distilled from": _as_text(objective.teacher)} if objective.teacher else {}
    if config.init or not origin:
        origin["Started from"] = _as_text(config.init) if config.init else "random weights"
    return origin | {
        "Text": ", ".join(map(_as_text, config.data.paths)) or "the Python language reference",
        "Corpus": f"{documents:,} documents, {tokens:,} tokens",
        "Objective": "next-token prediction"
        if config.model.causal
        else f"{objective.mask_rate:.0%} {hiding}",
        "Steps": f"{step:,} of {train.steps:,}",
        "Batches": ", then ".join(f"{steps:,} of {s.batch_size:,} x {s.seq_len:,}" for steps, s in taken),
        "Longest row in this run": f"{max(stage.seq_len for _, stage in taken):,} tokens",
        "Optimizer": f"{train.optimizer}, peak rate {train.learning_rate:g}, {train.schedule} schedule",
        "Seed": str(config.seed),
    }


def _fine_tuning(history: dict[str, Any]) -> dict[str, str]:
    config = Config.model_validate(history["config"])
    return {
        "Started from": _as_text(config.init) if config.init else "random weights",
        "Data": f"{history['corpora'][0]['documents']:,} examples",
        "Files": ", ".join(map(_as_text, config.data.paths)),
        "Steps": f"{history['step']:,} of {config.train.steps:,}",
        "Examples in a step": f"{config.train.batch_size:,}",
        "Longest input": f"{config.data.seq_len:,} tokens",
        "Peak learning rate": f"{config.train.learning_rate:g}",
        "Seed": str(config.seed),
    }


def table(rows: dict[str, str]) -> list[str]:
    return ["| | |", "|---|---|", *(f"| {label} | {value} |" for label, value in rows.items())]


def _as_text(text: str) -> str:
    """A name that neither Markdown nor HTML can take for markup."""
    return re.sub(r"[^\w ./-]|(?<!\w)_|_(?!\w)", lambda match: f"&#{ord(match[0])};", text)
