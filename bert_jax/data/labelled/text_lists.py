"""Reads the short lists of texts or pairs that a server gives, without choosing their columns each time."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from bert_jax.data.labelled.cells import BadRecordError
from bert_jax.data.labelled.examples import INPUTS_AT_ONCE, Example
from bert_jax.data.labelled.reading import Data, Reader
from bert_jax.data.readers.context import IN_MEMORY

Read = Callable[[Data], Iterator[Example]]


class InputReader:
    """Gives what a new unlabelled reader would give. Several threads may call it at once."""

    def __init__(self, new_reader: Callable[[], Reader]) -> None:
        self._new_reader = new_reader
        self._opened: dict[int, Reader] = {}  # By the number of texts in an input. These are only read.

    def __call__(self, data: Data) -> Iterator[Example]:
        if not isinstance(data, list | tuple) or not (size := _texts_in_each(data)):
            return self._new_reader()(data)
        if (reader := self._opened.get(size)) is None:
            examples = list((reader := self._new_reader())(data))
            if len(examples) == len(data):
                self._opened[size] = reader
            return iter(examples)
        with suppress(BadRecordError):  # A new reader then refuses or skips that record.
            name, parts = IN_MEMORY[False], [reader.parts(reader.as_record(x)) for x in data]
            return (Example(f"{name}, item {n}", x, row=n, file=name) for n, x in enumerate(parts, 1))
        return self._new_reader()(data)


def _texts_in_each(items: list[object] | tuple[object, ...]) -> int | None:
    """1 for a short list of texts, and 2 for one of pairs."""
    if not 0 < len(items) <= INPUTS_AT_ONCE:
        return None
    if all(type(item) is str for item in items):
        return 1
    pairs = (type(x) in (list, tuple) and list(map(type, x)) == [str, str] for x in items)  # type: ignore[call-overload]
    return 2 if all(pairs) else None
