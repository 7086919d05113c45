"""How the model card says to use a model, chosen by the Hub's name for what it does."""

import json

from bert_jax.interop.model_card import pipeline_tag
from bert_jax.pretrained import Pretrained

_PIPELINE = """\
from transformers import pipeline

model = pipeline("{tag}", MODEL)
print(model({arguments}))"""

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

_SENTENCES = """\
from sentence_transformers import SentenceTransformer

model = SentenceTransformer(MODEL)
vectors = model.encode(["One text.", "Another."])
print(vectors.shape, model.similarity(vectors, vectors))"""

_WRITING = """\
from transformers import {auto_class}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = {auto_class}.from_pretrained(MODEL)
written = model.generate(**tokenizer({text}, return_tensors="pt"))
# skip_special_tokens would also hide unknown tokens and markers that the model wrote.
frame = tokenizer.cls_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id
print(tokenizer.decode([token for token in written[0].tolist() if token not in frame]))"""

_FORWARD = """\
from transformers import {auto_class}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = {auto_class}.from_pretrained(MODEL)
print(model(**tokenizer("Your text.", return_tensors="pt"))[0].shape)"""


def usage(model: Pretrained, auto_class: str) -> tuple[str, str, str]:
    """The library, a sentence and an example."""
    if model.embedder:
        return "sentence-transformers", "Load it with `SentenceTransformer`.", _SENTENCES
    return "transformers", f"Load it with `{auto_class}` and `AutoTokenizer`.", _example(model, auto_class)


def _example(model: Pretrained, auto_class: str) -> str:
    if model.config.generates:
        prefix = model.head.prefix if model.head else ""
        return _WRITING.format(auto_class=auto_class, text=repr(f"{prefix}Your text."))
    if (tag := pipeline_tag(model)) == "text-ranking":  # transformers has no pipeline of that name.
        pair = json.dumps({"text": "A query?", "text_pair": "A passage."})
        return _PIPELINE.format(tag="text-classification", arguments=f"{pair}, truncation=True")
    is_pair = model.head is not None and len(model.head.columns) == 2
    text = json.dumps({"text": "One text.", "text_pair": "Another."} if is_pair else "Your text.")
    arguments = {
        "fill-mask": 'f"Your {model.tokenizer.mask_token}."',
        "text-classification": f"{text}, top_k=None, truncation=True",
        "token-classification": '"Your text.", aggregation_strategy="simple"',
    }
    if tag in arguments:
        return _PIPELINE.format(tag=tag, arguments=arguments[tag])
    return _ANSWERING if tag == "question-answering" else _FORWARD.format(auto_class=auto_class)
