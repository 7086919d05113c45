"""`evaluate`: scores a model on some text."""

import logging
import tempfile
from collections.abc import Sequence

from bert_jax.config import Config, load_config
from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.data.heldout import SCORING, heldout_batch
from bert_jax.devices import open_devices
from bert_jax.errors import InputError
from bert_jax.files import PathLike, as_files, as_path, path_list
from bert_jax.inference.predictions import score_model
from bert_jax.interop.loading import load_model
from bert_jax.pretrained import Pretrained
from bert_jax.runs.assembly import build_task, layout_for
from bert_jax.runs.inputs import DataGroup, nothing_held_out
from bert_jax.sharding import build_mesh, place
from bert_jax.training.scoring import Scorer
from bert_jax.training.step import param_shardings

log = logging.getLogger(__name__)

_SETTINGS = ("data.seq_len", "eval.", "text.", "speed.", "mesh.", "train.batch_size", "seed")
_TOKENS_ON_A_DEVICE = 4096


def evaluate(
    model: Pretrained | PathLike, data: PathLike | Sequence[PathLike], *, overrides: Overrides = ()
) -> dict[str, float]:
    """A fine-tuned model's metrics on labelled data, each with its `baseline_*`.

    For any other, `mlm_loss` and `mlm_accuracy` at 15% masking, and `nsp_*` or `rtd_*` if it has that head.
    """
    overrides = parse_overrides(overrides)
    devices = open_devices()
    model = load_model(model)
    if model.head:
        return score_model(model, as_files(data), overrides)
    model.mask_filler()  # Refuses a model that has no task.
    config = _scoring_config(model, overrides, len(devices))
    with tempfile.TemporaryDirectory(prefix="bert-jax-") as scratch:
        group = DataGroup(path_list(data), as_path(scratch) / "corpus")
        group.prepare(model.tokenizer, nothing_held_out(config.text))
        streams = [corpus.stream("all") for corpus in group.corpora()]
        if not streams:
            raise InputError("There is no text to score. Give it as --data.")
        tokens, most = sum(stream.tokens for stream in streams), config.eval.max_tokens
        if tokens > most:
            log.info(
                "Scoring an even sample of %s of the %s tokens (eval.max_tokens).", f"{most:,}", f"{tokens:,}"
            )
        rows = heldout_batch(streams, model.tokenizer, config.data.seq_len, model.pairs, most, config.seed)
    if not rows.masked.weights.any():
        raise InputError(
            f"This text has only tokens that {model.name} does not know, so there is nothing to score."
        )
    mesh = build_mesh(layout_for(config, devices), devices)
    task = build_task(config, mesh)
    weights = model.run_params
    params = place({name: weights[name] for name in task.blueprint.weights}, param_shardings(task, mesh))
    batch_size = config.eval.batch_size or max(_TOKENS_ON_A_DEVICE // config.data.seq_len, 1) * len(devices)
    scores = Scorer(task, mesh, rows, overrides.get("train.batch_size", batch_size))(params)
    del scores["loss"]
    return scores | {"masked_tokens": int(rows.masked.weights.sum())}


def _scoring_config(model: Pretrained, overrides: dict[str, object], devices: int) -> Config:
    trained_at = model.history.get("config", {}).get("data", {}).get("seq_len", 128)
    defaults = {
        "model": model.config.model_dump(),
        "objective": SCORING.model_dump() | model.objective,
        "data.seq_len": min(trained_at, model.config.max_positions),
    }
    config = load_config(load_config(Config(), defaults), overrides)
    if ignored := [key for key in overrides if not key.startswith(_SETTINGS)]:
        raise InputError(f"{ignored[0]} has no effect on `evaluate`, which reads: {', '.join(_SETTINGS)}.")
    return load_config(config, {"train.batch_size": devices})  # Only to lay out the mesh.
