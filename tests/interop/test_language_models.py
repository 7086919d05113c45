"""Decoders and encoder-decoders give the probabilities, and write the texts, that transformers does."""

import dataclasses
import json

import jax
import numpy as np
import pytest

from bert_jax import InputError, export, generate, load_model
from bert_jax.config.generation import Generation
from bert_jax.data.framing import Framing
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.language_model import LanguageModel
from tests.support import exhaustive, packed, untrained_generative

FLAN = {"lm_head": "untied", "scale_embeddings": False, "feed_forward": "geglu_tanh", "attention_size": 48}
SMALL = {
    "gpt2": ("gpt2-tiny", {}),
    "t5": ("t5-tiny", {}),
    "flan-t5": ("t5-tiny", {"model": FLAN}),
    "bart": ("bart-tiny", {}),
    "marian": ("transformer-tiny", {}),
}
RELEASED = ["distilbert/distilgpt2", "google-t5/t5-small", "google/flan-t5-small"]
LARGE = ["openai-community/gpt2", "facebook/bart-large-cnn"]
TEXTS = [
    "The miller sold the red boat.",
    "A sailor",
    "Her cousin mended the small kettle. " * 3 + "One farmer",
]


def theirs(name):
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

    auto = (
        AutoModelForSeq2SeqLM if AutoConfig.from_pretrained(name).is_encoder_decoder else AutoModelForCausalLM
    )
    model, loading = auto.from_pretrained(name, output_loading_info=True)
    assert not loading["missing_keys"]
    return model.eval(), AutoTokenizer.from_pretrained(name)


def largest_error(torch, model, name, texts):
    """In a probability, with each text in a row of its own and with all in one. A target is another text."""
    reference, tokenizer = theirs(name)
    framing, is_causal = Framing.of(model.config, model.tokenizer), model.config.causal
    sources = [
        (framing.prompt if is_causal else framing.whole)(ids) for ids in model.tokenizer.encode_inputs(texts)
    ]
    assert sources == tokenizer(texts)["input_ids"]
    targets = [[framing.decoder_start, *ids[:-1]] for ids in sources[1:] + sources[:1]]
    expected = []
    for source, target in zip(sources, targets, strict=True):
        decoder = {} if is_causal else {"decoder_input_ids": torch.tensor([target])}
        with torch.no_grad():
            expected.append(reference(torch.tensor([source]), **decoder).logits[0].softmax(-1).numpy())
    model_def = ModelDef(LanguageModel(model.config, ComputeConfig()))

    @jax.jit
    def probabilities(params, source, target):
        bound = model_def.bind(params)
        return jax.nn.softmax(bound.logits(bound(source, target)))

    errors = []
    for rows in (lambda texts: [[x] for x in texts], lambda texts: [texts]):
        source, target = packed(rows(sources)), packed(rows(targets))
        ours = np.asarray(probabilities(model.params, source, target))
        errors.append(
            abs(ours[(source if is_causal else target).segment_ids > 0] - np.vstack(expected)).max()
        )
    return max(errors)


def their_texts(torch, name, texts, batch_size=1, **options):
    reference, tokenizer = theirs(name)
    tokenizer.pad_token, results = tokenizer.pad_token or tokenizer.eos_token, []
    is_causal = not reference.config.is_encoder_decoder
    # Only start, end and padding are dropped. Other special tokens are part of what was written.
    frame = {getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "cls", "sep", "pad")}
    for start in range(0, len(texts), batch_size):
        side = "left" if is_causal else "right"
        inputs = tokenizer(
            texts[start : start + batch_size], padding=True, padding_side=side, return_tensors="pt"
        )
        written = reference.generate(**inputs, pad_token_id=tokenizer.pad_token_id, **options)
        given = inputs["input_ids"].shape[1] if is_causal else 0
        for ids in written:
            whole, prompt = (
                tokenizer.decode([n for n in x.tolist() if n not in frame]) for x in (ids, ids[:given])
            )
            results.append(whole.removeprefix(prompt))
    return results


@pytest.mark.parametrize("family", SMALL)
def test_an_export_gives_the_same_probabilities_and_loads_again(torch, story_corpus, tmp_path, family):
    model = untrained_generative(story_corpus.tokenizer, *SMALL[family], liveliness=0.2)
    folder = export(model, tmp_path / "ours")
    assert largest_error(torch, model, folder, TEXTS) < 1e-5
    for part in theirs(folder):
        part.save_pretrained(tmp_path / "theirs")
    assert largest_error(torch, load_model(tmp_path / "theirs"), folder, TEXTS) < 1e-5


RULES = {
    "greedy": {"repetition_penalty": 1.5, "min_new_tokens": 3},
    "beams": {"beams": 3, "no_repeat_ngram": 2, "length_penalty": 2.0},
    "early": {"beams": 4, "early_stopping": True, "first_token": 9, "last_token": 3, "min_new_tokens": 2},
    "never": {"beams": 2, "early_stopping": "never", "length_penalty": 0.5, "repetition_penalty": 1.2},
}


@pytest.mark.parametrize(
    ("family", "rules"),
    [("gpt2", "greedy"), ("t5", "beams"), ("bart", "early")]
    + [pytest.param(*case, marks=pytest.mark.slow) for case in (("gpt2", "beams"), ("marian", "never"))],
)
@pytest.mark.slow
def test_an_export_writes_the_same_texts_by_the_rules_that_it_declares(
    torch, story_corpus, stories, tmp_path, family, rules
):
    model = untrained_generative(story_corpus.tokenizer, *SMALL[family], liveliness=0.3)
    model.params["encoder.embeddings.tokens"][model.tokenizer.sep_id] *= 2  # So that some texts end.
    model = dataclasses.replace(model, generation=Generation(max_new_tokens=12, **RULES[rules]))
    lines = stories.read_text().splitlines()[:16]
    texts = [" ".join(json.loads(line)["text"].split()[: n + 1]) for n, line in enumerate(lines)]
    folder = export(model, tmp_path)
    assert load_model(folder).generation == model.generation
    ours = [result["text"] for result in generate(model, texts)]
    assert ours == their_texts(torch, folder, texts)
    assert len(set(ours)) > 3


@pytest.mark.parametrize(
    "name", [*(pytest.param(x, marks=pytest.mark.slow) for x in RELEASED), *exhaustive(*LARGE)]
)
def test_a_released_model_and_its_export_give_the_same_probabilities(torch, tmp_path, name):
    model, texts = (
        load_model(name),
        [*TEXTS, "Tides, which the moon raises, turn twice a day; " * 14 + "so it goes."],
    )
    errors = [largest_error(torch, model, source, texts) for source in (name, export(model, tmp_path))]
    print(name, errors)
    assert max(errors) < 1e-4


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize("name", RELEASED + LARGE)
def test_a_released_model_writes_the_same_for_a_hundred_captions(torch, real_data, name, beams):
    texts = (real_data / "multi30k/val.en").read_text().splitlines()[:100]
    if "t5" in name:
        texts = [f"translate English to German: {text}" for text in texts]
    if "gpt2" in name:
        texts = [text.rpartition(" ")[0] for text in texts]
    longest = 64 if "bart" in name else 24  # BART declares that it writes at least 55.
    ours = [result["text"] for result in generate(name, texts, beams=beams, max_new_tokens=longest)]
    assert ours == their_texts(torch, name, texts, 25, num_beams=beams, max_new_tokens=longest)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("generation_config.json", {"bad_words_ids": [[7, 8]]}, "declares bad_words_ids of several tokens"),
        ("generation_config.json", {"decoder_start_token_id": 9}, "starts from id 9"),
        ("config.json", {"activation_function": "mish"}, "activation_function=mish"),
        ("config.json", {"decoder_ffn_dim": 8}, "decoder_ffn_dim"),
    ],
)
def test_what_would_change_the_text_is_refused(story_corpus, tmp_path, file, change, message):
    path = export(untrained_generative(story_corpus.tokenizer, "bart-tiny"), tmp_path) / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        list(generate(tmp_path, ["A sailor"]))
