"""Every family's export computes the same in transformers 4 as in 5, which other tests compare with us."""

import json
import os
import sys

import numpy as np
import pytest

import bert_jax
from bert_jax.interop.families import FAMILIES
from tests.interop.clients.running import HERE, OFFLINE, call
from tests.interop.test_language_models import SMALL
from tests.interop.test_mpnet import MPNET
from tests.released_layouts import write_model
from tests.support import untrained, untrained_generative

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

NARROW = {"model.embedding_size": 16}
ROPE = {"model.local_window": 8, "model.rope_theta": 500.0, "model.local_rope_theta": 30.0}
# With the kind of each one's tokenizer.
ENCODERS = {
    "bert": ("wordpiece", "bert-tiny", {}),
    "distilbert": ("wordpiece", "bert-tiny", {"model.type_vocab_size": 0, "objective.pairs": "none"}),
    "roberta": ("bpe", "roberta-base", {}),
    "xlm-roberta": ("sentencepiece", "roberta-base", {"model.family": "xlm-roberta"}),
    "albert": ("sentencepiece", "albert-base", NARROW),
    "electra": ("wordpiece", "electra-small", NARROW),
    "mpnet": ("bpe", "roberta-base", MPNET),
    "modernbert": ("bpe", "modern-tiny", ROPE),
    "modernbert-no-window": ("bpe", "modern-tiny", {"model.local_window": None, "model.rope_theta": 500.0}),
    "longformer": ("bpe", "longformer", {"model.local_window": 8}),
    "big-bird": ("sentencepiece", "bigbird", {}),
}


def test_every_family_computes_the_same_in_both_versions(torch, older_python, stories, tmp_path):
    tokenizers = {
        kind: bert_jax.train_tokenizer(stories, tmp_path / kind, kind=kind, vocab_size=350)
        for kind in ("wordpiece", "bpe", "sentencepiece")
    }
    models = {
        name: untrained(tokenizers[kind], preset, settings | {"model.max_positions": 256})
        for name, (kind, preset, settings) in ENCODERS.items()
    }
    models["roberta-tagger"] = untrained(
        tokenizers["bpe"], "roberta-base", {"model.max_positions": 256}, "tag"
    )
    for name, (preset, settings) in SMALL.items():
        tokenizer = tokenizers["sentencepiece" if "t5" in name else "bpe"]
        models[name] = untrained_generative(tokenizer, preset, settings | {"model.max_positions": 256})
    for name in ("deberta-v2", "deberta-v3", "camembert"):
        write_model(torch, tmp_path / name, name, max_position_embeddings=512)
        models[name] = tmp_path / name
    folders = [bert_jax.export(model, tmp_path / "exports" / name) for name, model in models.items()]
    types = {json.loads((folder / "config.json").read_text())["model_type"] for folder in folders}
    assert {x.model_type or x.name for x in FAMILIES.values()} - types == {"eurobert"}  # It is new in 5.

    def results(python, version):
        call(python, HERE / "any_transformers.py", tmp_path / "out.json", *folders, env=os.environ | OFFLINE)
        found = json.loads((tmp_path / "out.json").read_text())
        assert found["version"].startswith(version)
        return found["results"]

    old, new = results(older_python, "4."), results(sys.executable, "5.")
    # BigBird's masked language model builds a pooler that it never reads.
    assert not [key for x in old.values() for key in x["unloaded"] if ".pooler." not in key]
    assert not [(n, key) for n in new for key in new[n] if key != "logits" and old[n][key] != new[n][key]]
    gaps = {name: abs(np.subtract(old[name]["logits"], x["logits"])).max() for name, x in new.items()}
    print(f"The largest gap is {max(gaps.values()):.1e}.")
    assert not {name: gap for name, gap in gaps.items() if not gap < 1e-4}
