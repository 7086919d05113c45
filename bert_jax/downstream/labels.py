"""Between the names of classes and their numbers."""

from collections.abc import Iterable, Sequence

from bert_jax.errors import InputError


def ordered(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers by their value, and names by the alphabet."""
    distinct = sorted(set(names))
    return tuple(sorted(distinct, key=int) if all(map(_is_integer, distinct)) else distinct)


def numbering(labels: Sequence[str]) -> dict[str, int]:
    """Where a model's labels are names, a file may give their numbers, or write them in another case."""
    spellings: dict[str, int] = {}
    if not any(map(_is_integer, labels)):
        spellings |= {str(number): number for number in range(len(labels))}
    if len({label.casefold() for label in labels}) == len(labels):
        for case in (str.lower, str.upper, str.capitalize):
            spellings |= {case(label): number for number, label in enumerate(labels)}
    return spellings | {label: number for number, label in enumerate(labels)}


def unknown_label(place: str, label: str, labels: Sequence[str]) -> InputError:
    listed = ", ".join(labels[:20]) + (", ..." if len(labels) > 20 else "")
    return InputError(
        f"{place}, has the label `{label}`, which is not among those of the training data: {listed}. "
        "Correct it, or train with examples of it."
    )


def _is_integer(name: str) -> bool:
    return name.removeprefix("-").isdecimal()
