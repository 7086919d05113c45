"""JSON Lines, and JSON files, which ijson streams one record at a time."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import ijson

from bert_jax.data.readers import context as limits
from bert_jax.data.readers import names
from bert_jax.data.readers.context import MAX_NESTING, ReadContext, Records
from bert_jax.data.readers.decoding import Text, numbered_lines

_DECODER = json.JSONDecoder(strict=False)  # A raw tab inside a string has only one meaning.
_IJSON = ijson.get_backend("python")  # The C backend silently turns half of a surrogate pair into "?".
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_NOT_FINITE = re.compile(r"NaN|-?Infinity")
_IGNORED = re.compile(r",\s*(?=\])|\ufeff")
_UNFINISHED = re.compile(r"(,\s*|[\w+.-]*)\Z")
_CONTROL = re.compile(r"[\0-\x1f]")
_TOO_DEEP = f"is past the limit of {MAX_NESTING} levels of nesting. Keep only the text field."
_CHUNK_CHARACTERS = 1 << 16


def is_json(context: ReadContext, text: Text) -> bool:
    is_named = names.suffix(context.name) in ("jsonl", "ndjson", "json")
    return is_named or bool(_STARTS_AS_JSON.match("\n".join(text.head[:20])))


def is_json_lines(context: ReadContext, text: Text) -> bool:
    """People name JSON Lines `.json`, and indented JSON `.jsonl`."""
    first, second, *_ = *itertools.islice(filter(None, map(str.strip, text.head)), 2), "", ""
    if first.startswith("[") or first == "{":
        return False
    is_named = names.suffix(context.name) in ("jsonl", "ndjson")
    return is_named or not first or (first.endswith("}") and second.startswith("{"))


def records(context: ReadContext, text: Text, unwrap: Callable[[dict], list[Any] | None]) -> Records:
    """A list's items, values one after another, or the records that `unwrap` finds in the only value."""
    if is_json_lines(context, text):
        return _line_records(context, text)
    values = _streamed_records(context, text)
    first = list(itertools.islice(values, 2))
    if len(first) == 1 and text.first_line.startswith("{") and (inner := unwrap(first[0][1])) is not None:
        return ((f"record {number}", record) for number, record in enumerate(inner, 1))
    return itertools.chain(first, values)


def _line_records(context: ReadContext, text: Text) -> Records:
    for number, line in numbered_lines(context, text):
        if not (line := line.strip()):
            continue
        try:
            record = _DECODER.decode(line)
            _check_nesting(record)
        except RecursionError:
            context.bad_record(_TOO_DEEP, f"line {number}")
        except ValueError as error:
            reason = str(error).replace("line 1 ", "").partition(" (char")[0]
            context.bad_record(f"is not valid JSON ({reason}). Fix the line.", f"line {number}")
        else:
            yield f"line {number}", record


def _check_nesting(value: Any) -> None:
    """Python's recursion limit depends on its version and on the caller's depth."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    raise RecursionError


def _streamed_records(context: ReadContext, text: Text) -> Records:
    """The items of a top-level list, or other top-level values whole."""
    depth = outer = number = first_character = 0  # `outer` is 1 inside a top-level list.
    location = "line 1"
    for line, characters, events in _parse(context, text):
        for event, value in events:
            before, depth = depth, depth + event.startswith("start") - event.startswith("end")
            if (before, event) == (0, "start_array") or depth < outer:
                outer = depth
                continue
            if before == outer:
                builder, number = ijson.ObjectBuilder(), number + 1
                location = f"line {line}, record {number}"
            if depth > outer + MAX_NESTING:
                raise context.refusal(_TOO_DEEP, location)
            builder.event(event, value)
            if depth == outer:
                first_character = characters
                yield location, builder.value
        if characters - first_character > limits.MAX_RECORD_CHARACTERS:
            raise context.refusal(
                f"starts a JSON value that is broken, or past the limit of "
                f"{limits.MAX_RECORD_CHARACTERS:,} characters. Save the records as JSON Lines.",
                location,
            )


def _parse(context: ReadContext, text: Text) -> Iterator[tuple[int, int, list[Any]]]:
    """ijson's events, a line at a time, with the line's number and the count of characters so far."""
    events, line, characters, rest = ijson.sendable_list(), 1, 0, ""
    parser = _IJSON.basic_parse_coro(events, multiple_values=True, use_float=True)
    try:
        while chunk := text.stream.read(len(rest)) + text.stream.readline(_CHUNK_CHARACTERS):
            whole, rest = _as_standard_json(rest + chunk)
            parser.send(f"{whole} ".encode(errors="backslashreplace"))
            yield line, (characters := characters + len(chunk)), events
            events.clear()
            line += chunk.count("\n")
        if rest:
            raise ijson.IncompleteJSONError("It ends in the middle of a value")
        parser.close()
    except (ijson.JSONError, json.JSONDecodeError) as error:
        reason = re.sub(r"( at \d+|: line .*)$", "", str(error))[:80]  # Its positions are not the file's.
        raise context.refusal(f"is not valid JSON ({reason}). Fix it there.", f"line {line}") from error
    finally:
        with suppress(ijson.JSONError):
            parser.close()


def _as_standard_json(text: str) -> tuple[str, str]:
    """The whole tokens, and the rest. ijson refuses NaN, raw tabs in strings and a list's trailing comma."""
    parts = text.replace("\\\\", r"\u005c").replace('\\"', r"\u0022").split('"')  # Odd parts are strings.
    if len(parts) % 2:
        parts[-1], rest, *_ = _UNFINISHED.split(parts[-1], maxsplit=1)
    else:
        rest = '"' + parts.pop()
    parts[::2] = [_NOT_FINITE.sub("null", _IGNORED.sub("", outside)) for outside in parts[::2]]
    parts[1::2] = [_CONTROL.sub(lambda c: f"\\u{ord(c[0]):04x}", string) for string in parts[1::2]]
    return '"'.join(parts), rest
