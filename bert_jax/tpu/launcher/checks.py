"""Finds what would go wrong on the TPU while it is still free to find."""

import glob
import logging
import os
import re
from collections.abc import Sequence

from bert_jax.config import Config
from bert_jax.config.layout import choose_layout
from bert_jax.data.corpus import Corpus, is_corpus
from bert_jax.data.readers import find_sources
from bert_jax.errors import InputError
from bert_jax.files import is_remote
from bert_jax.locate import locate
from bert_jax.runs.inputs import check_pairs
from bert_jax.tokenization import load_tokenizer
from bert_jax.tpu.catalogue import parse_slice
from bert_jax.tpu.launcher.attempts import Machines
from bert_jax.tpu.launcher.regions import check_distance
from bert_jax.tpu.launcher.storage import explain_bucket_errors, open_folder

log = logging.getLogger(__name__)

_BUCKET = r"gs://[a-z0-9][a-z0-9._-]*"
_CLOUD_NAME = r"[a-z]([a-z0-9-]*[a-z0-9])?"
_OUR_FLAGS = ("--zone", "--project", "--accelerator-type", "--machine-type", "--node-count", "--worker")
_MUCH_TEXT = 10**8  # Bytes.


def check_out(out: str) -> str:
    """`out` in its one spelling, from which the pod's name is made."""
    out = out.rstrip("/")
    if not re.fullmatch(rf"{_BUCKET}(/[^/]+)+", out) or {".", ".."} & set(out.split("/")):
        raise InputError(
            f"--out is {out}, but a TPU's disks vanish with it. "
            "Give a folder in a bucket, such as gs://my-bucket/runs/base."
        )
    if odd := re.search(r"[#?*\[\]\x00-\x1f]", out):
        raise InputError(f"--out holds {odd[0]!r}, which Cloud Storage clients misread. Choose another name.")
    return out


def check_machines(machines: Machines) -> None:
    tpu, route = parse_slice(machines.tpu), machines.route
    if not re.fullmatch(r"[a-z]+-[a-z]+[0-9]+-[a-z0-9]+", machines.zone):
        raise InputError(f"{machines.zone} is not a zone. A zone is a region and a letter: us-east5-a.")
    for flag, name in (("--existing", machines.existing), ("--reserved", machines.reserved)):
        if isinstance(name, str) and not re.fullmatch(_CLOUD_NAME, name):
            raise InputError(f"{flag} {name!r} is not a name: it has lower-case letters, digits and hyphens.")
    if machines.project is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", machines.project):
        raise InputError(f"{machines.project!r} is not a project ID. `gcloud projects list` shows yours.")
    for flag in machines.gcloud_flags:
        _check_gcloud_flag(flag)
    if machines.slices < 1:
        raise InputError(f"--slices is {machines.slices}. Give 1 or more.")
    if machines.spot and machines.reserved:
        raise InputError("A TPU is either --spot or --reserved. Leave one out.")
    if route == "existing" and (machines.spot or machines.reserved or machines.slices > 1):
        raise InputError("--existing uses one TPU VM as it is. Leave out --spot, --reserved and --slices.")
    if route == "existing" and tpu.runtime_version is None:
        raise InputError(f"A {tpu.name} is never a TPU VM of the Cloud TPU API. Leave out --existing.")
    if route == "instance-group":
        if tpu.machine_type is None:
            raise InputError(f"Compute Engine does not offer {tpu.generation}. Leave out --instance-group.")
        if machines.slices > 1:
            raise InputError("An instance group is one slice. Use a larger slice, or GKE (docs/pods.md).")
        if machines.reserved is True:
            raise InputError("An instance group needs the reservation's name: --reserved NAME.")


def _check_gcloud_flag(flag: str) -> None:
    name = flag.partition("=")[0]
    if not flag.startswith("--"):
        raise InputError(f"{flag!r} is not a flag. Write each as --gcloud-flag=--name=value.")
    if name == "--metadata-from-file" or re.search("(startup|shutdown)-script", flag):
        raise InputError(f"Leave out {flag}: that metadata carries the script that starts training.")
    if name in _OUR_FLAGS:  # gcloud obeys the last of two, and the TPU would be made where nobody looks.
        raise InputError(f"Leave out --gcloud-flag={flag}: `bert-jax launch` sets {name} itself.")


def check_settings(config: Config, machines: Machines) -> None:
    """What can be checked with no network."""
    if not config.data.paths:
        raise InputError("A pod needs a corpus. Give one in a bucket with --data gs://...")
    for path in (*config.data.paths, *config.data.eval_paths):
        if not re.match(_BUCKET + "(/|$)", path):
            raise InputError(
                f"The workers cannot see {path}. Put it in a bucket with "
                "`bert-jax prepare --data ... --out gs://my-bucket/corpus`, and give that address."
            )
    for source in _models(config):
        is_local = os.path.exists(os.path.expanduser(source)) or source.startswith(("/", ".", "~"))
        if is_local and not is_remote(source):
            raise InputError(
                f"The workers cannot see {source}. Copy it to a bucket with "
                "`gcloud storage cp --recursive`, and give that address."
            )
    tpu = parse_slice(machines.tpu)
    devices = tpu.devices * machines.slices
    choose_layout(config, devices=devices, slices=machines.slices, memory_bytes=tpu.hbm_bytes_per_device)


def check_buckets(addresses: Sequence[str], region: str, *, allow_far: bool) -> None:
    for bucket in dict.fromkeys("gs://" + address.split("/")[2] for address in addresses):
        with explain_bucket_errors(bucket):
            try:
                facts = open_folder(bucket).bucket_facts()
            except OSError as error:
                if "Forbidden" not in str(error):
                    raise
                unknown = f"You may not ask where {bucket} is, and traffic between regions is billed."
                if not allow_far:
                    raise InputError(
                        f"{unknown} Get the storage.buckets.get permission, or pass --allow-far-bucket."
                    ) from error
                log.warning(unknown)
                continue
        check_distance(bucket, facts, region, allow_far=allow_far)


def check_inputs(config: Config) -> None:
    """Opens the tokenizer and looks at each corpus, as the workers will."""
    tokenizers: dict[str, str] = {}
    for source in _models(config):
        with explain_bucket_errors(source):
            locate(source)
    for source in _models(config)[:1]:
        tokenizers[source] = load_tokenizer(source).fingerprint
    for path in (*config.data.paths, *config.data.eval_paths):
        with explain_bucket_errors(path):
            if not glob.has_magic(path) and is_corpus(path):
                tokenizers[path] = _check_corpus(Corpus(path), config, is_train=path in config.data.paths)
            elif (size := sum(source.size for source in find_sources([path]))) > _MUCH_TEXT:
                log.warning(
                    f"{path} is {size / 1e9:.1f} GB of raw text, and the TPU is billed while it is "
                    "tokenized. `bert-jax prepare` does that on any machine."
                )
    first = next(iter(tokenizers), "")
    for other, fingerprint in tokenizers.items():
        if fingerprint != tokenizers[first]:
            raise InputError(
                f"{other} was made with another tokenizer than that of {first}. "
                f"Prepare it again with --tokenizer {first}."
            )


def _check_corpus(corpus: Corpus, config: Config, *, is_train: bool) -> str:
    """Returns the fingerprint of its tokenizer."""
    stored = open_folder(os.fspath(corpus.path)).versions()
    for shard in corpus.manifest.train + corpus.manifest.heldout:
        if shard.tokens and shard.file not in stored:
            missing = corpus.path / shard.file
            raise InputError(f"The corpus file {missing} is missing. Copy the corpus again, or prepare it.")
    if is_train and (config.init is None or "pairs" in config.objective.model_fields_set):
        check_pairs(
            corpus, corpus.stream("all" if config.data.eval_paths else "train"), config.objective.pairs
        )
    return corpus.tokenizer.fingerprint


def _models(config: Config) -> list[str]:
    return [source for source in (config.tokenizer.source, config.init, config.objective.teacher) if source]
