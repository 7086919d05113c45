"""The few held-out texts that a run keeps, as inputs on which to try its model."""

from bert_jax.data.labelled.examples import Chunk
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder.folder import runs_in
from bert_jax.storage.files import PathLike, as_path, read_json
from bert_jax.tasks.task import model_of

_LONGEST = 128  # In tokens.
_FRAME = 4  # The most tokens that an input has beside its texts.


def sample_inputs(source: Pretrained | PathLike, model: Pretrained) -> list[Chunk]:
    """There are none unless `source` is a run's folder."""
    runs = [] if isinstance(source, Pretrained) or not as_path(source).exists() else runs_in(as_path(source))
    if not runs or not runs[0].samples_file.exists():
        return []
    takes_pairs = model.head is not None and model_of(model.head).head_kind != "token"
    room = min(model.config.max_positions, _LONGEST) - _FRAME

    def chunk(parts: list[str]) -> Chunk:
        texts = parts if takes_pairs and len(parts) == 2 else [" ".join(parts)]
        return Chunk.of(
            model.tokenizer, *(x[: room // len(texts)] for x in model.tokenizer.encode_batch(texts))
        )

    return [chunk(sample["parts"]) for sample in read_json(runs[0].samples_file)]
