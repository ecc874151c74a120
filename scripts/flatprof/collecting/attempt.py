"""One attempt at a case: its command line, and what its ending means."""

import datetime
import glob
import os
import shlex
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flatprof.collecting.process import Ending, Supervisor
from flatprof.collecting.store import OUT, STDERR, STDOUT
from flatprof.errors import FlatprofError, shorten

_SETUP_FAILED = "setup-failed"
_CANNOT_RUN = (126, 127)  # a shell's statuses for a program that is missing or not executable
_NOT_STORED = "Nothing was stored for the case; mend this and run again."


def attempt_case(
    case: Mapping[str, Any],
    settings: Mapping[str, Any],
    folder: Path,
    environment: Mapping[str, str],
    supervisor: Supervisor,
    place: str,
) -> dict[str, Any]:
    """Run the case in `folder`, and return its record. A cause not its own is an error."""
    late = {"out": str((folder / OUT).absolute()), "python": sys.executable}
    argv = [argument.format_map(late) for argument in case["command"]]
    env = {**environment, **{name: text.format_map(late) for name, text in case["env"].items()}}
    with (folder / STDOUT).open("wb") as stdout, (folder / STDERR).open("wb") as stderr:
        try:
            command = _after_setup(argv, settings, folder)
            ending = supervisor.run(
                command, settings.get("cwd"), env, (stdout, stderr), settings.get("timeout")
            )
        except OSError as error:
            cause = f"cannot run '{argv[0]}' ({error.strerror}: {error.filename})"
            raise FlatprofError(place, cause, _NOT_STORED) from None
    _require_own_ending(ending, folder, argv[0], place)
    status, error_text = _verdict(ending, settings, folder)
    return {
        **{name: case[name] for name in ("id", "values", "command", "env", "inputs")},
        **{name: settings.get(name) for name in ("cwd", "setup", "conda", "revision")},
        "argv": argv,
        "status": status,
        "error": error_text,
        "returncode": None if ending.timed_out else ending.returncode,
        "elapsed_s": ending.elapsed_s,
        "finished": datetime.datetime.now(datetime.UTC).isoformat(),
        "host": socket.gethostname(),
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
    }


def _after_setup(argv: list[str], settings: Mapping[str, Any], folder: Path) -> list[str]:
    """The arguments travel beside the shell text, as "$@", and never through it."""
    lines = [settings["setup"]] if "setup" in settings else []
    if "conda" in settings:
        lines += ['hook=$("${CONDA_EXE:-conda}" shell.bash hook)', 'eval "$hook"']
        lines += [f"conda activate {shlex.quote(settings['conda'])}"]
    if not lines:
        return argv
    # `exec` drops the trap, so the mark is left only if the program never starts.
    mark = f"touch {shlex.quote(str((folder / _SETUP_FAILED).absolute()))}"
    script = [f"trap {shlex.quote(mark)} EXIT", "set -e", *lines, 'exec "$@"']
    return ["bash", "-c", "\n".join(script), "flatprof", *argv]


def _require_own_ending(ending: Ending, folder: Path, program: str, place: str) -> None:
    if ending.returncode == 0 and not (folder / _SETUP_FAILED).exists():
        return
    said = _last_line(folder / STDERR)
    if ending.returncode in _CANNOT_RUN:
        raise FlatprofError(
            place, f"cannot run '{program}', or a program it needs{said}", _NOT_STORED
        )
    if (folder / _SETUP_FAILED).exists():
        raise FlatprofError(place, f"`setup` or `conda` failed{said}", _NOT_STORED)
    if "No space left on device" in said or "Disk quota exceeded" in said:
        raise FlatprofError(place, f"the disk is full{said}", _NOT_STORED)


def _verdict(ending: Ending, settings: Mapping[str, Any], folder: Path) -> tuple[str, str | None]:
    if ending.timed_out:
        return "timeout", f"no end after {settings['timeout']} s"
    if ending.returncode:
        said = _last_line(folder / STDERR) or _last_line(folder / STDOUT)
        return "failed", f"exit status {ending.returncode}{said}"
    for pattern in settings["outputs"]:
        if not glob.glob(f"**/{pattern}", root_dir=folder / OUT, recursive=True):
            return "failed", f"it wrote no '{pattern}'"
    return "ok", None


def _last_line(path: Path) -> str:
    """As ": text", or empty."""
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - 4096))
        lines = stream.read().decode(errors="replace").strip().splitlines()
    return f": {shorten(lines[-1], 300)}" if lines else ""
