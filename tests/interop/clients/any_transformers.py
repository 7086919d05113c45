"""Saves what the installed transformers computes. Usage: any_transformers.py RESULTS.json FOLDER..."""

import json
import sys
from pathlib import Path

import torch
import transformers

TEXTS = ["The miller sold Zoë's  RED boat, twice. " * 4, " a sailor\nfound 東京"]


def results(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    model, report = getattr(transformers, config.architectures[0]).from_pretrained(
        folder, output_loading_info=True
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    generates = model.can_generate()
    inputs = tokenizer(TEXTS, None if generates else TEXTS[::-1], padding=True, return_tensors="pt")
    targets = {"labels": inputs["input_ids"]} if config.is_encoder_decoder else {}
    with torch.no_grad():
        outputs = model(**inputs, **targets)
        first = {name: x[:1] for name, x in inputs.items()}
        written = model.generate(**first, max_new_tokens=4).tolist() if generates else None
    logits = outputs["logits"] if "logits" in outputs else outputs[0]
    return {
        "logits": logits[inputs["attention_mask"].bool()][..., :400].tolist(),
        "unloaded": sorted(str(key) for keys in report.values() for key in keys),
        "inputs": {name: x.tolist() for name, x in inputs.items()},
        "special": {
            name: tokenizer.special_tokens_map.get(f"{name}_token") for name in ("pad", "mask", "eos")
        },
        "decoded": tokenizer.batch_decode(inputs["input_ids"], skip_special_tokens=True),
        "written": written,
    }


if __name__ == "__main__":
    out, *folders = sys.argv[1:]
    found = {Path(folder).name: results(folder) for folder in folders}
    Path(out).write_text(json.dumps({"version": transformers.__version__, "results": found}))
