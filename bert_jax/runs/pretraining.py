"""Gives an open run what pretraining needs: its config, corpora, first weights, batches and scores."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from bert_jax.checkpoint import list_steps, read_checkpoint
from bert_jax.config import Config
from bert_jax.config.branching import schedule_in_words
from bert_jax.data.preparation.fitting import passages_of
from bert_jax.data.pretraining.heldout import heldout_batch, samples_of, unigram_log_probabilities
from bert_jax.distributed import hosts
from bert_jax.errors import InputError
from bert_jax.interop.families import exact_family
from bert_jax.model.kernel_check import check_kernel
from bert_jax.model.weights import Params
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder.metrics import Callback
from bert_jax.runs.adaptation_recipe import DEFAULT_HOURS, Machine
from bert_jax.runs.branch import BranchRequest
from bert_jax.runs.hours import Budget, timed_steps
from bert_jax.runs.inheritance import copy_checkpoint, copy_corpora, inherited_facts, read_by_parent
from bert_jax.runs.open import Run
from bert_jax.runs.origin import InitialModels, Origin, load_initial_models
from bert_jax.runs.precision import with_precision
from bert_jax.runs.resolve import ModelFacts, resolve_config, with_full_softmax, without_pairs
from bert_jax.runs.train import build_loop, build_train_step
from bert_jax.sizing.layout import Layout
from bert_jax.storage.files import write_json
from bert_jax.tasks.pretraining import objective_class
from bert_jax.tasks.pretraining.adaptation import adapted_start, fitted_tokenizer
from bert_jax.tasks.pretraining.architecture import check_settings
from bert_jax.tasks.pretraining.init_record import InitLoss, keep_declared
from bert_jax.tasks.pretraining.inputs import (
    Inputs,
    check_pairs,
    claim_folder,
    metadata_of,
    open_inputs,
    prepare_branch_inputs,
    prepare_inputs,
    with_whitespace,
)
from bert_jax.tasks.pretraining.mixtures import baseline_token_counts, first_token_counts, outgrows_bias
from bert_jax.tasks.pretraining.objective import Objective
from bert_jax.tasks.pretraining.passes import (
    batches,
    log_mixtures,
    steps_of_epochs,
    warn_of_many_passes,
    with_steps,
)
from bert_jax.tokenization import load_tokenizer
from bert_jax.training.layout import check_memory, layout_for
from bert_jax.training.loop import Loop, Score
from bert_jax.training.scoring import Scorer
from bert_jax.training.step import TrainStep

log = logging.getLogger(__name__)

Probe = Callable[[Params, int], dict[str, float]]  # More scores for the weights at a step.


def pretraining_loop(
    run: Run,
    origin: Origin,
    devices: Sequence[Any],
    callbacks: Sequence[Callback] = (),
    make_probe: Callable[[Config, Inputs], Probe] | None = None,
) -> Loop | None:
    """None if the run is finished. The loop keeps no copy of the first weights on the host."""
    began = time.monotonic()
    parent = run.request.source if isinstance(run.request, BranchRequest) and not run.stored else None
    if parent or (run.stored and list_steps(run.folder.checkpoints)):  # Checkpoints have the weights.
        models = InitialModels(ModelFacts(teacher=(parent or run.folder).metadata().teacher))
    elif run.request.config.branch.run:
        raise InputError(f"The branch in {run.folder.path} has lost its checkpoints. Choose another --out.")
    else:
        models = load_initial_models(run.request.config, origin)
    prepare = _prepare_branch if run.request.config.branch.run else _prepare
    config, inputs = prepare(run, models, devices, began)
    if models.start and config.adapt.enabled:
        models = models._replace(start=adapted_start(models.start, config, inputs.tokenizer))
    if models.start:
        objective_class(config.objective).check_start(
            config, models.start, first_token_counts(config, inputs)
        )
    probe = make_probe(config, inputs) if make_probe else None
    if parent:
        hosts.on_leader(partial(copy_checkpoint, parent, config.branch.step, run.folder))
    precision = run.precision(config, devices)
    run.start(
        config,
        origin,
        precision,
        tokenizer_fingerprint=inputs.tokenizer.fingerprint,
        corpora=metadata_of(inputs.corpora),
        eval_corpora=metadata_of(inputs.eval_corpora),
        heads=config.objective.heads,
        teacher=models.facts.teacher,
        **(inherited_facts(parent, config, inputs) if parent else {}),
        **({"roots": models.start.history.get("origins", [])} if models.start else {}),
    )
    if run.is_finished:
        other_way = "" if config.branch.run else "More --hours, --steps or --epochs extend it. "
        log.info(f"It ended at step {run.step:,}. {other_way}--branch goes on from it in a new run.")
        return None
    config = with_precision(config, precision)
    layout = layout_for(config, devices, models.facts.teacher)
    train_step = build_train_step(config, layout, devices, teacher=models.facts.teacher)
    for seq_len in {stage.seq_len for stage in layout.microbatches}:
        check_kernel(config.model, seq_len, train_step.loss_def.compute)
    streams = inputs.train_streams()
    log.info(
        f"{train_step.parameters:,} parameters, {sum(s.documents for s in streams):,} documents, "
        f"{sum(s.tokens for s in streams):,} tokens; {len(devices)} x {devices[0].device_kind} ({layout}) "
        f"in {precision}. Writing to {run.folder.path}."
    )
    if parent:
        log.info(f"Branching from step {run.step:,} of {config.branch.run}. {schedule_in_words(config)}")
    log_mixtures(config, inputs)
    warn_of_many_passes(config, inputs)

    def initial_weights() -> Params:
        start = models.start and keep_declared(models.start, config, run.folder)
        return cast(Objective, train_step.loss_def).initial_weights(
            start, models.teacher, first_token_counts(config, inputs), streams
        )

    score = _scorer(run, train_step, layout, inputs, models.start, probe)
    return build_loop(
        run, train_step, layout, partial(batches, config, inputs, layout), score, initial_weights, callbacks
    )


def _prepare(run: Run, models: InitialModels, devices: Sequence[Any], began: float) -> tuple[Config, Inputs]:
    """The checks that need no corpus come first, since preparing one may take hours."""
    request, folder = run.request, run.folder
    machine = Machine(len(devices), devices[0].platform)
    resolved = partial(resolve_config, request.config, request.typed, models.facts, machine=machine)
    config = run.stored or resolved()
    check_memory(config, devices)
    check_settings(config)
    try:
        exact_family(config.model, config.objective.pairs)
    except InputError as error:
        log.warning("This run cannot be exported to transformers. %s", error)
    budget = Budget(request.hours or DEFAULT_HOURS, began, devices, models.facts.teacher)
    hosts.exchange(None)  # A barrier: every host has read the folder before process 0 changes it.
    if hosts.is_leader() and not run.stored:
        claim_folder(folder, request.config, request.inputs)
    named = {"--init": models.start, "--teacher": models.teacher}
    if config.adapt.changes_vocabulary and (start := named.pop("--init")) and not run.stored:
        _fit_vocabulary(run, config, start, budget)
    if hosts.is_leader():
        prepare_inputs(config, folder, {f"{flag} {m.name}": m.tokenizer for flag, m in named.items() if m})
    hosts.exchange(None)
    inputs = open_inputs(config, folder)
    config = with_whitespace(run.stored or resolved(inputs.tokenizer.vocab_size), inputs)
    config = _with_possible_pairs(run, config, inputs)
    if request.epochs:
        config = with_steps(config, steps_of_epochs(config, inputs, request.epochs))
    if _samples_softmax(config) and not run.stored and any(x.changes_mixture for x in config.train.phases):
        bias = unigram_log_probabilities(first_token_counts(config, inputs))
        config = with_full_softmax(config) if outgrows_bias(config, inputs, bias) else config
    check_memory(config, devices, models.facts.teacher)  # Now with the tokenizer's true size.
    if request.is_timed:
        config = with_steps(config, timed_steps(run, config, inputs, budget))
    return config, inputs


def _prepare_branch(
    run: Run, models: InitialModels, devices: Sequence[Any], began: float
) -> tuple[Config, Inputs]:
    request, folder, teacher = run.request, run.folder, models.facts.teacher
    config, given = run.stored or request.config, set(request.stored.settings)
    new = request if isinstance(request, BranchRequest) and not run.stored else None
    source = new.source if new else folder
    check_memory(config, devices, teacher)
    check_settings(config)
    # The held-out split stays as it was, since a change would shuffle each corpus anew.
    metadata, tokenizer = source.metadata(), load_tokenizer(source.tokenizer)
    trains_on_heldout = metadata.trains_on_heldout if metadata.ancestors else bool(metadata.eval_corpora)
    hosts.exchange(None)  # A barrier: every host has read the folder before process 0 changes it.
    if hosts.is_leader():
        if new:
            claim_folder(folder, config, request.inputs)
            tokenizer.save(folder.tokenizer)
            copy_corpora(source, config, folder, given)
        prepare_branch_inputs(config, folder, tokenizer, given, hold_out=not trains_on_heldout)
    hosts.exchange(None)
    inputs = replace(open_inputs(config, folder), trains_on_heldout=trains_on_heldout)
    if not new:
        return config, inputs
    inputs = replace(inputs, inherited=read_by_parent(source, config.branch.step, inputs))
    for corpus, stream in zip(inputs.corpora, inputs.train_streams(), strict=True):
        check_pairs(corpus, stream, config.objective.pairs)
    if _samples_softmax(config) and new.changes_mixture:
        name = f"{config.objective.token_head}.bias"
        bias = read_checkpoint(source.checkpoints, config.branch.step, ["params"], [name]).groups["params"][
            name
        ]
        if outgrows_bias(config, inputs, bias):
            config = with_full_softmax(config)
            new = replace(new, changes={**new.changes, "objective.softmax_samples": None})
    if new.epochs:
        config = new.with_steps(steps_of_epochs(config, inputs, new.epochs))
    elif new.hours:
        config = new.with_steps(timed_steps(run, config, inputs, Budget(new.hours, began, devices, teacher)))
    return config, inputs


def _samples_softmax(config: Config) -> bool:
    return (config.objective.softmax_samples or math.inf) < (config.model.vocab_size or 0)


def _with_possible_pairs(run: Run, config: Config, inputs: Inputs) -> Config:
    """Text with no sentence pairs is refused, unless it was `adapt` that chose to train on them."""
    try:
        for corpus, stream in zip(inputs.corpora, inputs.train_streams(), strict=True):
            check_pairs(corpus, stream, config.objective.pairs)
    except InputError:
        if run.stored or not config.adapt.enabled or "objective.pairs" in run.request.given:
            raise
        log.info("The text has too few sentence pairs, so the model trains on masked tokens alone.")
        return without_pairs(config)
    return config


def _fit_vocabulary(run: Run, config: Config, start: Pretrained, budget: Budget) -> None:
    """The text is read first, so that a bad file is refused before any step is timed."""
    if hosts.on_leader((run.folder.tokenizer / "tokenizer.json").exists):  # An earlier start got this far.
        return
    passages = passages_of(config.data.paths, config.text) if hosts.is_leader() else []
    steps = budget.steps(config) if run.request.is_timed else config.train.steps
    if hosts.is_leader():
        fitted_tokenizer(config, start, passages, steps).save(run.folder.tokenizer)


def _scorer(
    run: Run,
    train_step: TrainStep,
    layout: Layout,
    inputs: Inputs,
    start: Pretrained | None,
    probe: Probe | None,
) -> Score | None:
    config, objective = train_step.config, cast(Objective, train_step.loss_def)
    if not (streams := inputs.eval_streams()):
        log.warning("No text is held out, so this run is not scored. Give --eval-data, or more documents.")
        return None
    rows = heldout_batch(streams, inputs.tokenizer, config)
    if not rows.weights.any():
        raise InputError("The held-out text has only unknown tokens. Use a tokenizer that suits it.")
    if hosts.is_leader():
        write_json(run.folder.samples_file, samples_of(rows, inputs.tokenizer))
    baseline = objective.corpus_baselines(rows, baseline_token_counts(config, inputs))
    stage, microbatches = next(iter(layout.microbatches.items()))
    scorer = Scorer(
        objective, train_step.mesh, rows, config.eval.batch_size or stage.batch_size // microbatches
    )
    init_loss = InitLoss(config, run.folder, start, run.step, baseline)

    def score(params: Params, step: int, after_batch: Callable[[], None]) -> dict[str, float]:
        probed = probe(params, step) if probe else {}
        scores = scorer(params, after_batch)
        return scores | baseline | init_loss(step, scores) | probed

    return score
