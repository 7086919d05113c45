"""The settings that transformers keeps beside a tokenizer. Each is supported, harmless or refused by name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from bert_jax.errors import InputError
from bert_jax.storage.files import Path, read_json

CONFIG_FILE = "tokenizer_config.json"
GENERIC_CLASS = "PreTrainedTokenizerFast"

# Which of transformers' tokenizer classes build the same rules. A "generic" class adds none to its files.
Kind = Literal[
    "generic", "Bert", "Roberta", "GPT2", "Albert", "BigBird", "XLMRoberta", "Camembert", "T5", "Marian",
    "DebertaV2", "EuroBert",
]  # fmt: skip
_CLASSES: dict[Kind, str] = {
    "generic": "PreTrained TokenizersBackend PythonBackend Auto Bloom CodeGen Deberta Gemma "
    "GPTNeoX Llama ModernBert Qwen2",
    "Bert": "Bert BertLegacy BertJapanese ConvBert DistilBert Electra LayoutLM Lxmert MobileBert MPNet "
    "RetriBert SqueezeBert DPRContextEncoder DPRQuestionEncoder",
    "Roberta": "Roberta Bart LED Longformer Mvp",
    "GPT2": "GPT2",
    "Albert": "Albert",
    "BigBird": "BigBird",
    "XLMRoberta": "XLMRoberta",
    "Camembert": "Camembert",
    "DebertaV2": "DebertaV2",
    "EuroBert": "EuroBert",  # It is only a model's kind: its tokenizer is generic.
    "T5": "T5 MT5",
    "Marian": "Marian",
}
# Where a config names no class, the model type stands in for it, as the two are spelled much alike.
_KINDS = {name.lower(): kind for kind, names in _CLASSES.items() for name in names.split()}

_SWITCHES = {
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "keep_accents", "add_prefix_space"),
    *("split_special_tokens", "add_bos_token", "add_eos_token"),
}
_SUPPORTED = {
    *("tokenizer_class", "added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"),
    *("model_specific_special_tokens", "extra_ids", *_SWITCHES),
}
_HARMLESS = {
    # Rows are packed and truncated here, to the model's maximum length.
    *("model_max_length", "max_len", "max_length", "model_max_len", "max_seq_length", "stride", "truncation"),
    *("truncation_strategy", "padding", "padding_side", "pad_to_multiple_of", "pad_to_max_length"),
    *("pad_token_type_id", "model_input_names", "add_special_tokens", "is_split_into_words"),
    # These change only offsets or decoded text.
    *("trim_offsets", "errors", "clean_up_tokenization_spaces", "spaces_between_special_tokens"),
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
    # These apply only to conversations.
    *("chat_template", "use_default_system_prompt", "response_template", "response_schema"),
    *("chat_control_tokens", "sanitize_control_tokens"),
    # How and from where it was loaded before it was saved.
    *("name_or_path", "_name_or_path", "backend", "is_local", "local_files_only", "files_loaded", "use_fast"),
    *("fast", "is_fast", "from_slow", "from_pt", "from_tf", "from_flax", "cache_dir", "force_download"),
    *("revision", "subfolder", "token", "use_auth_token", "trust_remote_code", "device", "device_map"),
    *("dtype", "torch_dtype", "config", "verbose", "processor_class", "slow_tokenizer_class"),
    *("transformers_version", "_commit_hash", "_from_auto", "_from_pipeline", "__type", "model_type"),
    *("vocab_size", "num_labels", "tokenizer_type", "use_cache"),
    *("source_spm", "target_spm", "source_lang", "target_lang"),
    # Old or misspelled switches that transformers does not read, and sampling of pieces for training.
    *("legacy", "remove_space", "do_lowercase", "lowercase", "lower_case", "normalization", "clean_text"),
    *("handle_chinese_chars", "wordpieces_prefix", "fix_mistral_regex", "sp_model_kwargs", "dropout"),
    "vocab_type",
    # Only the word splitters that are refused below read these.
    *("mecab_kwargs", "sudachi_kwargs", "jumanpp_kwargs"),
}
_NOT_IN_FAST = "Remove it to split text as transformers' fast tokenizers do, which ignore it."
_SPLIT_FIRST = 'Put spaces between the words of your text with that tool first, and set it to "basic".'
# For each key, the only supported value, and the advice for a config that has another.
_REQUIRED: dict[str, tuple[Any, str]] = {
    "truncation_side": ("right", 'Set it to "right" to keep the start of a long text, and not its end.'),
    "split_by_punct": (False, "Put spaces around the punctuation of your text first, and set it to false."),
    "do_basic_tokenize": (True, _NOT_IN_FAST),
    "never_split": ([], "Move its entries to `additional_special_tokens` to keep them whole, or remove it."),
    "word_tokenizer_type": ("basic", _SPLIT_FIRST),
    "subword_tokenizer_type": ("wordpiece", "Choose a model with a WordPiece vocabulary."),
    "do_word_tokenize": (True, "Choose another model."),
    "do_subword_tokenize": (True, "Choose another model."),
    "separate_vocabs": (False, "Choose a model with one vocabulary for both languages."),
    "auto_map": ({}, "It names code, which is never run here. Remove it if the tokenizer works without."),
}
_ROLES = "bos", "eos", "unk", "sep", "pad", "cls", "mask"  # In the order in which transformers adds them.


@dataclass(frozen=True)
class Settings:
    file: Path  # The tokenizer's file, beside which the settings lie.
    values: Mapping[str, Any]  # The special tokens among them are plain strings.
    model: Mapping[str, Any]  # The model's config.json, or empty.
    added: Mapping[int, Mapping[str, Any]]  # The tokens that were added after training, by their ids.
    kind: Kind

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(key, default)

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def model_kind(self) -> Kind:
        """The kind that transformers would choose from the model type, if no class were named."""
        return _KINDS.get(_spelling(str(self.model.get("model_type"))), "generic")

    @property
    def special_tokens(self) -> list[str]:
        """Every token that the settings name."""
        named = [self.get(f"{role}_token") for role in _ROLES]
        named += [value for key, value in self.values.items() if key.endswith("_token") and "auth" not in key]
        for key in ("model_specific_special_tokens", "additional_special_tokens", "extra_special_tokens"):
            listed = self.get(key) or []
            named += map(_content, listed.values() if isinstance(listed, dict) else listed)
        return list(dict.fromkeys(token for token in named if token and isinstance(token, str)))

    def refusal(self, problem: str, fix: str, file: str = CONFIG_FILE) -> InputError:
        is_cached = "snapshots" in self.folder.parts
        copy = " To edit a Hub model, download it into a folder and give that." if is_cached else ""
        return InputError(f"{self.folder / file} {problem}. {fix}{copy}")


def read_settings(file: Path) -> Settings:
    folder = file.parent

    def read(name: str) -> dict[str, Any]:
        content = read_json(folder / name) if (folder / name).exists() else {}
        return {k: v for k, v in content.items() if v is not None} if isinstance(content, dict) else {}

    model, config, names = read("config.json"), read(CONFIG_FILE), read("special_tokens_map.json")
    # As in transformers, the map overrides a config that is too old to list its added tokens.
    merged = names | config if "added_tokens_decoder" in config else config | names
    values = {key: _content(value) if key.endswith("_token") else value for key, value in merged.items()}
    try:
        added = {int(id_): {"content": content} for content, id_ in read("added_tokens.json").items()}
        listed = values.get("added_tokens_decoder", {}).items()
        added |= {int(id_): token | {"content": token["content"]} for id_, token in listed}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The added tokens that {folder} lists cannot be read. Restore its files."
        ) from error

    name = str(values.get("tokenizer_class") or model.get("tokenizer_class") or "")
    spelled = name.removesuffix("Fast").replace("TokenizerLegacy", "Legacy").removesuffix("Tokenizer")
    key = _spelling(spelled or str(model.get("model_type", "auto")))
    if key == "bertjapanese":
        values = {"do_lower_case": False} | values | {"tokenize_chinese_chars": False}
    kind = _KINDS.get(key, "generic")
    settings = Settings(file, values, model, added, "generic" if kind == "EuroBert" else kind)
    if settings.model_kind == "EuroBert":
        settings = replace(settings, values=_with_start_and_end_as_roles(values, model))
    if key not in _KINDS and (name or not (folder / "tokenizer.json").exists()):
        raise settings.refusal(
            f"has the tokenizer class {name or 'of ' + key}, whose own rules are not known here",
            f'If its files hold all of them, set `tokenizer_class` to "{GENERIC_CLASS}" in {CONFIG_FILE}.',
            CONFIG_FILE if "tokenizer_class" in config else "config.json",
        )
    for setting in values:
        _check(settings, setting, CONFIG_FILE if setting in config else "special_tokens_map.json")
    return settings


def _with_start_and_end_as_roles(values: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, Any]:
    """EuroBERT has Llama's vocabulary, with no [CLS] or [SEP]. Its config.json names special tokens too."""
    named = {key: _content(model[key]) for role in _ROLES if (key := f"{role}_token") in model} | dict(values)
    stand_ins = {"cls_token": "bos_token", "sep_token": "eos_token", "pad_token": "eos_token"}
    return {role: named[key] for role, key in stand_ins.items() if key in named} | named


def _check(settings: Settings, key: str, file: str) -> None:
    value = settings.values[key]
    if key == "never_split" and isinstance(value, list):  # Old releases list the special tokens here.
        usual = {f"[{role.upper()}]" for role in _ROLES}
        value = [word for word in value if word not in usual and word not in settings.special_tokens]
    elif key == "auto_map" and isinstance(value, dict):
        value = {name: code for name, code in value.items() if name == "AutoTokenizer"}
    elif key == "truncation_side" and settings.model_kind == "GPT2":
        return  # A decoder's prompt is never cut.
    if key in _SWITCHES and not isinstance(value, bool):
        raise settings.refusal(f"sets `{key}` to {value!r:.80}", "Write true or false, with no quotes.", file)
    if key in _REQUIRED:
        supported, fix = _REQUIRED[key]
        if value != supported:
            raise settings.refusal(f"sets `{key}` to {value!r:.80}, which is not followed here", fix, file)
    elif not (
        key in _SUPPORTED
        or key in _HARMLESS
        or key.endswith(("_token", "_token_id", "unk_id", "_file"))
        or key.startswith("return_")
        or value in ([], {}, "")
    ):
        problem = f"sets `{key}`, which is not a setting that is known here"
        raise settings.refusal(problem, "If it changes no ids, remove it.", file)


def _spelling(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token
