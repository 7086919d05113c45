"""`inspect`: the facts of a corpus, a run, a model or a tokenizer."""

from collections.abc import Sequence
from typing import Any

from bert_jax.checkpoint import list_steps
from bert_jax.config import load_config
from bert_jax.config.loading import Overrides
from bert_jax.data.corpus import Corpus, is_corpus
from bert_jax.data.preparation import tokenizer_fit
from bert_jax.data.survey import survey
from bert_jax.files import PathLike, path_list
from bert_jax.interop.loading import load_model
from bert_jax.locate import locate
from bert_jax.metrics import read_metrics
from bert_jax.run_folder import RunFolder, runs_in
from bert_jax.tokenization import load_tokenizer


def inspect(
    path: PathLike, *, data: PathLike | Sequence[PathLike] = (), overrides: Overrides = ()
) -> dict[str, Any]:
    """With `data`, also how the tokenizer in `path` suits that text. `overrides` shape a corpus's rows."""
    config, found = load_config("bert-base", overrides), locate(path)
    if found.is_dir() and is_corpus(found):
        facts = {"kind": "corpus"} | survey(Corpus(found), config)
    elif runs := runs_in(found):
        facts = _run(runs[0])
    elif found.is_dir() and (found / "config.json").exists() and not data:
        facts = _model(path)
    else:
        tokenizer = load_tokenizer(found)
        facts = {
            "kind": "tokenizer",
            "vocab_size": tokenizer.vocab_size,
            "fingerprint": tokenizer.fingerprint,
        }
    return facts | tokenizer_fit(load_tokenizer(found), path_list(data), config.text) if data else facts


def _run(folder: RunFolder) -> dict[str, Any]:
    facts = folder.facts()
    if not facts.started:
        return {"kind": "run", "step": 0, "checkpoints": []}
    config, lines = folder.config(), read_metrics(folder.path)
    latest = {key: value for line in lines for key, value in line.items() if key != "time"}
    return (
        {
            "kind": "run",
            "step": 0,
            "steps": config.train.steps,
            "checkpoints": list_steps(folder.checkpoints),
            "corpus_tokens": sum(corpus.tokens for corpus in facts.corpora),
            "tokenizer_fingerprint": facts.tokenizer_fingerprint,
        }
        | latest
        | config.model.model_dump()
    )


def _model(path: PathLike) -> dict[str, Any]:
    model = load_model(path)
    heads = [name for name in ("mlm", "rtd") if f"{name}.dense.kernel" in model.params]
    heads += [model.pairs] * (model.pairs != "none")
    task = {"heads": [model.head.task], "labels": list(model.head.labels)} if model.head else {}
    facts = {
        "parameters": model.parameters,
        "heads": heads,
        "tokenizer_fingerprint": model.tokenizer.fingerprint,
    }
    return {"kind": "model"} | facts | task | model.config.model_dump()
