"""Editing copies of Frontier tables, for tests."""

import csv
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "qwen235"
H800 = "frontier/compute/h800/Qwen3-30B-A3B-tiny"
RTX = "frontier/compute/rtx_pro_6000/Qwen3-30B-A3B-tiny"
NETWORK = "frontier/network/h100_dgx"
TP, EP = "num_tensor_parallel_workers", "expert_parallel_size"


def load(path):
    with open(path, newline="") as stream:
        return list(csv.DictReader(stream))


def save(path, rows, delimiter=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), delimiter=delimiter, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def without(rows, *prefixes):
    return [{k: v for k, v in row.items() if not k.startswith(prefixes)} for row in rows]


def changed(rows, **cells):
    return [row | cells for row in rows]


def having(rows, **cells):
    return [row for row in rows if cells.items() <= row.items()]


def with_lf(path):
    return path.read_bytes().replace(b"\r\n", b"\n")
