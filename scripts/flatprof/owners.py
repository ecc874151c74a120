"""Naming a process so that another, perhaps on another host, can tell whether it still runs."""

import json
import os
import socket
import subprocess
from pathlib import Path

_ENDED_STATES = ("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY")


def this_process() -> str:
    owner = {
        "host": socket.gethostname(),
        "system": _system(),
        "pid": os.getpid(),
        "started": _started(os.getpid()),
        "job": os.environ.get("SLURM_JOB_ID"),
        "restarts": os.environ.get("SLURM_RESTART_COUNT"),
    }
    return json.dumps(owner)


def is_running(text: str) -> bool | None:
    """None if it cannot be told from here."""
    try:
        owner = json.loads(text)
    except ValueError:
        return False
    if owner["host"] == socket.gethostname():
        if owner["system"] == _system():
            return bool(_started(owner["pid"]) == owner["started"])
        if owner["system"][0] != _system()[0]:
            return False  # the machine has restarted
    if owner["job"] is None:
        return None
    ours = (os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_RESTART_COUNT"))
    if owner["job"] == ours[0] and owner["restarts"] != ours[1]:
        return False  # this very job, before SLURM requeued it
    return _job_is_running(owner["job"])


def describe(text: str) -> str:
    owner = json.loads(text)
    job = f" (SLURM job {owner['job']})" if owner["job"] else ""
    return f"process {owner['pid']} on {owner['host']}{job}"


def _system() -> list[str]:
    """Process ids mean the same only within one boot and one container."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return [boot, os.readlink("/proc/self/ns/pid")]
    except OSError:
        return ["", ""]


def _started(pid: int) -> str | None:
    """The start time tells a process from a later one with its id. None if it has ended."""
    try:
        if not os.path.exists("/proc/self/stat"):
            os.kill(pid, 0)
            return ""
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except PermissionError:
        return ""
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == "Z" else fields[18]


def _job_is_running(job: str) -> bool | None:
    try:
        answer = subprocess.run(
            ["squeue", "--noheader", "--format=%T", f"--jobs={job}"],
            capture_output=True,
            text=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    if answer.returncode:
        return False if "Invalid job id" in answer.stderr else None
    return answer.stdout.strip() not in ("", "PENDING", *_ENDED_STATES)
