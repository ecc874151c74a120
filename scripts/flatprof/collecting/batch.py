"""A measuring job: runs its cases one after another, and stores each as it ends."""

import contextlib
import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from flatprof import owners
from flatprof.collecting import gpus
from flatprof.collecting.allocation import seconds_left
from flatprof.collecting.attempt import attempt_case
from flatprof.collecting.process import Stopped, Supervisor, stopping_on_signals
from flatprof.collecting.store import CaseStore
from flatprof.digest import file_digest, fingerprint
from flatprof.errors import FlatprofError, counted

_SPARE_SECONDS = 5


def measure_batch(recipe: Mapping[str, Any], out_of_time_mark: Path) -> int:
    """The whole of a Snakemake job. Returns how many cases it ran."""
    with stopping_on_signals() as stop:
        batch = Batch(recipe, stop)
        try:
            batch.run()
        except Stopped:
            out_of_time = batch.is_out_of_time()
            if out_of_time and batch.measured:
                out_of_time_mark.touch()
            cause = "reached its time limit" if out_of_time else "was stopped"
            remedy = "Finished cases are kept; run again to go on."
            if out_of_time and not batch.measured:
                remedy = "No case fitted: raise `resources.runtime`, or set a lower `timeout`."
            raise FlatprofError(batch.place, f"a job {cause} with cases left", remedy) from None
    return batch.measured


class Batch:
    """`recipe` is {source, folder, settings, cases, in_allocation}."""

    def __init__(self, recipe: Mapping[str, Any], stop: threading.Event) -> None:
        self.place = f"source '{recipe['source']}'"
        self.measured = 0
        self._recipe, self._settings, self._stop = recipe, recipe["settings"], stop
        self._store = CaseStore(Path(recipe["folder"]))
        self._deadline = time.monotonic() + (
            seconds_left() if recipe["in_allocation"] else math.inf
        )
        self._longest_s = 0.0
        self._checked_inputs: dict[str, list[int]] = {}

    def is_out_of_time(self) -> bool:
        """Whether the next case would likely be cut off, which would waste its GPU time."""
        return time.monotonic() + 1.2 * self._longest_s + _SPARE_SECONDS > self._deadline

    def run(self) -> None:
        waiting = deque(case for case in self._recipe["cases"] if not self._is_stored(case))
        if not waiting:
            return
        owner, passed_over = owners.this_process(), 0
        with (
            contextlib.closing(Supervisor(self._stop)) as supervisor,
            self._gpus(supervisor) as held,
        ):
            while waiting:
                if self.measured and self.is_out_of_time():
                    raise Stopped
                case = waiting.popleft()
                if attempt := self._store.claim(case["id"], owner):
                    self._measure(case, attempt, held, supervisor)
                    passed_over = 0
                elif not self._is_stored(case):
                    # A job of an earlier, killed run is measuring it.
                    waiting.append(case)
                    passed_over += 1
                    if passed_over >= len(waiting):
                        self._require_known_owners(waiting)
                        supervisor.pause(2 if self._recipe["in_allocation"] else 0.2)

    def _is_stored(self, case: Mapping[str, Any]) -> bool:
        return self._store.is_stored(case["id"])

    @contextlib.contextmanager
    def _gpus(self, supervisor: Supervisor) -> Iterator[list[gpus.Gpu]]:
        count, in_allocation = self._settings["resources"]["gpus"], self._recipe["in_allocation"]
        if count == 0:
            yield []
        elif in_allocation:
            # SLURM chose these. Its name for a model need not be part of the GPU's own name.
            expected, visible = self._settings.get("expect_gpu"), gpus.visible_gpus()
            yield gpus.suitable(visible, count, expected, self.place) if expected else visible
        else:
            with gpus.holding(
                local_gpus(self._settings, self.place), count, supervisor.pause
            ) as held:
                yield held

    def _measure(
        self, case: Mapping[str, Any], attempt: Path, held: list[gpus.Gpu], supervisor: Supervisor
    ) -> None:
        environment = dict(os.environ)
        if not self._recipe["in_allocation"] and not self._recipe.get("any_device"):
            environment = gpus.restricted_to(held, environment)
        try:
            self._require_unchanged(case["inputs"])
            record = attempt_case(
                case, self._settings, attempt, environment, supervisor, self.place
            )
        except (Stopped, FlatprofError):
            self._store.discard(attempt)
            raise
        record["gpus"] = [{"index": gpu.index, **gpu.environment} for gpu in held]
        self._store.keep(attempt, record)
        self.measured += 1
        self._longest_s = max(self._longest_s, record["elapsed_s"])

    def _require_unchanged(self, inputs: Mapping[str, str]) -> None:
        for path, digest in inputs.items():
            current = fingerprint(path)
            if self._checked_inputs.get(path) != current and file_digest(path) != digest:
                cause = f"this input of {self.place} changed after the run was planned"
                raise FlatprofError(path, cause, "Run again to measure with its new content.")
            self._checked_inputs[path] = current

    def _require_known_owners(self, waiting: deque[Any]) -> None:
        """Waiting for a process on another host, outside SLURM, might never end."""
        ids = {case["id"] for case in waiting}
        for link, owner in self._store.claims().items():
            is_awaited = link.name.partition(".")[0] in ids
            if is_awaited and owners.is_running(owner) is None:
                cause = f"{counted(len(ids), 'case')} may be running in {owners.describe(owner)}"
                remedy = "Run again later or, if that has ended: flatprof recover --force"
                raise FlatprofError(self.place, cause, remedy)


def local_gpus(settings: Mapping[str, Any], place: str) -> list[gpus.Gpu]:
    """The GPUs here that the source's cases may run on. Too few is an error."""
    resources = settings["resources"]
    expected = settings.get("expect_gpu") or resources.get("gpu_model")
    return gpus.suitable(gpus.visible_gpus(), resources["gpus"], expected, place)
