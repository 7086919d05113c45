"""What the user asked cleaning to do."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from bert_jax.data.corpus import CleaningSettings
from bert_jax.data.preparation.cleaning import minhash
from bert_jax.data.preparation.cleaning.language import labels_of
from bert_jax.data.preparation.cleaning.rules import find_test_sets
from bert_jax.data.readers import Source, find_sources
from bert_jax.data.readers.names import CRAWL_SUFFIXES
from bert_jax.data.readers.versions import by_content
from bert_jax.errors import InputError
from bert_jax.installs import how_to_install
from bert_jax.storage import own_files
from bert_jax.storage.files import Path, PathLike, as_path, path_list
from bert_jax.storage.ownership import check_output

MAX_REMOVED = 0.5


@dataclass(frozen=True)
class Request:
    clean: bool
    languages: tuple[str, ...]
    exclude: tuple[str, ...]
    removed: Path | None  # Where to list the removed documents.
    max_removed: float

    @classmethod
    def of(
        cls,
        clean: bool,
        language: str | Sequence[str],
        exclude: PathLike | Sequence[PathLike],
        removed: PathLike | None,
        max_removed: float | None,
    ) -> "Request | None":
        """None if nothing is to be cleaned. It refuses what could only fail later."""
        languages = labels_of(language)
        if not (clean or languages or path_list(exclude)):
            if removed is not None or max_removed is not None:
                flag = "--max-removed" if removed is None else "--removed"
                raise InputError(f"{flag} is about cleaning. Add --clean, --language or --exclude.")
            return None
        if clean and not minhash.is_installed():
            raise InputError(f"To clean a corpus, {how_to_install('clean')}")
        if max_removed is not None and not 0 <= max_removed <= 1:
            raise InputError(f"--max-removed is {max_removed:g}. Give a share from 0 to 1, such as 0.9.")
        if removed is not None and not os.fspath(removed).lower().endswith(".jsonl"):
            raise InputError(f"--removed {removed} would hold JSON Lines. Give a name that ends in .jsonl.")
        return cls(
            clean,
            languages,
            tuple(path_list(exclude)),
            None if removed is None else as_path(removed),
            MAX_REMOVED if max_removed is None else max_removed,
        )

    @cached_property
    def test_sets(self) -> list[Source]:
        return [source for path in self.exclude for source in find_test_sets(path)]

    @cached_property
    def settings(self) -> CleaningSettings:
        """All that decides the corpus."""
        excluded = sorted({source.version for source in by_content(self.test_sets)})
        return CleaningSettings(clean=self.clean, languages=list(self.languages), excluded=excluded)

    def find_sources(self, paths: Sequence[str]) -> list[Source]:
        """It also refuses a test set that is missing, and a list that would replace a file of the user's."""
        found = find_sources(paths, also=CRAWL_SUFFIXES)
        # A list of nothing has no content by which to be known as ours.
        sources = [x for x in found if x.size or x.name != str(self.removed)] or found
        inputs = [source.name for source in (*sources, *self.test_sets)]
        if self.removed is not None:
            check_output(self.removed, own_files.is_removed_list, inputs=inputs, flag="--removed")
        return sources
