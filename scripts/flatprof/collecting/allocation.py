"""The SLURM allocation that a job runs in."""

import math
import os
import re
import subprocess


def seconds_left() -> float:
    """Until the time limit; infinite if there is none, or it cannot be told."""
    job = os.environ.get("SLURM_JOB_ID", "")
    try:
        answer = subprocess.run(
            ["squeue", "--noheader", "--format=%L", f"--jobs={job}"],
            capture_output=True,
            text=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired):
        return math.inf
    left = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", answer.stdout.strip())
    if left is None:
        return math.inf
    days, hours, minutes, seconds = (int(part or 0) for part in left.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
