"""From tags to entities, in IO, IOB1, BIO, BIOES and its other spellings (BILOU, BMES, BMEWO)."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

_AS_BIOES = dict(zip("BIMELSUW", "BIIEESSS", strict=True))
_FORMS = (
    re.compile(r"(?P<position>[BIMELSUW])[-_](?P<type>.+)", re.IGNORECASE),
    re.compile(r"(?P<type>.+)[-_](?P<position>[BIMELSU])"),
    re.compile(r"(?P<position>[BIMELSU])(?P<type>)"),  # As in word segmentation.
)
_OUTSIDE = "O", None
_LONGEST_TAG = 100


class Entity(NamedTuple):
    type: str
    start: int  # The first word.
    end: int  # One past the last.


class Scheme:
    """What a model's tags say about entities. Parts of speech say nothing, and have no `types`."""

    def __init__(self, labels: Sequence[str]) -> None:
        others = [tag for tag in labels if tag != "O"]
        found = [_split(tag)[1] for tag in others]
        # A few tags of another form, such as a published model's [PAD], do not undo a scheme.
        is_marked = None not in found or 2 * sum(map(bool, found)) > len(found)
        is_io = "O" in labels and not any(found) and all(len(tag) > 1 for tag in others)
        self._bare = set(others) if is_io else set()
        self.types = self._bare or {kind for kind in found if is_marked and kind is not None}
        self._labels = labels

    def split(self, tag: str) -> tuple[str, str | None]:
        """`U-PER` as S and PER. The type is None outside an entity."""
        if tag in self._bare:
            return "I", tag
        return _split(tag) if self.types else _OUTSIDE

    def strays(self) -> list[str]:
        """The tags that are neither O nor part of an entity, where others are."""
        return [tag for tag in self._labels if self.types and tag != "O" and self.split(tag)[1] is None]

    def entities(self, tags: Iterable[str]) -> Iterator[Entity]:
        """As leniently as CoNLL's scorer: an entity may start with any position."""
        start, open_kind = 0, None
        for index, (position, kind) in enumerate([*map(self.split, tags), _OUTSIDE]):
            if open_kind is not None and (kind != open_kind or position in "BS"):
                yield Entity(open_kind, start, index)
                open_kind = None
            if kind is not None and open_kind is None:
                start, open_kind = index, kind
            if kind is not None and position in "ES":
                yield Entity(kind, start, index + 1)
                open_kind = None


def entity_type(tag: str) -> str | None:
    """PER for B-PER, whatever the other tags are."""
    return _split(tag)[1] if len(tag) <= _LONGEST_TAG and " " not in tag else None


@lru_cache(4096)
def _split(tag: str) -> tuple[str, str | None]:
    match = next(filter(None, (form.fullmatch(tag) for form in _FORMS)), None)
    return (_AS_BIOES[match["position"].upper()], match["type"]) if match else _OUTSIDE
