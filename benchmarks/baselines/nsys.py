"""Row by row, what `nsys stats` and JAX's converter do: each op's slowest kernel's mean time.

Usage: python nsys.py CAPTURE.sqlite OUTPUT.pbtxt
"""

import sqlite3
import statistics
import sys
from collections import defaultdict

database = sqlite3.connect(sys.argv[1])
strings = dict(database.execute("SELECT id, value FROM StringIds"))

kernels = defaultdict(list)
for process, correlation, name, duration in database.execute(
    "SELECT globalPid, correlationId, demangledName, end - start FROM CUPTI_ACTIVITY_KIND_KERNEL"
):
    kernels[process >> 24, correlation].append((strings[name], duration))

durations, open_ranges = defaultdict(list), defaultdict(list)
for thread, _, is_call, end, number in database.execute(
    "SELECT globalTid, start, 0, end, textId FROM NVTX_EVENTS WHERE eventType = 59 UNION ALL"
    " SELECT globalTid, start, 1, end, correlationId FROM CUPTI_ACTIVITY_KIND_RUNTIME"
    " ORDER BY 1, 2, 3"
):
    if not is_call:
        open_ranges[thread].append((end, strings[number]))
        continue
    open_ranges[thread] = [found for found in open_ranges[thread] if found[0] >= end]
    for _, label in open_ranges[thread]:
        for kernel, duration in kernels.get((thread >> 24, number), []):
            durations[thread, label, kernel].append(duration)

costs: dict[str, float] = defaultdict(float)
for (_, label, _), times in durations.items():
    if "hlo_op=" in label:
        name = label.split("hlo_op=")[1].rstrip("#")
        costs[name] = max(costs[name], statistics.fmean(times) / 1000)

with open(sys.argv[2], "w") as output:
    output.writelines(
        f'costs {{ name: "{name}" cost_us: {cost} }}\n' for name, cost in costs.items()
    )
