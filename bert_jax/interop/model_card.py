"""The README of an export, from the facts of its run."""

import re
from typing import Any

from bert_jax.config import Config
from bert_jax.config.stages import stages
from bert_jax.pretrained import Pretrained
from bert_jax.version import __version__

_OBJECTIVES = {"none": "", "nsp": " and next-sentence prediction", "sop": " and sentence-order prediction"}
_USES = {  # The Hub's name for the task, and the class that loads it.
    "none": ("feature-extraction", "AutoModel"),
    "mlm": ("fill-mask", "AutoModelForMaskedLM"),
    "classify": ("text-classification", "AutoModelForSequenceClassification"),
    "regress": ("text-classification", "AutoModelForSequenceClassification"),
    "qa": ("question-answering", "AutoModelForQuestionAnswering"),
    "tag": ("token-classification", "AutoModelForTokenClassification"),
}
_SCORES = {
    "eval_mlm_loss": "MLM loss",
    "eval_unigram_loss": "Loss from word frequencies alone",
    "eval_mlm_accuracy": "MLM accuracy",
    "eval_nsp_accuracy": "Sentence-pair accuracy",
    "eval_rtd_loss": "Discriminator loss",
    "eval_baseline_rtd_loss": "Loss from always answering original",
}


def public_history(history: dict[str, Any]) -> dict[str, Any]:
    """An export is for sharing, so its paths lose the folders and buckets that they were in."""
    if not history:
        return history

    def shorten(path: str | None) -> str | None:
        is_hub_name = path and re.fullmatch(r"\w[\w.-]*/[\w.-]+", path)
        return path if not path or is_hub_name else path.rstrip("/").rpartition("/")[2]

    config = history["config"]
    paths = {key: [shorten(path) for path in config["data"][key]] for key in ("paths", "eval_paths")}
    tokenizer = config["tokenizer"] | {"source": shorten(config["tokenizer"]["source"])}
    changes = {"init": shorten(config["init"]), "data": config["data"] | paths, "tokenizer": tokenizer}
    objective = config["objective"] | {"teacher": shorten(config["objective"]["teacher"])}
    return history | {"config": config | changes | {"objective": objective}}


def model_card(model: Pretrained, architecture: str | None, history: dict[str, Any]) -> str:
    """`architecture` is transformers' class, or None for ONNX."""
    config, head = model.config, model.head
    tag, loader = _USES[head.task if head else "mlm" if "mlm.bias" in model.params else "none"]
    usage = f"Load it with `{loader}` and `AutoTokenizer`." if architecture else "Run it with onnxruntime."
    rows = {
        "Architecture": f"`{architecture or 'ONNX'}`",
        "Layers, width, heads": f"{config.num_layers}, {config.hidden_size}, {config.num_heads}",
        "Parameters": f"{model.parameters:,}",
        "Vocabulary": f"{model.tokenizer.vocab_size:,}",
        "Length limit": f"{config.max_positions:,} tokens",
    }
    if head and head.labels:
        rows["Labels"] = ", ".join(map(_as_text, head.labels))
    if head and head.no_answer_threshold is not None:
        rows["No-answer threshold"] = f"{head.no_answer_threshold:.3f}"
    lines = [
        "---",
        f"library_name: {'transformers' if architecture else 'onnx'}",
        f"pipeline_tag: {tag}",
        "tags: [bert-jax]",
        "---",
        "",
        f"# {_as_text(model.name.rstrip('/').rpartition('/')[2])}",
        "",
        f"An encoder exported by bert-jax {__version__}. {usage}",
        "",
        *_table(rows),
    ]
    if history:
        lines += ["", "## Training", "", *_table((_fine_tuning if head else _training)(history))]
    if scores := history.get("scores"):
        labels = {key: key[5:].replace("_", " ") for key in scores if key != "step"} if head else _SCORES
        known = {label: f"{scores[key]:.3f}" for key, label in labels.items() if scores.get(key) is not None}
        lines += ["", f"## Held-out scores at step {scores['step']:,}", "", *_table(known)]
    return "\n".join(lines) + "\n"


def _training(history: dict[str, Any]) -> dict[str, str]:
    config, step = Config.model_validate(history["config"]), history["step"]
    taken = [(min(stage.stop, step) - stage.start, stage) for stage in stages(config) if stage.start < step]
    documents, tokens = (sum(corpus[key] for corpus in history["corpora"]) for key in ("documents", "tokens"))
    objective, train = config.objective, config.train
    rest = " and replaced-token detection" if objective.generator_share else _OBJECTIVES[objective.pairs]
    origin = {"Distilled from": _as_text(objective.teacher)} if objective.teacher else {}
    if config.init or not origin:
        origin["Started from"] = _as_text(config.init) if config.init else "random weights"
    return origin | {
        "Text": ", ".join(map(_as_text, config.data.paths)) or "the Python language reference",
        "Corpus": f"{documents:,} documents, {tokens:,} tokens",
        "Objective": f"{objective.mask_rate:.0%} {objective.masking} masking{rest}",
        "Steps": f"{step:,} of {train.steps:,}",
        "Batches": ", then ".join(f"{steps:,} of {s.batch_size:,} x {s.seq_len:,}" for steps, s in taken),
        "Longest row in this run": f"{max(stage.seq_len for _, stage in taken):,} tokens",
        "Optimizer": f"{train.optimizer}, peak rate {train.learning_rate:g}, {train.schedule} schedule",
        "Seed": str(config.seed),
    }


def _fine_tuning(history: dict[str, Any]) -> dict[str, str]:
    config = Config.model_validate(history["config"])
    return {
        "Started from": _as_text(str(config.init)),
        "Data": f"{history['corpora'][0]['documents']:,} examples",
        "Files": ", ".join(map(_as_text, config.data.paths)),
        "Steps": f"{history['step']:,} of {config.train.steps:,}",
        "Examples in a step": f"{config.train.batch_size:,}",
        "Longest input": f"{config.data.seq_len:,} tokens",
        "Peak learning rate": f"{config.train.learning_rate:g}",
        "Seed": str(config.seed),
    }


def _table(rows: dict[str, str]) -> list[str]:
    return ["| | |", "|---|---|", *(f"| {label} | {value} |" for label, value in rows.items())]


def _as_text(text: str) -> str:
    """A name that neither Markdown nor HTML can take for markup."""
    return re.sub(r"[^\w ./-]|(?<!\w)_|_(?!\w)", lambda match: f"&#{ord(match[0])};", text)
