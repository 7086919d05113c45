"""Small random models in folders laid out as DeBERTa's, CamemBERT's and EuroBERT's are published."""

import io
import json

import sentencepiece
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

from tests.tokenization.test_foreign import PROSE, sentencepiece_file

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
SIZES |= {"vocab_size": 520, "max_position_embeddings": 66}  # It has more rows than any tokenizer here.
START, END, MASK = "<|begin_of_text|>", "<|end_of_text|>", "<|mask|>"

DEBERTA_V3 = {"model_type": "deberta-v2", "relative_attention": True, "position_biased_input": False}
DEBERTA_V3 |= {"pos_att_type": "p2c|c2p", "share_att_key": True, "norm_rel_ebd": "layer_norm"}
DEBERTA_V3 |= {"position_buckets": 8, "max_relative_positions": -1, "type_vocab_size": 0}
EUROBERT = {"model_type": "eurobert", "rope_theta": 250_000, "rope_scaling": None, "pretraining_tp": 1}
EUROBERT |= {
    "bos_token": START,
    "eos_token": END,
    "pad_token": END,
    "mask_token": MASK,
    "hidden_dropout": 0.0,
}
EUROBERT |= {"bos_token_id": 400, "eos_token_id": 401, "pad_token_id": 401, "mask_token_id": 402}
EUROBERT |= {"auto_map": {"AutoModel": "modeling_eurobert.EuroBertModel"}, "tie_word_embeddings": False}
CONFIGS = {
    "deberta-v3": DEBERTA_V3,
    "deberta-v2": DEBERTA_V3 | {"conv_kernel_size": 3, "conv_act": "gelu", "attention_head_size": 8},
    "camemberta": DEBERTA_V3 | {"position_biased_input": True, "type_vocab_size": 2, "position_buckets": -1},
    "camembert": {"model_type": "camembert", "type_vocab_size": 1, "bos_token_id": 5, "eos_token_id": 6},
    "eurobert": EUROBERT | {"num_key_value_heads": 4},
    "eurobert-grouped": EUROBERT | {"num_key_value_heads": 2},
    "eurobert-tied": EUROBERT | {"tie_word_embeddings": True},
}


def write_deberta_tokenizer(folder, **settings):
    """A SentencePiece file alone, with pieces for bytes and none for [MASK]."""
    file, pieces = io.BytesIO(), {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE[:400]),
        model_writer=file,
        vocab_size=500,
        byte_fallback=True,
        minloglevel=2,
        **{f"{role}_id": n for n, role in enumerate(pieces)},
        **{f"{role}_piece": piece for role, piece in pieces.items()},
    )
    (folder / "spm.model").write_bytes(file.getvalue())
    stored = {"do_lower_case": False, "vocab_type": "spm"} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(stored))


def write_eurobert_tokenizer(folder, single=f"$A {END}", second=f"$B:1 {END}:1"):
    backend = tokenizers.Tokenizer(models.BPE(ignore_merges=True))
    words = pre_tokenizers.Split(tokenizers.Regex(r" ?\w+| ?[^\s\w]+|\s+"), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence([words, as_bytes]), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(PROSE[:200], trainer)
    backend.add_special_tokens([START, END, tokenizers.AddedToken(MASK, lstrip=True, special=True)])
    backend.post_processor = processors.TemplateProcessing(
        single, f"{single} {second}", [(START, 400), (END, 401)]
    )
    backend.save(str(folder / "tokenizer.json"))
    stored = {key: EUROBERT[key] for key in ("bos_token", "eos_token", "pad_token", "mask_token")}
    stored |= {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(stored))


def write_tokenizer(folder, name):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(SIZES | CONFIGS[name]))
    if name == "camembert":
        sentencepiece_file(folder / "sentencepiece.bpe.model")
    else:
        (write_eurobert_tokenizer if name.startswith("eurobert") else write_deberta_tokenizer)(folder)
    return folder


def write_model(torch, folder, name, head="MaskedLM", **settings):
    """Every bias and scale is varied, so that a mistake in using any of them shows."""
    import transformers

    stored = SIZES | CONFIGS[name] | settings
    (write_tokenizer(folder, name) / "config.json").write_text(json.dumps(stored))
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config, trust_remote_code=False)
    for weight in model.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    model.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(stored | {"architectures": [type(model).__name__]}))
    return model.eval()
