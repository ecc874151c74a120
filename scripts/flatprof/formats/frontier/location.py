"""The device, model and network of a table, which only its folders name."""

import re
from pathlib import Path

# What the folders below each of these stand for. A model's name may take two folders.
_LEVELS = {
    "compute": ("device", "model"),
    "network": ("network",),
    "cpu_overhead": ("network", "model"),
}
# The CPU-overhead profiler writes its start time where the simulator expects the network.
_TIMESTAMP = re.compile(r"\d{4}-?\d\d-?\d\d[-_T\d:]*")


def path_context(path: Path) -> dict[str, str]:
    folders = path.parent.parts
    for depth in reversed(range(len(folders))):
        levels, below = _LEVELS.get(folders[depth], ()), folders[depth + 1 :]
        if "model" in levels and len(below) == 3:
            below = (below[0], "/".join(below[1:]))
        if levels and len(below) == len(levels):
            named = zip(levels, below, strict=True)
            return {level: name for level, name in named if not _TIMESTAMP.fullmatch(name)}
    return {}
