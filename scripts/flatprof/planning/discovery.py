"""Listing the files that a source's `path`, `include` and `exclude` name."""

import fnmatch
import glob
import os
from collections.abc import Collection, Iterator, Sequence, Set
from pathlib import Path

from flatprof.config.model import Source, expand_variables
from flatprof.errors import FlatprofError, listing
from flatprof.reading.streams import plain_name

# A file's name in the `file` column, and its path. In the order in which files are read.
Listing = dict[str, str]


def list_files(source: Source, own_folders: Collection[Path] = ()) -> Listing:
    """`own_folders`, such as work/, are not entered when a path lies above them."""
    place = f"source '{source.name}'"
    avoided = {os.path.realpath(folder) for folder in own_folders}
    found: list[tuple[str, str]] = []
    # Sorted as written, so that the order does not depend on where ${NAME} points.
    for written in sorted(set(source.paths)):
        pattern = os.path.expanduser(expand_variables(written, place))
        files = sorted(set(files_below(pattern, avoided)))
        if not files:
            cause = "holds no files" if os.path.isdir(pattern) else "does not exist"
            raise FlatprofError(place, f"'{pattern}' {cause}", "Correct `path` in the config.")
        found += files
    if len(source.paths) > 1:
        found = _told_apart(found)
    return filtered(dict(found), source)


def filtered(files: Listing, source: Source) -> Listing:
    for pattern in source.include:
        # A plain name asks for that file; leaving it out quietly would lose a table.
        if not glob.has_magic(pattern) and not any(_matches(name, [pattern]) for name in files):
            cause = f"`include` names '{pattern}', but its files are {listing(files)}"
            raise FlatprofError(f"source '{source.name}'", cause, "Correct `include` or `path`.")
    if not (source.include or source.exclude):
        return files
    kept = {name: path for name, path in files.items() if is_included(name, source)}
    if not kept:
        cause = f"`include` and `exclude` leave none of its files ({listing(files)})"
        raise FlatprofError(f"source '{source.name}'", cause, "Correct the patterns.")
    return kept


def is_included(name: str, source: Source) -> bool:
    wanted = not source.include or _matches(name, source.include)
    return wanted and not (source.exclude and _matches(name, source.exclude))


def _matches(name: str, patterns: Sequence[str]) -> bool:
    base = name.rpartition("/")[2]
    return any(
        form == pattern or fnmatch.fnmatchcase(form, pattern)
        for pattern in patterns
        for form in (name, base, plain_name(name), plain_name(base))
    )


def files_below(pattern: str, avoided: Set[str] = frozenset()) -> Iterator[tuple[str, str]]:
    """A path that exists is taken literally, even if it holds glob characters."""
    if os.path.isdir(pattern):
        yield from walk(pattern, "", avoided)
    elif os.path.exists(pattern):
        yield os.path.basename(pattern), pattern
    else:
        fixed = os.path.dirname(pattern)
        while glob.has_magic(fixed) and not os.path.isdir(fixed):
            fixed = os.path.dirname(fixed)
        rest = pattern.removeprefix(fixed).lstrip("/")
        for match in glob.glob(rest, root_dir=fixed or None, recursive=True):
            path = os.path.join(fixed, match)
            if os.path.isdir(path):
                yield from walk(path, match.rstrip("/") + "/", avoided)
            else:
                yield match, path


def walk(folder: str, prefix: str, avoided: Set[str] = frozenset()) -> Iterator[tuple[str, str]]:
    """Every file below a folder, except hidden ones. Links are followed, but not in circles."""
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not entry.name.startswith(".")]
    if any(entry.is_dir() for entry in entries):
        avoided = avoided | {os.path.realpath(folder)}
    for entry in entries:
        if entry.is_dir():
            if os.path.realpath(entry.path) not in avoided:
                yield from walk(entry.path, f"{prefix}{entry.name}/", avoided)
        elif entry.is_file():
            yield prefix + entry.name, entry.path
        elif not os.path.exists(entry.path):
            raise FlatprofError(entry.path, "the link leads nowhere", "Mend or remove it.")


def _told_apart(found: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Count a file once, and lengthen names by their folders until no two are the same."""
    unique: dict[str, tuple[str, str]] = {}
    for name, path in found:
        unique.setdefault(os.path.abspath(path), (name, path))
    depth = 0
    while True:
        renamed = [
            ("/".join(Path(absolute).parts[1:][-(name.count("/") + 1 + depth) :]), path)
            for absolute, (name, path) in unique.items()
        ]
        if len(dict(renamed)) == len(renamed):
            return renamed
        depth += 1
