"""Running one program at a time so that nothing it starts outlives it."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

GRACE_SECONDS = 2
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# Reads process group ids, and ends the last when its input closes: when the job is killed.
_WATCHDOG = (
    'trap "" INT TERM HUP; while read -r line; do group=$line; done;'
    ' [ -z "$group" ] || kill -s KILL -- "-$group"'
)


class Stopped(Exception):
    """The job was told to stop. Whatever was running did not finish."""


@dataclass(frozen=True)
class Ending:
    returncode: int
    timed_out: bool
    elapsed_s: float


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[threading.Event]:
    """Turn signals into an event, so that a finished case is still stored."""
    stop = threading.Event()
    earlier = {number: signal.signal(number, lambda *_: stop.set()) for number in STOP_SIGNALS}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class Supervisor:
    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def close(self) -> None:
        self._watchdog.communicate()

    def pause(self, seconds: float = 0.2) -> None:
        time.sleep(seconds)
        if self._stop.is_set():
            raise Stopped

    def run(
        self,
        argv: Sequence[str],
        cwd: str | None,
        env: Mapping[str, str],
        streams: tuple[IO[bytes], IO[bytes]],
        timeout_s: float | None,
    ) -> Ending:
        self.pause(0)
        start = time.monotonic()
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=streams[0],
            stderr=streams[1],
            start_new_session=True,
        )
        self._watch(str(process.pid))
        try:
            timed_out = self._wait(process, start, timeout_s)
            elapsed_s = time.monotonic() - start
        finally:
            _end_group(process)
            self._watch("")
        if not timed_out and _was_signalled(process.returncode):
            self.pause(GRACE_SECONDS)  # SLURM may have reached the program before this job
        return Ending(process.returncode, timed_out, elapsed_s)

    def _wait(
        self, process: subprocess.Popen[bytes], start: float, timeout_s: float | None
    ) -> bool:
        while True:
            elapsed_s = time.monotonic() - start
            # The signal is looked at first: a profiler may answer it with a partial, exit-0 run.
            self.pause(min(elapsed_s / 10 + 0.0002, 0.05))
            if process.poll() is not None:
                return False
            if timeout_s is not None and elapsed_s > timeout_s:
                return True

    def _watch(self, group: str) -> None:
        assert self._watchdog.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._watchdog.stdin.write(f"{group}\n".encode())


def _was_signalled(returncode: int) -> bool:
    numbers = (*STOP_SIGNALS, signal.SIGKILL)
    return -returncode in numbers or returncode - 128 in numbers


def _end_group(process: subprocess.Popen[bytes]) -> None:
    """Ask first, so that launchers such as srun can end their ranks."""
    with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(GRACE_SECONDS)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
