"""Kernel totals from a PyTorch trace, as most people get them: `json.load` and a loop."""

import json
import sys
from collections import Counter

with open(sys.argv[1]) as stream:
    trace = json.load(stream)

calls: Counter[str] = Counter()
total_us: dict[str, float] = {}
for event in trace["traceEvents"]:
    if event.get("cat") == "kernel":
        calls[event["name"]] += 1
        total_us[event["name"]] = total_us.get(event["name"], 0) + event["dur"]

with open(sys.argv[2], "w") as stream:
    json.dump({name: [calls[name], total_us[name]] for name in calls}, stream)
