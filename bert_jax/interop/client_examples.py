"""The model card's examples for clients other than transformers. Each finds the model at `MODEL`."""

import json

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
curl 127.0.0.1:7997/{route} -H 'Content-Type: application/json' -d '{body}'"""
_REQUESTS = {
    "sentence-similarity": ("embeddings", {"input": ["Your text."]}),
    "text-classification": ("classify", {"input": ["Your text."]}),
    "text-ranking": ("rerank", {"query": "A query?", "documents": ["A passage.", "Another."]}),
}


def beside_transformers(model: Pretrained, tag: str) -> list[Example]:
    """For an export with weights. `tag` is the Hub's name for what it does."""
    examples = [Example("sentence-transformers", _CROSS_ENCODER.format(backend=""))] * _is_reranker(
        model, tag
    )
    return examples + _infinity(model, tag, " --no-bettertransformer")


def for_onnx(model: Pretrained, tag: str, suffix: str) -> list[Example]:
    """`suffix` is what follows `AutoModel` in the name of its class."""
    pools_prompt = model.vector_settings.pool_prompt
    examples = [Example("onnxruntime", _ONNXRUNTIME.format(prompt="" if pools_prompt else _PROMPT_LENGTH))]
    if not pools_prompt:  # No other client gives the graph a prompt's length.
        return examples
    if tag in PIPELINE_ARGUMENTS:
        arguments = PIPELINE_ARGUMENTS[tag].format(**example_input(model))
        code = _OPTIMUM.format(
            suffix=suffix, tag=tag.replace("ranking", "classification"), arguments=arguments
        )
        examples.append(Example("optimum-onnx", code))
    backend = ', backend="onnx"'
    if model.embedder:
        examples.append(Example("sentence-transformers", SENTENCES.format(backend=backend)))
    if _is_reranker(model, tag):
        examples.append(Example("sentence-transformers", _CROSS_ENCODER.format(backend=backend)))
    examples.append(Example("transformers.js", _in_javascript(model, tag, suffix), "js"))
    # Its optimiser keeps a copy of the graph, and goes on serving that after a new export.
    options = " --engine optimum --onnx-disable-optimize"
    if embedder := model.embedder:  # This engine reads no modules, and pools the hidden states itself.
        if embedder.dense or embedder.dimensions or embedder.pooling not in (("mean",), ("cls",)):
            return examples
        options += f" --pooling-method {embedder.pooling[0]}"
    return examples + _infinity(model, tag, options)


def _in_javascript(model: Pretrained, tag: str, suffix: str) -> str:
    if tag in _JS_ARGUMENTS and (tag != "text-classification" or _labels_one_text(model)):
        return _JS_PIPELINE.format(tag=tag, arguments=_JS_ARGUMENTS[tag])
    if not model.head:
        output = "sentence_embedding" if model.embedder else "last_hidden_state"
        return _JS_FORWARD.format(suffix="", pair="", output=output)
    is_reranker = _is_reranker(model, tag)
    pair = 'text_pair: ["Another."], ' * (is_reranker or len(model.head.columns) == 2)
    has_sigmoid = model.reranker is not None and model.reranker.activation == "sigmoid"
    return _JS_FORWARD.format(suffix=suffix, pair=pair, output="logits" + ".sigmoid()" * has_sigmoid)


def _infinity(model: Pretrained, tag: str, options: str) -> list[Example]:
    tag = "text-ranking" if _is_reranker(model, tag) else tag
    if tag not in _REQUESTS or (tag == "text-classification" and not _labels_one_text(model)):
        return []
    route, body = _REQUESTS[tag]
    return [
        Example("infinity-emb", _INFINITY.format(options=options, route=route, body=json.dumps(body)), "sh")
    ]


def _is_reranker(model: Pretrained, tag: str) -> bool:
    """An imported cross-encoder has the head of a regression, and no columns."""
    is_imported = model.reranker and model.head and not model.head.columns and not model.head.labels
    return tag == "text-ranking" or bool(is_imported)


def _labels_one_text(model: Pretrained) -> bool:
    return model.head is not None and len(model.head.labels) > 1 and len(model.head.columns) < 2
