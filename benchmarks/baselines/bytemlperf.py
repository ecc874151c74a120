"""Row by row, what ByteMLPerf's legacy converter does: bytemlperf.py REPORTS OUTPUT."""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path

SKUS = {"NVIDIA H800": "H800 80GB SXM"}
DTYPES = {"float": "float32", "half": "float16", "int": "int32"}
COLLECTIVES = {"broadcast", "allreduce", "allgather", "alltoall", "reducescatter", "p2p"}


def sizes(op, entry):
    shapes = entry["Tensor Shapes"]
    if op == "gemm":
        return {"M": shapes[0][0], "N": shapes[1][1], "K": shapes[0][1]}
    if op == "batch_gemm":
        return {"batch": shapes[0][0], "M": shapes[0][1], "N": shapes[1][2], "K": shapes[0][2]}
    if op == "group_gemm":
        (batch, k), (_, n) = shapes[0]
        multiples = "/".join(str(left[0] // batch) for left, _ in shapes)
        return {"batch": batch, "group": len(shapes), "M_str": multiples, "N": n, "K": k}
    if op in COLLECTIVES:
        return {"tp_size": entry["Group"], "batch": shapes[0][0], "len": shapes[0][1]}
    return {"batch": shapes[0][0], "len": shapes[0][1]}


def convert(op, paths, output):
    rows = []
    for path in paths:
        report = json.loads(path.read_text())
        sku = SKUS.get(report["Device Info"], report["Device Info"])
        for entry in report["Performance"]:
            if entry and "Error" not in entry:
                dtype, cells = DTYPES.get(entry["Dtype"], entry["Dtype"]), sizes(op, entry)
                rows.append(
                    [op, sku, "torch", "host", dtype, *cells.values(), entry["Avg latency(us)"]]
                )
    with (output / f"{sku.replace(' ', '_')}.torch.{op}.host.csv").open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["op_name", "sku_name", "owner", "perf_mode", "dtype", *cells, "latency"])
        writer.writerows(rows)


def main(reports, output):
    output.mkdir(exist_ok=True)
    by_op = defaultdict(list)
    for path in sorted(reports.rglob("*.json")):
        by_op[path.parent.name].append(path)
    for op, paths in by_op.items():
        convert(op, paths, output)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
