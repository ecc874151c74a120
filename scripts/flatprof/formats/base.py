"""What a format provides, and what its reader is given."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from flatprof.collecting.case import Case
from flatprof.reading.streams import plain_name, raw_chunks, text_decoder

SAMPLE_BYTES = 65_536


@dataclass(frozen=True)
class Sample:
    """A file to recognise. Recognition may use its base name, content and options, no more."""

    path: Path
    scratch: Path  # for a decompressed copy, if one is needed
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The base name without a compression suffix."""
        return plain_name(self.path.name)

    @cached_property
    def head(self) -> bytes:
        """The first bytes, decompressed."""
        with contextlib.closing(raw_chunks(self.path, SAMPLE_BYTES)) as chunks:
            return next(chunks, b"")

    @cached_property
    def text(self) -> str:
        """`head` as text; the last line may be cut."""
        try:
            return text_decoder(self.head).decode(self.head)
        except UnicodeError:
            return ""

    @property
    def lines(self) -> list[str]:
        return self.text.splitlines()


@dataclass(frozen=True)
class Candidate:
    """A recognised file, among the others in its folder."""

    name: str  # the base name without a compression suffix
    view: str  # what `Format.recognise` said it is


@dataclass(frozen=True)
class InputFile:
    """A file to read. A reader may depend on these fields and on the file's content only."""

    path: Path  # for opening and for errors; never put it in a result
    name: str  # as in the `file` column
    view: str
    options: Mapping[str, Any]
    scratch: Path  # an empty folder under work/
    device: str | None = None  # the config's, or the GPU of a collected case
    context: Mapping[str, Any] = field(default_factory=dict)  # from `Format.path_context`
    case: Mapping[str, Any] | None = None  # of a collected file: see `collecting.store.for_reader`

    @property
    def base_name(self) -> str:
        return plain_name(PurePosixPath(self.name).name)

    @property
    def case_values(self) -> Mapping[str, Any]:
        """Params to add where the file does not identify the problem itself."""
        return self.case["values"] if self.case else {}


@dataclass
class Reading:
    """Where a reader puts what it finds. Every record is added, added as failed, or skipped."""

    # Takes a table from `table.schema.measurements`. Call it once per block of a large file.
    add: Callable[[pa.Table], None]
    # Appends to the format's own table for this file, for an export that needs more.
    keep: Callable[[pa.Table], None]
    skipped: Counter[str] = field(default_factory=Counter)
    # Sentences that warn the user. They are published, so they hold no paths or host names.
    notes: list[str] = field(default_factory=list)
    # Such as {"device": ..., "driver": ..., "cuda": ...}. Published.
    environments: list[dict[str, str]] = field(default_factory=list)
    # Small JSON values for the format's export. Not published.
    facts: dict[str, Any] = field(default_factory=dict)
    # Whether rows without a device get `InputFile.device`.
    takes_device: bool = True

    def skip(self, reason: str, count: int = 1) -> None:
        if count:
            self.skipped[reason] += int(count)


@dataclass(frozen=True)
class Sweep:
    """A form of `collect` that builds its own commands, chosen by the key `marker`."""

    marker: str
    keys: Mapping[str, Any]  # JSON Schema of each key that it adds to `collect`
    # Given `collect` with ${NAME} expanded. It validates everything, and may call `warn`.
    cases: Callable[[Mapping[str, Any], Callable[[str], None]], list[Case]]


@dataclass(frozen=True)
class Format:
    # Names the file's view, such as "sqlite" or "summary"; None if it is something else.
    # A damaged file of the format must be recognised, so that reading it fails.
    recognise: Callable[[Sample], str | None]
    read: Callable[[InputFile, Reading], None]
    # An empty file or a Git LFS pointer with such a suffix is an error, not something else.
    suffixes: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # JSON Schema of each option
    # Given one folder's files, yields those to leave out and why: twins, mostly.
    leave_out: Callable[[Sequence[Candidate]], Iterator[tuple[Candidate, str]]] | None = None
    # What the reader takes from a file's absolute path, as JSON values.
    path_context: Callable[[Path], Mapping[str, Any]] | None = None
    sweep: Sweep | None = None
    # Adds the rows of a collected case that failed. By default: one row, with the case's values.
    read_failure: Callable[[InputFile, Reading], None] | None = None

    # The rest is for `init --from`. Options that make this file readable, where they can be told:
    guess_options: Callable[[Sample], Mapping[str, Any]] | None = None
    # The export that its profiles get, if it succeeds:
    usual_export: str | None = None
    # Given a view, how many folders lie between such a file and the folder of its whole run:
    folder_depth: Callable[[str], int] = lambda view: 0
