"""measured/<source>/: one folder per finished case, which appears whole and never changes."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flatprof import owners
from flatprof.errors import FlatprofError, counted
from flatprof.files import flush_to_disk, link_target, pretty_json, relink, replacing, unique_suffix

RECORD = "case.json"
STDOUT = "stdout.txt"
STDERR = "stderr.txt"
OUT = "out"
RECORD_SCHEMA = "flatprof-case-v1"

_READER_FIELDS = "id values command status returncode elapsed_s error finished".split()  # noqa: SIM905


def for_reader(record: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a case's record that says nothing of the host or the project's location."""
    return {name: record[name] for name in _READER_FIELDS}


@dataclass(frozen=True)
class CaseStore:
    """Jobs on many hosts share it, using only what is atomic on NFS: symlink and rename."""

    folder: Path

    @property
    def attempts(self) -> Path:
        return self.folder / ".attempts"

    def stored_ids(self) -> set[str]:
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return {name for name in names if not name.startswith(".")}

    def is_stored(self, case_id: str) -> bool:
        return (self.folder / case_id).is_dir()

    def record(self, case_id: str) -> dict[str, Any]:
        path = f"{self.folder}/{case_id}/{RECORD}"
        try:
            with open(path, "rb") as stream:
                record: dict[str, Any] = json.loads(stream.read())
            if record["schema"] == RECORD_SCHEMA and record["id"] == case_id:
                return record
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            pass
        remedy = f"Restore it, or measure again: flatprof retry {self.folder.name} --case {case_id}"
        raise FlatprofError(path, "the case's record is missing or damaged", remedy)

    def outcome(self, case_ids: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The records of a finished sweep. One in which nothing succeeded is an error."""
        records = {case_id: self.record(case_id) for case_id in case_ids}
        if any(record["status"] == "ok" for record in records.values()):
            return records
        first = next(iter(records.values()))
        cause = (
            f"none of its {counted(len(records), 'case')} succeeded. The first: {first['error']}"
            f" (see {self.folder / first['id'] / STDERR})"
        )
        remedy = f"Mend the cause, then run: flatprof retry {self.folder.name}"
        raise FlatprofError(f"source '{self.folder.name}'", cause, remedy)

    def claim(self, case_id: str, owner: str) -> Path | None:
        """A new, empty attempt folder; or None if the case is stored or being measured.

        Claims are numbered, so that taking over from a dead owner is one atomic step too.
        """
        self.attempts.mkdir(parents=True, exist_ok=True)
        number = 0
        while (holder := link_target(self._claim(case_id, number))) is not None:
            number += 1
            last_holder = holder
        if number and owners.is_running(last_holder) is not False:
            return None
        try:
            self._claim(case_id, number).symlink_to(owner)
        except FileExistsError:
            return None
        for earlier in self.attempts.glob(f"{case_id}.*/{RECORD}") if number else ():
            self._move_in(case_id, earlier.parent)  # it ended, and its job was killed just then
        if self.is_stored(case_id):
            self.release(case_id)
            return None
        attempt = self.attempts / f"{case_id}.{unique_suffix()}"
        (attempt / OUT).mkdir(parents=True)
        return attempt

    def keep(self, attempt: Path, record: Mapping[str, Any]) -> None:
        for folder, _, names in os.walk(attempt):
            for path in (os.path.join(folder, name) for name in names):
                if os.path.isfile(path) and os.path.getsize(path):
                    flush_to_disk(path)
        with replacing(attempt / RECORD) as temporary:
            temporary.write_text(pretty_json({"schema": RECORD_SCHEMA, **record}))
            flush_to_disk(temporary)
        self._move_in(record["id"], attempt)
        self.release(record["id"])

    def discard(self, attempt: Path) -> None:
        """For an attempt that did not finish. Its claim ends with its owner."""
        if not (attempt / RECORD).exists():
            shutil.rmtree(attempt, ignore_errors=True)

    def set_aside(self, case_id: str) -> None:
        """Make a case pending again. What it held is kept."""
        (self.folder / ".replaced").mkdir(exist_ok=True)
        os.rename(self.folder / case_id, self.folder / ".replaced" / f"{case_id}.{unique_suffix()}")

    def claims(self) -> dict[Path, str]:
        links = self.attempts.glob("*.claim") if self.attempts.is_dir() else ()
        return {link: owner for link in links if (owner := link_target(link))}

    def end_claims(self, has_ended: Callable[[str], bool]) -> None:
        """Give these owners' claims to nobody, so that the next job takes them over."""
        for link, owner in self.claims().items():
            if has_ended(owner):
                relink(link, "nobody")

    def release(self, case_id: str) -> None:
        number = 0
        while self._claim(case_id, number).is_symlink():
            self._claim(case_id, number).unlink(missing_ok=True)
            number += 1

    def _claim(self, case_id: str, number: int) -> Path:
        return self.attempts / f"{case_id}.{number}.claim"

    def _move_in(self, case_id: str, attempt: Path) -> None:
        try:
            os.rename(attempt, self.folder / case_id)
        except OSError:
            if not self.is_stored(case_id):
                raise
