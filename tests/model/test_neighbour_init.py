import numpy as np
import pytest

import bert_jax
from bert_jax.model.neighbour_init import look_at_neighbours
from bert_jax.pretrained import Pretrained
from tests.support import make_train_step


def test_in_transformers_each_fresh_head_looks_most_at_its_neighbour(story_corpus, tmp_path):
    torch = pytest.importorskip("torch")
    from transformers import AutoModel

    tokenizer = story_corpus.tokenizer
    settings = {"model.num_heads": 4, "model.local_window": 32, "model.local_rope_theta": 100}
    train_step = make_train_step("modern-tiny", settings | {"model.vocab_size": tokenizer.vocab_size})
    config = train_step.config.model
    params = look_at_neighbours(train_step.loss_def.model_def.initialize(0), config)
    folder = bert_jax.export(Pretrained("fresh", config, params, tokenizer, ("mlm",)), tmp_path / "fresh")
    model = AutoModel.from_pretrained(str(folder), attn_implementation="eager")
    ids = np.random.default_rng(0).integers(5, tokenizer.vocab_size, (16, 64))
    with torch.no_grad():
        layers = model(torch.tensor(ids), output_attentions=True).attentions
    offsets = np.arange(-20, 21)
    assert len(layers) == 2
    for weights in layers:
        by_offset = np.array([weights.diagonal(n, 2, 3).mean((0, 2)).numpy() for n in offsets])
        assert offsets[by_offset.argmax(0)].tolist() == [1, -1, 2, -2]
        assert (by_offset[abs(offsets) <= 4].sum(0) > 0.8).all()
