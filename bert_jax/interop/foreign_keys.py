"""Which keys of transformers' configs change nothing here. One that is neither these nor followed is refused.

A name may have wildcards, as in a shell.
"""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

# Where a config came from, and how a library runs it or shapes its results.
BOOKKEEPING = (
    *("_*", "*_version", "*name_or_path", "use_cache", "return_dict", "output_attentions"),
    *("output_hidden_states", "output_past", "pad_token_id", "bos_token_id"),
)

HARMLESS_IN_A_MODEL = (
    *BOOKKEEPING,
    # Precision, speed and memory. Here `speed.*` decides them.
    *("dtype", "torch_dtype", "use_bfloat16", "fp16", "bf16", "torchscript", "onnx_export", "xla_device"),
    *("attn_implementation", "attention_implementation", "use_flash*", "use_sdpa", "*_flash_attn"),
    *("gradient_checkpointing*", "chunk_size_feed_forward", "reorder_and_upcast_attn", "reference_compile"),
    *("sparse_pred*", "repad_logits_with_grad", "unpad_inputs", "return_dict_in_generate", "n_gpu", "device"),
    # They act only in training, or on new weights.
    *("*dropout*", "*_pdrop", "*layerdrop", "init*", "*_init", "tf_legacy_loss", "loss_type", "seed"),
    *("learning_rate", "weight_decay", "*batch_size", "*_epochs", "warmup_*", "label_smoothing*"),
    *("mlm_probability", "masked_prediction", "class_weights", "freeze_*"),
    # The tokenizer's own files decide these.
    *("*_token_id", "*_token_ids", "*_token", "*_index", "tokenizer_class", "do_lower_case", "*_max_length"),
    *("max_seq_len*", "max_len", "max_sequence_length"),
    # Labels, which the reader of the head follows, and notes for people, pipelines and other libraries.
    *("architectures", "problem_type", "num_labels", "*2id", "id2*", "label*", "finetuning_task", "task*"),
    *("prefix", "name", "model_name", "base_model*", "language*", "lang", "*_lang", "license", "description"),
    *("author", "version", "note*", "comment*", "dataset*", "framework", "library_name", "pipeline_tag"),
    *("custom_pipelines", "transformers.js_config", "unsloth_*", "adapters", "prediction_heads"),
    *("sentence_transformers", "sbert_ce_default_activation_function"),
    # Heads that are not loaded here.
    *("summary_*", "pooler_*", "add_pooling_layer"),
    # The weights show these, and are checked when they are read.
    *("tie_word_embeddings", "tie_weights_", "embedding_size", "sinusoidal_pos_embds", "decoder_bias"),
    *("decoder_vocab_size", "type_vocab_size"),
    # Left by the authors' own code or by early releases of transformers, whose models do not read them.
    *("directionality", "down_scale_factor", "gap_size", "net_structure_type", "num_memory_blocks"),
    *("layers_to_keep", "attention_mode", "attention_dilation", "autoregressive", "ignore_attention_mask"),
    *("n_ctx", "n_special", "predict_special_tokens", "add_bias_logits", "add_final_layer_norm"),
    *("normalize_before", "normalize_embedding", "static_position_embeddings", "extra_pos_embeddings"),
    *("do_blenderbot_90_layernorm", "force_bos_token_to_be_generated"),
)

# Keys of any model that would change its outputs, with the values at which they do not.
NEUTRAL_IN_A_MODEL: dict[str, Any] = {
    **dict.fromkeys(("add_cross_attention", "tie_encoder_decoder"), False),
    "position_embedding_type": "absolute",
}

# The keys of `rope_parameters` beside its theta, with the values at which nothing is scaled.
PLAIN_ROPE = {"rope_type": "default", "type": "default", "partial_rotary_factor": 1}

FOLLOWED_IN_GENERATION = (
    *("max_length", "max_new_tokens", "min_length", "min_new_tokens", "num_beams", "length_penalty"),
    *("early_stopping", "do_sample", "temperature", "top_k", "top_p", "repetition_penalty"),
    *("no_repeat_ngram_size", "bad_words_ids", "suppress_tokens", "renormalize_logits", "eos_token_id"),
    *("forced_bos_token_id", "forced_eos_token_id", "decoder_start_token_id"),
)

HARMLESS_IN_GENERATION = (
    *BOOKKEEPING,
    *("output_scores", "output_logits", "return_dict_in_generate", "remove_invalid_values", "low_memory"),
    *("cache_*", "max_cache_len", "return_legacy_cache", "*compile*", "continuous_batching_config"),
    *("prefill_chunk_size", "attn_implementation", "*_token_id", "trust_remote_code"),
    # Speculative decoding gives the same text sooner.
    *("is_assistant", "num_assistant_tokens*", "assistant_confidence_threshold", "*_lookbehind"),
    *("assistant_early_exit", "prompt_lookup_num_tokens", "max_matching_ngram_size"),
    "diversity_penalty",  # It acts only with num_beam_groups, which is refused.
)

# Rules that are not followed, with the values at which they do nothing.
NEUTRAL_IN_GENERATION: dict[str, Any] = {
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "penalty_alpha", "min_p", "epsilon_cutoff"), 0),
    **dict.fromkeys(("eta_cutoff", "token_healing", "use_mtp"), 0),
    **dict.fromkeys(("encoder_repetition_penalty", "num_beam_groups", "typical_p", "guidance_scale"), 1),
    "num_return_sequences": 1,
    **dict.fromkeys(("top_h", "max_time", "stop_strings", "begin_suppress_tokens", "sequence_bias")),
    **dict.fromkeys(("force_words_ids", "constraints", "exponential_decay_length_penalty", "dola_layers")),
    **dict.fromkeys(("watermarking_config", "forced_decoder_ids")),
}

# Older models declare these in their config.json.
GENERATION_KEYS = (*FOLLOWED_IN_GENERATION, *HARMLESS_IN_GENERATION, *NEUTRAL_IN_GENERATION)


def is_among(key: str, names: Iterable[str]) -> bool:
    return any(fnmatchcase(key, name) for name in names)


def unfollowed(stored: Mapping[str, Any], known: Iterable[str], neutral: Mapping[str, Any]) -> list[str]:
    """The keys that are set, and are neither at their `neutral` value nor, if they have none, `known`."""
    known = tuple(known)
    return [
        key
        for key, value in stored.items()
        if value not in (None, [], {})
        and (value != neutral[key] if key in neutral else not is_among(key, known))
    ]
