"""The model card's examples for clients other than transformers. Each finds the model at `MODEL`."""

import json
from typing import NamedTuple

from bert_jax.interop.usage import PIPELINE_ARGUMENTS, SENTENCES, Example, example_input
from bert_jax.pretrained import Pretrained

_ONNXRUNTIME = """\
import os

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

file = f"{{MODEL}}/onnx/model.onnx" if os.path.isdir(MODEL) else hf_hub_download(MODEL, "onnx/model.onnx")
session = onnxruntime.InferenceSession(file)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
inputs = dict(tokenizer(["A fine boat.", "It sank."], padding=True, truncation=True, return_tensors="np"))
{prompt}outputs = session.run(None, {{name: x.astype(np.int64) for name, x in inputs.items()}})
print({{output.name: x.shape for output, x in zip(session.get_outputs(), outputs)}})"""
_PROMPT_LENGTH = 'inputs["prompt_length"] = np.zeros(2)  # With a prompt, its tokens and [CLS].\n'

_OPTIMUM = """\
from optimum.onnxruntime import ORTModel{suffix}
from transformers import AutoTokenizer, pipeline

graph = ORTModel{suffix}.from_pretrained(MODEL, subfolder="onnx")
model = pipeline("{tag}", graph, tokenizer=AutoTokenizer.from_pretrained(MODEL))
print(model({arguments}))"""

_CROSS_ENCODER = """\
from sentence_transformers import CrossEncoder

model = CrossEncoder(MODEL{backend})
print(model.rank("A query?", ["A passage.", "Another."]))"""

_JS_PIPELINE = """\
import {{ pipeline }} from "@huggingface/transformers";

const model = await pipeline("{tag}", MODEL);
console.log(await model({arguments}));"""
_JS_ARGUMENTS = {
    "text-classification": '"Your text.", { top_k: null }',
    "token-classification": '"Your text."',
    "question-answering": '"Who came?", "Ada came."',
    "fill-mask": "`Your ${model.tokenizer.mask_token}.`",
}

# Its pipelines take no pair, turn a single output into 1, and leave out an embedder's modules.
_JS_FORWARD = """\
import {{ AutoModel{suffix}, AutoTokenizer }} from "@huggingface/transformers";

const tokenizer = await AutoTokenizer.from_pretrained(MODEL);
const model = await AutoModel{suffix}.from_pretrained(MODEL);
const inputs = tokenizer(["One text."], {{ {pair}padding: true, truncation: true }});
console.log((await model(inputs)).{output}.tolist());"""

_INFINITY = """\
infinity_emb v2 --model-id "$MODEL" --host 127.0.0.1{options}
# In another shell:
curl 127.0.0.1:7997{route} -H 'Content-Type: application/json' -d '{body}'"""
_REQUESTS = {
    "sentence-similarity": ("/embeddings", {"input": ["Your text."]}),
    "text-classification": ("/classify", {"input": ["Your text."]}),
}
_RERANKING = "/rerank", {"query": "A query?", "documents": ["A passage.", "Another."]}


class Served(NamedTuple):
    """What decides how a client is called for a model."""

    tag: str  # The Hub's name for what it does.
    suffix: str  # What follows `AutoModel` in the name of its class.
    output: str = "logits"  # In JavaScript, what is read from the graph's outputs.
    reads_pairs: bool = False
    has_pipeline: bool = True  # In transformers.js, and in infinity-emb if it gives classes.
    ranks: bool = False
    has_modules: bool = False  # Those of a SentenceTransformer.
    plain_pooling: str = ""  # "mean" or "cls", if its modules do no more than that and normalise.
    pools_prompt: bool = True


def beside_transformers(served: Served) -> list[Example]:
    """For an export with weights."""
    cross_encoder = Example("sentence-transformers", _CROSS_ENCODER.format(backend=""))
    return [cross_encoder] * served.ranks + _infinity(served, " --no-bettertransformer")


def for_onnx(model: Pretrained, served: Served) -> list[Example]:
    tag, prompt = served.tag, "" if served.pools_prompt else _PROMPT_LENGTH
    examples = [Example("onnxruntime", _ONNXRUNTIME.format(prompt=prompt))]
    if not served.pools_prompt:  # No other client gives the graph a prompt's length.
        return examples
    if tag in PIPELINE_ARGUMENTS:
        arguments = PIPELINE_ARGUMENTS[tag].format(**example_input(model))
        pipeline = tag.replace("ranking", "classification")
        code = _OPTIMUM.format(suffix=served.suffix, tag=pipeline, arguments=arguments)
        examples.append(Example("optimum-onnx", code))
    if served.has_modules or served.ranks:
        code = _CROSS_ENCODER if served.ranks else SENTENCES
        examples.append(Example("sentence-transformers", code.format(backend=', backend="onnx"')))
    examples.append(Example("transformers.js", _in_javascript(served), "js"))
    # Its optimiser keeps a copy of the graph, and goes on serving that after a new export.
    options = " --engine optimum --onnx-disable-optimize"
    if served.has_modules:  # This engine reads no modules, and pools the hidden states itself.
        if not served.plain_pooling:
            return examples
        options += f" --pooling-method {served.plain_pooling}"
    return examples + _infinity(served, options)


def _in_javascript(served: Served) -> str:
    if served.tag in _JS_ARGUMENTS and served.has_pipeline:
        return _JS_PIPELINE.format(tag=served.tag, arguments=_JS_ARGUMENTS[served.tag])
    pair = 'text_pair: ["Another."], ' * served.reads_pairs
    suffix = served.suffix * served.output.startswith("logits")
    return _JS_FORWARD.format(suffix=suffix, pair=pair, output=served.output)


def _infinity(served: Served, options: str) -> list[Example]:
    request = _RERANKING if served.ranks else _REQUESTS.get(served.tag) if served.has_pipeline else None
    if request is None:
        return []
    code = _INFINITY.format(options=options, route=request[0], body=json.dumps(request[1]))
    return [Example("infinity-emb", code, "sh")]
