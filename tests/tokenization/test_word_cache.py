import json

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_jax.config import TokenizerConfig
from bert_jax.tokenization import load_tokenizer, train_tokenizer, word_cache

AWKWARD = [*" \t\n\x1c\x85\xa0\u3000\u200b\u0301¨Σς鳥.'é", "red", "Boat", "a" * 399]
TEXTS = st.lists(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), max_size=12).map("".join)


@pytest.fixture(scope="module", params=["new", "new uncased", "google-bert/bert-base-uncased"])
def pair(request, hub, tmp_path_factory):
    """A tokenizer that uses the cache, and the library's own from the same file."""
    if request.param.startswith("new"):
        switch = request.param != "new"
        tokenizer = train_tokenizer(AWKWARD, TokenizerConfig(lowercase=switch, strip_accents=switch))
    else:
        tokenizer = load_tokenizer(hub(request.param))
    tokenizer.save(folder := tmp_path_factory.mktemp("tokenizer"))
    assert word_cache.words_are_independent(json.loads((folder / "tokenizer.json").read_text()))
    return tokenizer, tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@settings(max_examples=100)
@given(st.lists(TEXTS, max_size=4))
def test_the_cache_changes_no_id(pair, texts):
    tokenizer, library = pair
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(word_cache, "MAX_CHARACTERS", 500)
        encoded = tokenizer.encode_batch(texts)
    assert encoded == [library.encode(text, add_special_tokens=False).ids for text in texts]


@pytest.mark.parametrize("how", ["added token", "normalizer"])
def test_a_rule_that_reaches_across_a_space_still_holds(how, tmp_path):
    train_tokenizer(["red boat ship"], TokenizerConfig()).save(tmp_path)
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    if how == "added token":
        library.add_tokens(["red boat"])
    else:
        library.normalizer = tokenizers.normalizers.Replace("red boat", "ship")
    library.save(str(tmp_path / "tokenizer.json"))
    assert len(load_tokenizer(tmp_path).encode("red boat")) == 1
