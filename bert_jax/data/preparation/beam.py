"""Runs tasks on Apache Beam. A task leaves its results in files, and running it twice does no harm."""

import os
import pickle
import uuid
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec

from bert_jax.data.preparation.workspace import list_names
from bert_jax.errors import InputError, ResumableError
from bert_jax.installs import how_to_install
from bert_jax.storage.files import Path, as_path, is_remote, write_bytes, write_text

_REFUSAL = ".refusal"


def check_beam(options: Mapping[str, str], paths: Sequence[str]) -> None:
    """Refuses, before any work is done, what could only fail later."""
    if find_spec("apache_beam") is None:
        raise InputError(f"Apache Beam is not installed. To go on, {how_to_install('beam')}")
    runner = options.get("runner", "DirectRunner")
    local = [path for path in paths if not is_remote(path.removeprefix("tfds:"))]
    if "dataflow" in runner.lower() and local:
        raise InputError(f"Dataflow's workers cannot see {local[0]}. Use gs:// for the data and the output.")


def run_on_beam(tasks: Sequence[Callable[[], None]], work: Path, options: Mapping[str, str]) -> None:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    if not tasks:
        return
    # The tasks travel as files, since a pipeline's description is limited to a few megabytes.
    folder = work / f"tasks-{uuid.uuid4().hex}"
    for number, task in enumerate(tasks):
        write_bytes(folder / str(number), pickle.dumps(task))
    flags = [f"--{key}={value}" if value else f"--{key}" for key, value in options.items()]
    try:
        pipeline = beam.Pipeline(options=PipelineOptions(flags))
    except (ValueError, SystemExit) as error:
        raise InputError(f"Beam does not accept these options: {error}") from error
    try:
        with pipeline:
            numbers = pipeline | beam.Create(range(len(tasks)))
            numbers | beam.Reshuffle() | beam.Map(_run_task, os.fspath(folder))
    except Exception as error:  # Each runner wraps a worker's failure in its own way.
        for name in list_names(folder):
            if name.endswith(_REFUSAL):
                raise InputError((folder / name).read_text()) from error
        raise ResumableError(f"The Beam job failed: {error}\nRun the same command to go on.") from error


def _run_task(number: int, folder: str) -> None:
    try:
        pickle.loads((as_path(folder) / str(number)).read_bytes())()
    except InputError as error:
        write_text(as_path(folder) / f"{number}{_REFUSAL}", str(error))
        raise
