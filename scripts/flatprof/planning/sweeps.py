"""A collected source's cases, each named by a digest of its identity."""

import functools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flatprof.collecting.case import Case
from flatprof.collecting.matrix import cases_of, fill
from flatprof.collecting.store import CaseStore
from flatprof.config.model import Source, as_list, expand_variables
from flatprof.digest import key_of
from flatprof.errors import FlatprofError
from flatprof.formats.registry import get_format
from flatprof.planning.cache import Cache
from flatprof.planning.discovery import files_below

_VERBATIM_KEYS = ("command", "setup", "matrix", "cases", "env")
_PATH_KEYS = ("cwd", "conda")


@dataclass(frozen=True)
class SweepPlan:
    source: Source
    store: CaseStore
    # By id, in the config's order: {command, values, env, inputs: {path: digest}, labels}
    cases: dict[str, dict[str, Any]]
    # `collect` without its cases, with ${NAME} expanded and `resources` filled in
    settings: dict[str, Any]
    warnings: list[str]

    def pending(self) -> list[str]:
        stored = self.store.stored_ids()
        return [case_id for case_id in self.cases if case_id not in stored]

    def failed(self) -> list[str]:
        stored = [case_id for case_id in self.cases if self.store.is_stored(case_id)]
        return [case_id for case_id in stored if self.store.record(case_id)["status"] != "ok"]

    def job_recipe(self, case_ids: Sequence[str], *, in_allocation: bool) -> dict[str, Any]:
        """What `collecting.batch.Batch` takes."""
        return {
            "source": self.source.name,
            "folder": str(self.store.folder),
            "settings": self.settings,
            "cases": [{"id": case_id, **self.cases[case_id]} for case_id in case_ids],
            "in_allocation": in_allocation,
        }


def plan_sweep(
    source: Source, folder: Path, cache: Cache, cases: Sequence[Case] | None = None
) -> SweepPlan:
    place = f"source '{source.name}'"
    collect = {
        key: value if key in _VERBATIM_KEYS else _expanded(value, place)
        for key, value in (source.collect or {}).items()
    }
    collect |= {key: os.path.expanduser(collect[key]) for key in _PATH_KEYS if key in collect}
    warnings: list[str] = []
    if cases is None and "command" in collect:
        cases = cases_of(collect, place)
    elif cases is None:
        sweep = get_format(source.format).sweep
        assert sweep is not None
        cases = sweep.cases(collect, warnings.append)

    settings = {key: value for key, value in collect.items() if key not in ("matrix", "cases")}
    settings["resources"] = {"gpus": 1, **collect.get("resources", {})}
    settings["outputs"] = as_list(collect.get("outputs", []))
    digests = functools.cache(lambda pattern: _digests(pattern, cache, place))
    shared, project = _shared_identity(settings), json.dumps(os.getcwd() + "/")[1:-1]
    planned: dict[str, dict[str, Any]] = {}
    for case in cases:
        declared = [fill(text, case.values, place) for text in as_list(collect.get("inputs", []))]
        patterns = [*(text.format() for text in declared), *case.inputs]
        inputs = {path: digest for text in patterns for path, digest in digests(text).items()}
        env = {name: fill(str(v), case.values, place) for name, v in collect.get("env", {}).items()}
        entry = {"command": list(case.command), "values": dict(case.values), "env": env}
        identity = json.dumps([shared, entry, sorted(inputs.values())], sort_keys=True)
        # Paths into the project count as relative, so that moving it measures nothing again.
        case_id = key_of(identity.replace(project, ""))
        planned.setdefault(case_id, {**entry, "inputs": inputs, "labels": dict(case.labels)})
    return SweepPlan(source, CaseStore(folder), planned, settings, warnings)


def _shared_identity(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Released measurements are found by this. Add a key only where the user has set it."""
    resources = settings["resources"]
    identity = {
        **{key: settings.get(key) for key in ("cwd", "setup", "conda", "revision")},
        "gpus": resources["gpus"],
        "gpu_model": resources.get("gpu_model"),
        "nodes": resources["nodes"] if resources.get("nodes", 1) > 1 else None,
    }
    return {key: str(value) for key, value in identity.items() if value is not None}


def _digests(pattern: str, cache: Cache, place: str) -> dict[str, str]:
    files = files_below(os.path.expanduser(pattern))
    paths = [path for name, path in sorted(files) if "__pycache__/" not in name]
    if not paths:
        cause = f"its input '{pattern}' does not exist"
        raise FlatprofError(place, cause, "Correct the path, which starts at the project's folder.")
    return {path: cache.digest(path) for path in paths}


def _expanded(value: Any, place: str) -> Any:
    if isinstance(value, list):
        return [_expanded(item, place) for item in value]
    return expand_variables(value, place) if isinstance(value, str) else value
