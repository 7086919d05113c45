"""RoBERTa (Liu et al. 2019): BERT's block, with positions that count from one past the padding id."""

from bert_jax.errors import InputError
from bert_jax.interop.families import HeadNames, Settings
from bert_jax.interop.families.bert import Bert
from bert_jax.pretrained import Pretrained


class Roberta(Bert):
    name, class_prefix, prefix = "roberta", "Roberta", "roberta."
    pretraining = {"mlm.dense": "lm_head.dense", "mlm.norm": "lm_head.layer_norm", "mlm": "lm_head"}
    decoder = "lm_head.decoder"
    heads = Bert.heads | {"sequence": HeadNames("tanh", "classifier.dense", output="classifier.out_proj")}
    token_keys = {"pad_token_id": "pad", "bos_token_id": "cls", "eos_token_id": "sep"}
    segment_types, separators = 1, 2

    def to_hf(self, model: Pretrained) -> Settings:
        if model.tokenizer.pad_id == model.tokenizer.sep_id:
            raise InputError(
                f"transformers' {self.class_prefix} gives padding no position, and the tokenizer of "
                f"{model.name} pads with its end token. Use `export --format onnx`, or another tokenizer."
            )
        return super().to_hf(model)

    def position_offset(self, stored: Settings) -> int:
        return stored.get("pad_token_id", 1) + 1
