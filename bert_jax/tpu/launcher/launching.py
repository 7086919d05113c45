"""`launch`: from a config and a bucket to a finished run, through as many TPUs as it takes."""

import hashlib
import logging
import os
import shlex
from collections.abc import Sequence
from functools import partial
from typing import Literal

from bert_jax.config import Config
from bert_jax.config.loading import Overrides, pretraining_config, to_yaml
from bert_jax.errors import BertJaxError, DivergedError, InputError, ResumableError
from bert_jax.files import PathLike, is_remote
from bert_jax.run_folder import RunFolder
from bert_jax.runs.identity import check_continues
from bert_jax.tpu.catalogue import parse_slice
from bert_jax.tpu.launcher import checks, gcloud
from bert_jax.tpu.launcher.attempts import Attempt, Job, Machines, latest_attempt, open_attempt, pod_name
from bert_jax.tpu.launcher.bundle import pack_bundle
from bert_jax.tpu.launcher.names import remember
from bert_jax.tpu.launcher.routes import route_for
from bert_jax.tpu.launcher.storage import explain_bucket_errors, open_folder
from bert_jax.tpu.launcher.supervisor import Supervisor, patiently
from bert_jax.tpu.launcher.worker.bucket import Folder
from bert_jax.tpu.launcher.worker.mailbox import STOP_REASON, Ending, Outcome, newest_step

log = logging.getLogger(__name__)

FRUITLESS_TPUS = 5
_ERRORS: dict[Ending, type[BertJaxError]] = {
    Ending.REFUSED: InputError,
    Ending.DIVERGED: DivergedError,
    Ending.FAILED: BertJaxError,
}


def launch(
    config: Config | PathLike | None = None,
    *,
    tpu: str,
    zone: str,
    out: PathLike,
    data: PathLike | Sequence[PathLike] = (),
    eval_data: PathLike | Sequence[PathLike] = (),
    tokenizer: PathLike | None = None,
    init: PathLike | None = None,
    teacher: PathLike | None = None,
    steps: int | None = None,
    overrides: Overrides = (),
    project: str | None = None,
    slices: int = 1,
    spot: bool = False,
    reserved: bool | str = False,
    existing: str | None = None,
    instance_group: bool = False,
    gcloud_flags: Sequence[str] = (),
    allow_far_bucket: bool = False,
    dry_run: bool = False,
) -> str | None:
    """Pretrains on a Cloud TPU, and returns once the run has finished and the TPU is released.

    Called again with the same `out`, it reattaches or resumes. With `dry_run` it touches no network, and
    returns the commands that it would run.
    """
    if dry_run and isinstance(config, str | os.PathLike) and is_remote(config):
        raise InputError(f"A dry run opens no bucket, so it cannot read {config}. Give a local copy.")
    settings = pretraining_config(
        config,
        overrides,
        data=data,
        eval_data=eval_data,
        tokenizer=tokenizer,
        init=init,
        teacher=teacher,
        steps=steps,
    )
    out = checks.check_out(os.fspath(out))
    machines = Machines(
        route=_choose_route(tpu, existing, instance_group),
        tpu=parse_slice(tpu).name,
        zone=zone,
        project=project,
        slices=slices,
        spot=spot,
        reserved=reserved,
        existing=existing,
        gcloud_flags=tuple(gcloud_flags),
    )
    checks.check_machines(machines)
    checks.check_settings(settings, machines)
    if dry_run:
        return _describe(machines, out)

    machines = machines.model_copy(update={"project": project or gcloud.default_project()})
    addresses = [out, *settings.data.paths, *settings.data.eval_paths]
    checks.check_buckets(addresses, machines.region, allow_far=allow_far_bucket)
    checks.check_inputs(settings)
    config_yaml = to_yaml(settings, defaults=False)
    bundle = pack_bundle(config_yaml)
    job = Job(machines=machines, config=_digest(config_yaml.encode()), bundle=_digest(bundle))
    remember(out)
    try:
        with explain_bucket_errors(out):
            attempt = _begin(open_folder(out), job, settings, bundle)
        _see_through(attempt)
    except KeyboardInterrupt:
        raise ResumableError(
            "Detached. The TPU was NOT released: training goes on, and is billed. Run the same command to "
            f"reattach, or end it with `bert-jax pod stop {pod_name(out)}`."
        ) from None
    return None


def _choose_route(
    tpu: str, existing: str | None, instance_group: bool
) -> Literal["queued-resource", "instance-group", "existing"]:
    if existing is not None and instance_group:
        raise InputError("--existing uses one TPU VM as it is. Leave out --instance-group.")
    if existing is not None:
        return "existing"
    return "instance-group" if instance_group or not parse_slice(tpu).runtime_version else "queued-resource"


def _begin(out: Folder, job: Job, settings: Config, bundle: bytes) -> Attempt:
    """The attempt to follow: the one under way, one whose end the user has not seen, or a new one."""
    previous = latest_attempt(out)
    if previous is not None:
        supervisor = Supervisor(previous)
        outcome = supervisor.settle()
        if outcome is None:
            return _join(previous, job)
        if outcome.ending is Ending.FINISHED and previous.job.config == job.config:
            return previous
        is_news = outcome.ending in _ERRORS and "reported" not in previous.mailbox.signals()
        if is_news and previous.job == job:
            return previous  # It failed while nobody watched, and paying for it again would not help.
        log.info(f"Last time: {outcome.reason}")
        supervisor.release()
    check_continues(RunFolder(out.address), settings)
    route_for(job.machines, pod_name(out.address), out.address).check()
    out.write(f"pod/code/{job.bundle}.zip", bundle)
    attempt = open_attempt(out, previous.number + 1 if previous else 1, job)
    if attempt.job != job:
        return _join(attempt, job)
    log.info(f"This pod is {pod_name(out.address)}. Ctrl-C detaches, and leaves it training.")
    return attempt


def _join(attempt: Attempt, job: Job) -> Attempt:
    name, theirs = pod_name(attempt.out.address), attempt.job
    if (theirs.machines, theirs.config) != (job.machines, job.config):
        raise InputError(
            f"{attempt.out.address} is in use by a run on {theirs.machines.tpu} in {theirs.machines.zone}, "
            f"with other {'settings' if theirs.machines == job.machines else 'TPU options'}. "
            f"End it with `bert-jax pod stop {name}`, or choose another --out."
        )
    if theirs.bundle != job.bundle:
        log.warning(f"The run keeps the code that it began with. To change that: `bert-jax pod stop {name}`.")
    log.info(f"Reattaching to {name}.")
    return attempt


def _see_through(attempt: Attempt) -> None:
    out, fruitless = attempt.out, 0
    while True:
        supervisor = Supervisor(attempt)
        outcome = supervisor.follow()
        supervisor.release()
        if outcome.ending is not Ending.LOST:
            break
        if "stop" in patiently(attempt.mailbox.signals):
            outcome = Outcome(Ending.STOPPED, STOP_REASON)
            break
        step = patiently(partial(newest_step, out))
        fruitless = 0 if step > attempt.first_step else fruitless + 1
        if fruitless >= FRUITLESS_TPUS:
            reason = f"{outcome.reason} That makes {fruitless} TPUs in a row with no new checkpoint."
            outcome = Outcome(Ending.LOST, f"{reason} Try another zone, or lower checkpoint.every_minutes.")
            break
        log.info(f"{outcome.reason} Asking for another.")
        attempt = patiently(partial(open_attempt, out, attempt.number + 1, attempt.job))
    patiently(partial(attempt.mailbox.signal, "reported"))
    _report(outcome, attempt)


def _report(outcome: Outcome, attempt: Attempt) -> None:
    if existing := attempt.job.machines.existing:
        log.warning(f"{existing} is yours, so it was not deleted. It is billed for as long as it runs.")
    else:
        log.info("The TPU is released.")
    if outcome.ending is Ending.FINISHED:
        log.info(f"The run in {attempt.out.address} is finished.")
    elif outcome.ending in _ERRORS:
        raise _ERRORS[outcome.ending](outcome.reason)
    else:
        raise ResumableError(f"{outcome.reason} The same command resumes from the newest checkpoint.")


def _describe(machines: Machines, out: str) -> str:
    route = route_for(machines, f"{pod_name(out)}-id", out)
    sections = {
        "The code and the config go to OUT/pod. Then, with the worker scripts of launch/ filled in:": (
            route.create_commands()
        ),
        "While the workers are silent:": [route.state_command()],
        "At the end, and after a preemption before beginning again:": route.delete_commands(),
    }
    lines = []
    for title, commands in sections.items():
        if commands:
            lines += [f"# {title}", *(shlex.join(["gcloud", *command]) for command in commands)]
    training = ["bert-jax", "pretrain", "--config=config.yaml", f"--out={out}", "--platform=tpu"]
    lines += [f"# Each of {machines.hosts} worker(s) runs launch/setup.sh, then: {shlex.join(training)}"]
    return "\n".join([*lines, "# The buckets, the corpus and the project were not checked."])


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
