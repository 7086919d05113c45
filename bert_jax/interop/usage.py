"""How the model card says to use a model, chosen by the Hub's name for what it does."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from bert_jax.pretrained import Pretrained


class Example(NamedTuple):
    client: str
    code: str  # It finds the model at `MODEL`.
    language: str = "python"


class Usage(NamedTuple):
    library: str
    advice: str
    examples: Sequence[Example] = ()


# transformers 5 has no pipeline for it.
_ANSWERING = """\
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForQuestionAnswering.from_pretrained(MODEL)
question, context = "Who came?", "Ada came."
inputs = tokenizer(question, context, return_tensors="pt")
outputs = model(**inputs)
places = [n for n, part in enumerate(inputs.sequence_ids()) if part == 1]
spans = [(first, last) for first in places for last in places if first <= last]
first, last = max(spans, key=lambda x: outputs.start_logits[0, x[0]] + outputs.end_logits[0, x[1]])
print(context[inputs.token_to_chars(first).start : inputs.token_to_chars(last).end])"""

SENTENCES = """\
from sentence_transformers import SentenceTransformer

model = SentenceTransformer(MODEL{backend})
vectors = model.encode(["One text.", "Another."])
print(vectors.shape, model.similarity(vectors, vectors))"""

_GENERATING = """\
from transformers import {auto_class}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = {auto_class}.from_pretrained(MODEL)
written = model.generate(**tokenizer({prompt}, return_tensors="pt"))
# skip_special_tokens would also hide unknown tokens and markers that the model wrote.
frame = tokenizer.cls_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id
print(tokenizer.decode([token for token in written[0].tolist() if token not in frame]))"""

_FORWARD = """\
from transformers import {auto_class}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = {auto_class}.from_pretrained(MODEL)
print(model(**tokenizer("Your text.", return_tensors="pt"))[0].shape)"""

_PIPELINE = """\
from transformers import pipeline

model = pipeline("{tag}", MODEL)
print(model({arguments}))"""

PIPELINE_ARGUMENTS = {
    "fill-mask": 'f"Your {{model.tokenizer.mask_token}}."',
    "text-classification": "{text}, top_k=None, truncation=True",
    "text-ranking": "{query_and_passage}, truncation=True",
    "token-classification": '"Your text.", aggregation_strategy="simple"',
    "question-answering": 'question="Who came?", context="Ada came."',
}
_EXAMPLES = {
    # transformers has no pipeline for ranking, and classifies the pair.
    tag: _PIPELINE.format(tag=tag.replace("ranking", "classification"), arguments=arguments)
    for tag, arguments in PIPELINE_ARGUMENTS.items()
} | {"question-answering": _ANSWERING, "text-generation": _GENERATING, "text2text-generation": _GENERATING}
IN_SENTENCE_TRANSFORMERS = Usage(
    "sentence-transformers",
    "Load it with `SentenceTransformer`.",
    [Example("sentence-transformers", SENTENCES.format(backend=""))],
)


def in_transformers(model: Pretrained, pipeline_tag: str, auto_class: str) -> Usage:
    code = _EXAMPLES.get(pipeline_tag, _FORWARD).format(auto_class=auto_class, **example_input(model))
    advice = f"Load it with `{auto_class}` and `AutoTokenizer`."
    return Usage("transformers", advice, [Example("transformers", code)])


def example_input(model: Pretrained) -> dict[str, str]:
    """Python expressions for the fields of the examples."""
    columns, prefix = (model.head.columns, model.head.prefix) if model.head else ((), "")
    pair = {"text": "One text.", "text_pair": "Another."}
    return {
        "text": json.dumps(pair if len(columns) == 2 else "Your text."),
        "query_and_passage": json.dumps({"text": "A query?", "text_pair": "A passage."}),
        "prompt": repr(f"{prefix}Your text."),
    }
