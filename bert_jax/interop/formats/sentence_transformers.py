"""A transformers folder that also declares its modules, for `SentenceTransformer` or `CrossEncoder`."""

from bert_jax.errors import InputError
from bert_jax.interop.formats import hf
from bert_jax.interop.kinds import export_kind
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path
from bert_jax.tasks.kinds import require_encoder
from bert_jax.tasks.task import default_length, model_of

FILES, QUANTIZED, read = hf.FILES, hf.QUANTIZED, hf.read
CHECKED = "the weights and the modules read back unchanged"


def write(model: Pretrained, folder: Path) -> None:
    """A model that declares nothing is given the settings under which it runs here."""
    require_encoder(model, "export --format sentence-transformers")
    if model.unsupported:
        raise InputError(f"{model.unsupported} For its encoder alone, use --format hf.")
    if model.head and model_of(model.head).per_token:
        raise InputError(
            f"{model.name} labels tokens, and sentence-transformers takes only embedding models and "
            "cross-encoders. Use --format hf."
        )
    seq_len = (model.head and model.head.seq_len) or default_length(model, None)
    hf.write(export_kind(model).with_modules(seq_len), folder)
