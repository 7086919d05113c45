"""Builds a Config from a preset or a YAML file and `key=value` overrides."""

import difflib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml
from pydantic import ValidationError

from bert_jax.config.sections import Config, Phase
from bert_jax.errors import InputError
from bert_jax.files import PathLike, as_path, path_list, shipped

log = logging.getLogger(__name__)

Overrides = Mapping[str, Any] | Sequence[str]


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads `1e-4` as a string and keeps the last of two equal keys; nobody means either."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                raise yaml.MarkedYAMLError(
                    problem=f"`{key.value}` is given twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)


def preset_names() -> list[str]:
    return sorted(path.stem for path in shipped("configs").glob("*.yaml"))


def load_config(config: Config | PathLike = "demo", overrides: Overrides = ()) -> Config:
    """A preset, a YAML file or a Config, with overrides such as `["seed=1"]` or `{"seed": 1}` on top."""
    if isinstance(config, Config):
        settings = flatten(config.model_dump(mode="json", exclude_unset=True))
    else:
        settings = _read(os.fspath(config), seen=())
    return _validate(_override(settings, parse_overrides(overrides)))


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return flatten(overrides)
    parsed = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"--set {override} has no value. Write it as key=value, such as seed=1.")
        parsed[key.strip()] = _parse_yaml(value, f"--set {override}")
    return flatten(parsed)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted keys."""
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def to_yaml(config: Config, *, defaults: bool = True) -> str:
    """Without `defaults`, only what was set: with `init`, an unset key takes the model's value."""
    settings = config.model_dump(mode="json", exclude_unset=not defaults)
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def pretraining_config(
    config: Config | PathLike | None,
    overrides: Overrides = (),
    *,
    data: PathLike | Sequence[PathLike] = (),
    eval_data: PathLike | Sequence[PathLike] = (),
    tokenizer: PathLike | None = None,
    init: PathLike | None = None,
    teacher: PathLike | None = None,
    steps: int | None = None,
) -> Config:
    """The config that the flags of `pretrain` describe."""
    flags = {
        "data.paths": path_list(data) or None,
        "data.eval_paths": path_list(eval_data) or None,
        "tokenizer.source": tokenizer and os.fspath(tokenizer),
        "init": init and os.fspath(init),
        "objective.teacher": teacher and os.fspath(teacher),
        "train.steps": steps,
    }
    settings = parse_overrides(overrides) | {key: value for key, value in flags.items() if value is not None}
    return load_config(
        config or default_preset(settings.get("init"), settings.get("objective.teacher")), settings
    )


def default_preset(init: object, teacher: object) -> str:
    return "distilbert" if teacher else "continued" if init else "demo"


def _override(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    if "data.seq_len" in overrides and "train.phases" not in overrides and settings.get("train.phases"):
        log.info("data.seq_len is set, so it holds for the whole run; set train.phases too for longer rows.")
        settings = settings | {"train.phases": []}
    return settings | overrides


def _read(name: str, seen: tuple[str, ...]) -> dict[str, Any]:
    presets = preset_names()
    path = as_path(shipped("configs") / f"{name}.yaml" if name in presets else name)
    if not path.exists() or path.is_dir():
        raise InputError(
            f"{name} is neither a preset nor a file.{_suggest(name, presets)} Presets: {', '.join(presets)}."
        )
    if str(path) in seen:
        raise InputError(f"{path} extends itself. Remove one `extends`.")
    content = _parse_yaml(path.read_bytes(), str(path))
    if not content or not isinstance(content, dict):
        raise InputError(f"{path} should hold sections of `key: value` lines, as the presets do.")
    parent = content.pop("extends", None)
    if parent is None:
        return flatten(content)
    parent = str(parent) if parent in presets else str(path.parent / str(parent))
    return _override(_read(parent, (*seen, str(path))), flatten(content))


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}," if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"{origin}{where} is not valid YAML: {problem}.") from error


def _validate(settings: dict[str, Any]) -> Config:
    known = list(flatten(Config().model_dump()))
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in known:
            if value is None and key in Config.model_fields:
                continue  # A section whose lines are all commented out.
            raise InputError(f"{key} is not a setting.{_suggest(key, known)} See docs/configuration.md.")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        raise InputError(_explain(error)) from error


def _suggest(name: str, known: Sequence[str]) -> str:
    same_ending = [key for key in known if key.endswith("." + name.rpartition(".")[2])]
    close = difflib.get_close_matches(name, same_ending or known, n=1, cutoff=0 if same_ending else 0.6)
    return f" Did you mean {close[0]}?" if close else ""


def _explain(error: ValidationError) -> str:
    problems = error.errors()
    first = problems[0]
    if first["type"] == "value_error":
        return f"Bad config: {first['msg'].removeprefix('Value error, ')}."
    key = ".".join(_key_of(first["loc"]))
    if first["type"] == "extra_forbidden":
        return f"{key} is not a setting. A phase has: {', '.join(Phase.model_fields)}."
    if first["type"] == "missing":
        return f"{key} is missing. Every phase needs `start` and `seq_len`."
    if first["type"] == "tuple_type":
        return f"{key} should be a list, such as [{first['input']}]."
    # A union reports once for each of its members.
    wanted = [p["msg"].removeprefix("Input ") for p in problems if ".".join(_key_of(p["loc"])) == key]
    return f"{key} is {first['input']!r}, but it {' or '.join(dict.fromkeys(wanted))}."


def _key_of(location: tuple[int | str, ...]) -> Iterator[str]:
    """The user's key, without the names that pydantic gives to the members of a union."""
    depth = 4 if location[:2] == ("train", "phases") else 2
    return map(str, location[:depth])
