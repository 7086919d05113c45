"""YAML as people write it for settings: `1e-4` is a number, and a setting that is text stays text."""

import re
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel

from bert_jax.config.sections import Config
from bert_jax.errors import InputError

MOST_REPEATED_NODES = 10_000
_TAG = "tag:yaml.org,2002:"
_NULLS = ("", "~", "null", "Null", "NULL")
_QUOTED = re.compile(r"""'([^']|'')*'|"([^"\\]|\\.)*\"""")


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads `1e-4` as a string and keeps the last of two equal keys; both are surprises."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        names = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in names:
                raise yaml.MarkedYAMLError(
                    problem=f"`{key.value}` is given twice", problem_mark=key.start_mark
                )
            names.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    _TAG + "float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)
_Loader.add_constructor(_TAG + "timestamp", lambda _, node: node.value)  # No setting is a date.


def parse_yaml(text: str | bytes, origin: str, key: str = "") -> Any:
    """`text` is a whole file, or else the value of the setting or section `key`."""
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _check_aliases(root)
        _keep_text(root, key)
        return loader.construct_document(root)
    except Exception as error:  # For a value that its tag does not fit, PyYAML passes on any error.
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}," if mark else ""
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise InputError(f"{origin}{where} is not valid YAML: {problem}.") from error


def parse_value(key: str, value: str, origin: str) -> Any:
    """The value of `--set key=value`. Text is taken as typed, unless it is null or in quotes."""
    kinds, typed = _kinds(key), value.strip() or value
    if typed in _NULLS or _QUOTED.fullmatch(typed):
        return parse_yaml(typed, origin, key)
    if tuple in kinds and typed.startswith("[") and typed.endswith("]"):
        items = [item.strip() for item in typed[1:-1].split(",") if item.strip()]
        has_quotes = any(item.startswith(("'", '"')) for item in items)
        return parse_yaml(typed, origin, key) if has_quotes else items
    return typed if _is_text(kinds) else parse_yaml(value, origin, key)


def _check_aliases(root: yaml.Node) -> None:
    """A few nested aliases can expand to billions of values, and a circular one expands without end."""
    seen, repeats, waiting = set(), 0, [root]
    while waiting:
        node = waiting.pop()
        repeats += id(node) in seen
        seen.add(id(node))
        if repeats > MOST_REPEATED_NODES:
            raise yaml.YAMLError(
                f"its aliases are circular, or repeat over {MOST_REPEATED_NODES:,} values. Write them out"
            )
        if isinstance(node, yaml.MappingNode):
            waiting += [child for pair in node.value for child in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value


def _keep_text(node: yaml.Node, key: str) -> None:
    """Tags text settings as strings. Otherwise the column `no` would be False, and the label `1.10` 1.1."""
    if isinstance(node, yaml.MappingNode):
        for name, child in node.value:
            _keep_text(child, f"{key}.{name.value}".lstrip("."))
    elif isinstance(node, yaml.SequenceNode):
        for child in node.value if tuple in _kinds(key) else ():
            if isinstance(child, yaml.ScalarNode):
                child.tag = _TAG + "str"
    elif node.tag != _TAG + "null" and _is_text(_kinds(key)):
        node.tag = _TAG + "str"


def _is_text(kinds: set[type]) -> bool:
    return bool(kinds) and object not in kinds


def _kinds(key: str) -> set[type]:
    """What a setting may be, apart from null: `str`, `tuple` for a list of texts, or `object`."""
    annotation: Any = Config
    for name in key.split("."):
        is_section = isinstance(annotation, type) and issubclass(annotation, BaseModel)
        if not is_section or name not in annotation.model_fields:
            return set()
        annotation = annotation.model_fields[name].annotation
    return set(_members(annotation))


def _members(annotation: Any) -> Iterator[type]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        yield from _members(arguments[0])
    elif origin is Literal:
        yield from (str if isinstance(choice, str) else object for choice in arguments)
    elif origin is tuple:
        yield tuple if set(_members(arguments[0])) == {str} else object
    elif origin in (typing.Union, type(str | None)):
        yield from (kind for member in arguments for kind in _members(member))
    elif annotation is not type(None):
        yield str if annotation is str else object
