"""Whatever was published has a report. The rows are made up, from a seed."""

import random

import pytest

from flatprof.report.page import write_report
from flatprof.table.schema import KINDS, NUMBER_COLUMNS
from support import made_up as tables

FIGURES = [None, 0, -1, 1e-300, 0.5, 3, 700, 1e300, float("inf"), float("nan")]
VALUES = [None, 0, 1, 2, 64, -1, 0.25, 10**40, True, "text", "7", [1, 2], {"a": 1}]
CHOICES = {
    **dict.fromkeys(NUMBER_COLUMNS, FIGURES),
    **dict.fromkeys(("n", "k", "params.x"), VALUES),
    **dict.fromkeys(("op", "device", "dtype", "variant"), (None, "a", "b\n")),
    "kind": KINDS,
    "count": [None, 0, 1, 5],
    "status": ["ok", "ok", "ok", "failed"],
}


@pytest.mark.filterwarnings("error")
def test_odd_rows_give_a_report(made_up, tmp_path):
    manifest = made_up([{"op": "add", "time_us": 1}]).manifest
    previous = None
    for seed in range(12):
        chance = random.Random(seed)
        choices = {name: chance.choices(values, k=3) for name, values in CHOICES.items()}
        rows = [
            {name: chance.choice(values) for name, values in choices.items()}
            for _ in range(chance.choice([1, 5, 200]))
        ]
        profile = tables.profile(tmp_path / f"odd{seed}", rows)
        profile.manifest.update(manifest | profile.manifest)
        write_report(profile, previous, [], tmp_path / "report.html")
        assert profile.manifest["id"] in (tmp_path / "report.html").read_text()
        previous = profile
