"""What every reader shares: the settings, the limits, and the count of what was read and left out."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel

from bert_jax.config import TextConfig
from bert_jax.errors import InputError, ResumableError
from bert_jax.files import is_transient

log = logging.getLogger(__name__)

MAX_RECORD_CHARACTERS = 64_000_000  # Twenty times the longest of novels.
MAX_NESTING = 200
MANY_FILES = 10  # From here on, files are a collection, and were not picked one by one.
_EXAMPLES_KEPT = 5


def raise_if_transient(error: Exception, name: str) -> None:
    """A fault of the network is no reason to blame the data."""
    if is_transient(error):
        raise ResumableError(f"Could not reach {name}: {error}. Run the same command to go on.") from error


class Tally(BaseModel):
    formats: Counter[str] = Counter()  # How files were read, and how many in that way.
    empty_records: int = 0
    skipped_records: int = 0
    first_skipped: list[str] = []
    notes: dict[str, tuple[int, str]] = {}  # For each kind of file, a log level and a message.

    def add(self, other: "Tally") -> None:
        self.formats += other.formats
        self.empty_records += other.empty_records
        self.skipped_records += other.skipped_records
        self.first_skipped = (self.first_skipped + other.first_skipped)[:_EXAMPLES_KEPT]
        self.notes = other.notes | self.notes

    def say(self, said: set[str]) -> None:
        """Logs the notes whose kind is not in `said`, and adds them to it."""
        for kind, (level, message) in self.notes.items():
            if kind not in said:
                said.add(kind)
                log.log(level, message)


@dataclass
class Reading:
    """One pass over some files."""

    config: TextConfig
    files: int = 1  # In the whole corpus: a hint to whether a text file is one document.
    tally: Tally = field(default_factory=Tally)
    said: set[str] | None = None  # What has been logged already. None logs nothing.
    on_bytes: Callable[[int], object] = lambda count: None  # Told of progress through the stored bytes.
    name: str = ""  # The file being read.

    def describe(self, form: str, doubt: str = "") -> None:
        """Records how the file is read. `doubt` says what else it could be, and what to set if it is."""
        self.tally.formats[form] += 1
        message = f"Reading {self.name}, and any files like it, as {form}. {doubt}".strip()
        self._note(form + doubt, logging.WARNING if doubt else logging.INFO, message)

    def leave_out(self, reason: str) -> None:
        """Records a whole file that holds no documents to read."""
        self.tally.formats[f"left out: {reason}"] += 1
        self._note(reason, logging.WARNING, f"Leaving out {self.name}, and any files like it: {reason}.")

    def refusal(self, problem: str, place: str = "") -> InputError:
        return InputError(self._locate(problem, place))

    def bad_record(self, problem: str, place: str) -> None:
        """Refuses the record, or counts it if the user chose to skip such records."""
        if not self.config.skip_bad_records:
            raise self.refusal(f"{problem} To leave out such records, set text.skip_bad_records=true.", place)
        self.tally.skipped_records += 1
        if len(self.tally.first_skipped) < _EXAMPLES_KEPT:
            self.tally.first_skipped.append(self._locate(problem, place))

    def too_long(self, place: str) -> None:
        self.bad_record(
            f"is past the limit of {MAX_RECORD_CHARACTERS:,} characters for one record. "
            "Split it into documents, or check text.layout.",
            place,
        )

    def _locate(self, problem: str, place: str) -> str:
        return f"{self.name}, {place}, {problem}" if place else f"{self.name} {problem}"

    def _note(self, kind: str, level: int, message: str) -> None:
        if kind not in self.tally.notes:
            self.tally.notes[kind] = level, message
            if self.said is not None:
                self.tally.say(self.said)
