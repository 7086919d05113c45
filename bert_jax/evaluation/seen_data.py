"""Whether a model is being scored on files that it was fine-tuned on, or that picked its epoch."""

from collections.abc import Sequence

from bert_jax.config import Config
from bert_jax.data.labelled.beir import find_collection
from bert_jax.data.readers import find_sources
from bert_jax.data.readers.versions import by_content
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained

NOTES = {
    "train": "The model was fine-tuned on this data, so the scores flatter it.",
    "dev": "This data picked the model's epoch and any thresholds, so the scores flatter it.",
}


def file_roles(config: Config, *, dev_chooses: bool) -> dict[str, str]:
    """For the digest of each local file of a fine-tuning run, "train" or "dev". The run stores these."""
    dev = _digests(config.data.eval_paths) if dev_chooses else []
    return dict.fromkeys(dev, "dev") | dict.fromkeys(_digests(config.data.paths), "train")


def role_of(model: Pretrained, paths: Sequence[str]) -> str | None:
    """What any of these files was to the model's run. A copy under another name is the same file."""
    if not (roles := model.history.get("file_roles")):
        return None
    found = {roles.get(digest) for digest in _digests(paths)}
    return next((role for role in NOTES if role in found), None)


def _digests(paths: Sequence[str]) -> list[str]:
    """A BEIR folder has none, since its splits share their files."""
    try:
        sources = [] if find_collection(paths) else find_sources(paths, quiet=True)
    except InputError:  # There is no file, as for a table in memory.
        return []
    return [source.version for source in by_content([x for x in sources if x.name.startswith("/")])]
