"""CamemBERT's second unknown piece, which no text uses and which its files spell in different ways."""

import json
from dataclasses import replace

import tokenizers

from bert_jax.tokenization.settings import Settings

_UNKNOWN, _SPARE = "<unk>", "<unk>NOTUSED"


def with_one_unknown(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Older files call both `<unk>`. That name then finds the spare one, and not the one that text gets."""
    spec = json.loads(backend.to_str())
    pieces = spec["model"]["vocab"] if spec["model"]["type"] == "Unigram" else []
    same = [entry for entry in pieces if entry[0] == _UNKNOWN]
    if len(same) != 2:
        return backend
    same[1][0] = _SPARE
    spec["model"]["unk_id"] = pieces.index(same[0])
    return tokenizers.Tokenizer.from_str(json.dumps(spec))  # It looks up the ids of added tokens anew.


def without_stale_ids(settings: Settings) -> Settings:
    """Such files list the spare piece's new name after the last row of the embeddings."""
    added = {
        id_: token for id_, token in settings.added.items() if token["content"] not in (_UNKNOWN, _SPARE)
    }
    return replace(settings, added=added)
