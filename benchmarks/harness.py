"""Timing whole commands, and the figures that a benchmark reports."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float  # of the largest process

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_gb:.2f} GB"


@dataclass(frozen=True)
class Figure:
    work: str
    baseline: Timing | None
    flatprof: Timing
    note: str = ""


def timed(*command: object, cwd: Path) -> Timing:
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    # A child starts with its parent's peak memory, so a small process stands between them.
    launcher = [sys.executable, "-S", str(Path(__file__).with_name("peak_memory.py"))]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.run(
            [*launcher, *map(str, command)],
            cwd=cwd,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=output,
        )
        seconds = time.perf_counter() - start
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read().decode()[-3000:]}")
    return Timing(seconds, int(process.stdout) / 1e9)


def new_project(folder: Path, sources: dict[str, Any], **profile: Any) -> Path:
    """A project with one profile, `p`, of all sources."""
    subprocess.run([BIN / "flatprof", "init", folder], check=True, stdout=subprocess.DEVNULL)
    config = {"sources": sources, "profiles": {"p": {"sources": list(sources), **profile}}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return folder


def publish(project: Path) -> Timing:
    return timed("snakemake", "--cores", 2, "publish", cwd=project)
