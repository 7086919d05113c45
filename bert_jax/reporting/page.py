"""Fills the page's template. It escapes everything, and the page has no script and fetches nothing."""

import logging
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from importlib import resources
from typing import Any

import jinja2
import yaml

from bert_jax.config.loading import flatten, settings_of
from bert_jax.errors import InputError
from bert_jax.interop.outcome import outcome_rows, verdict
from bert_jax.interop.privacy import last_part
from bert_jax.reporting import charts
from bert_jax.reporting.classes import class_tables
from bert_jax.reporting.findings import findings
from bert_jax.reporting.history import History
from bert_jax.reporting.samples import Samples, try_model
from bert_jax.run_folder.folder import RunFolder, runs_in, seed_runs
from bert_jax.storage.files import Path, PathLike, as_path, path_list, write_text
from bert_jax.storage.own_files import is_report
from bert_jax.storage.ownership import check_output
from bert_jax.storage.privacy import as_private_as
from bert_jax.version import __version__

log = logging.getLogger(__name__)


def report(runs: PathLike | Sequence[PathLike], out: PathLike = "report.html") -> dict[str, Any]:
    """Writes the page. Returns `out`, and `findings`: what looks wrong, as `run`, `kind` and `message`."""
    page = as_path(out)
    if page.suffix not in (".html", ".htm") or page.is_dir():
        raise InputError(f"--out is {os.fspath(out)}, but it should be a file that ends in .html.")
    check_output(page, is_report)
    histories = _histories(path_list(runs))
    found = [
        {"run": run.name, "kind": kind, "message": text} for run in histories for kind, text in findings(run)
    ]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "yaml": partial(yaml.safe_dump, sort_keys=False, allow_unicode=True),
        "last_part": last_part,
        "class_tables": class_tables,
        "outcome_rows": outcome_rows,
        "verdict": verdict,
        "utc": lambda t: f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M} UTC",
    }
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    content = template.render(
        runs=histories,
        findings=found,
        charts=charts.charts(histories),
        size=(charts.WIDTH, charts.HEIGHT),
        differences=_differences(histories),
        samples=[_samples(run) for run in histories],
        version=__version__,
    )
    with as_private_as([run.folder.samples_file for run in histories], page):
        write_text(page, content)
    return {"out": str(page), "findings": found}


def _histories(paths: list[str]) -> list[History]:
    folders: dict[str, tuple[str, RunFolder]] = {}
    for path in paths:
        if not (found := _runs_to_show(as_path(path))):
            raise InputError(f"{path} is not a run folder. Give the --out of `pretrain` or `finetune`.")
        if not all(folder.metadata().started for folder in found):
            raise InputError(f"The run in {path} has not started training. Run its command again first.")
        for folder in found:
            # A run is named by the last part of the path that was given, and a seed also by its folder.
            parts = [as_path(path), folder.path] if len(paths) > 1 else [folder.path]
            name = "/".join(last_part(str(part)) for part in dict.fromkeys(parts))
            folders.setdefault(str(folder.path), (name, folder))
    if not folders:
        raise InputError("There is no run to report on. Give a run folder.")
    names = [name for name, _ in folders.values()]
    return [
        History(f"{name} ({names[:n].count(name) + 1})" if names.count(name) > 1 else name, folder)
        for n, (name, folder) in enumerate(folders.values())
    ]


def _runs_to_show(path: Path) -> list[RunFolder]:
    """The runs in a folder, with the seeds that seeds.json does not list yet."""
    listed = [run for run in runs_in(path) if run.exists()]
    if [run.path for run in listed] == [path]:
        return listed
    others = [run for run in seed_runs(path) if run.path not in [x.path for x in listed]]
    return listed + [run for run in others if run.metadata().started]


def _differences(runs: Sequence[History]) -> dict[str, list[Any]]:
    """Two paths may differ only in the folders that the page leaves out."""
    settings, shown = [settings_of(run.config) for run in runs], [flatten(run.settings) for run in runs]
    keys = [key for key, value in settings[0].items() if any(other[key] != value for other in settings)]
    return {key: [public[key] for public in shown] for key in keys}


def _samples(run: History) -> Samples | str:
    """The samples, or the reason why there are none."""
    if not run.folder.samples_file.exists():
        return "This run holds out no inputs to show."
    if not run.has_checkpoint:
        return "This run has no checkpoint yet."
    try:
        return try_model(run)
    except InputError as error:  # Its message may have paths, which stay off the page.
        log.warning("%s has no sample predictions: %s", run.name, error)
        return "The run's model could not be tried."
